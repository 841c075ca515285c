"""The node's python3, libcuda and libnccl, on which the real built-in GPU test runs. load.py has more of its faults."""

import json
import shlex
import sys
from pathlib import Path
from typing import Any

from rackvet_sim import cuda
from rackvet_sim.node import FAULTY_GPU, Fault, SimNode
from rackvet_sim.parts.load import SPEEDS, varied

FAULTS = [
    Fault("gpu-memory-corrupts", "a few words of a GPU's memory read back wrong, with no ECC error", "gpu.selftest"),
]

FAULTY_SM = 77
CHIPS = {  # compute capability; SMs; bf16 Tflop/s of mma.sync; GB/s of memory
    "ampere": (8, 108, 270, 1850),
    "hopper": (9, 132, 572, 3100),
    "blackwell": (10, 148, 610, 7200),
}
H200_MEMORY = 4490


def _gpus(node: SimNode) -> list[dict[str, Any]]:
    """As cuda/libcuda.py reads them."""
    capability, sms, tensor, memory = CHIPS[node.model.generation]
    memory = H200_MEMORY if "H200" in node.model.gpu_name else memory
    _, host, peer, _ = SPEEDS[node.model.generation]
    speeds = {
        "bf16": varied(node, "burn", tensor, "slow-gpu", 0.9),
        "read": varied(node, "read", memory),
        "write": varied(node, "write", memory * 0.95),
        "from_host": varied(node, "in", host, "slow-host-copy", 0.5),
        "to_host": varied(node, "out", host),
        "peer": varied(node, "peer", peer),
    }
    total = node.model.gpu_memory_mib * 2**20
    alike = {"model": node.model.gpu_name, "capability": capability, "sms": sms}
    alike |= {"total_bytes": total, "free_bytes": total - 2**30}
    gpus = [
        {**alike, "uuid": gpu.uuid, "address": gpu.address, **{name: all_[gpu.index] for name, all_ in speeds.items()}}
        for gpu in node.gpus
    ]
    if node.has("gpu-miscalculates"):
        gpus[FAULTY_GPU]["wrong_sms"] = [{"unit": "bf16", "sm": FAULTY_SM}]
    if node.has("gpu-memory-corrupts"):
        gpus[FAULTY_GPU]["wrong_words"] = [0x4A3C01200, 0x4A3C01600]
    if node.has("gpu-missing") or node.has("xid-79"):
        del gpus[FAULTY_GPU]
    return gpus


def install(node: SimNode) -> None:
    all_reduce = varied(node, "all-reduce", SPEEDS[node.model.generation][0])[0]
    description = {
        "libraries": ["libcuda.so.1", "libnccl.so.2"],
        "cuda": 12080,
        "gpus": _gpus(node),
        "calls": {"cuInit": 803} if node.has("driver-mismatch") else {},
        "all_reduce": all_reduce * (0.75 if node.has("slow-all-reduce") else 1),
        "network": str(node.sysroot / "simulated/nccl"),
        "cluster": str(node.folder.parent),
    }
    node.file("/simulated/cuda.json", json.dumps(description))
    python, runner = shlex.quote(sys.executable), shlex.quote(str(Path(cuda.__file__).with_name("python3.py")))
    node.tool(
        "python3",
        f"""\
[ -f "$RACKVET_FILES/kernels.ptx" ] || exec {python} "$@"
flags=$1
shift
date +%s.%N >>"$ROOT/../burns"
exec {python} -I "$flags" {runner} "$ROOT/simulated/cuda.json" "$@\"""",
    )
    in_mig = FAULTY_GPU if node.has("mig-left-on") else None
    modes = "".join(f"{gpu.uuid}, {'Enabled' if gpu.index == in_mig else 'Disabled'}\n" for gpu in node.gpus)
    node.answer("nvidia-smi", "--query-gpu=uuid,mig.mode.current --format=csv,noheader", modes)
