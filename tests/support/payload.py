"""The real payload of the built-in GPU test, run on the simulator's stand-in libraries."""

import json
import subprocess
import sys
from pathlib import Path

from rackvet.api import Evidence
from rackvet_checks.load.payload import FILES
from rackvet_sim import cuda

FOLDER = Path(FILES[0].path).parent
STAND_IN = Path(cuda.__file__).with_name("python3.py")
TOTAL = 80 * 2**30


def description(gpus=3, *, every=None, own=None, **node):
    """Of a small healthy node, with changes to the node, to `every` GPU, and to some by their numbers."""
    speeds = {"bf16": 570, "read": 3100, "write": 2950, "from_host": 54, "to_host": 54, "peer": 390}
    usual = {"model": "NVIDIA H100 80GB HBM3", "capability": 9, "sms": 12, "total_bytes": TOTAL, "free_bytes": TOTAL}
    listed = [
        {
            "uuid": f"GPU-{n}",
            "address": f"0000:{n + 10:02x}:00.0",
            **usual,
            **speeds,
            **(every or {}),
            **(own or {}).get(n, {}),
        }
        for n in range(gpus)
    ]
    return {"libraries": ["libcuda.so.1", "libnccl.so.2"], "cuda": 12080, "all_reduce": 480, "gpus": listed, **node}


def start(folder, described, *arguments, env=None):
    path = folder / "cuda.json"
    path.write_text(json.dumps(described))
    command = [sys.executable, "-IBS", STAND_IN, path, FOLDER / "main.py", *arguments]
    environment = {"HOME": str(folder), "TMPDIR": str(folder), "SYSROOT": str(folder), **(env or {})}
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def run(folder, described, *arguments, env=None):
    with start(folder, described, *arguments, env=env) as process:
        stdout, stderr = process.communicate()
    return Evidence("", f"with the built-in test\n{stdout}", stderr, process.returncode)


def redescribe(sim, change):
    """Lets `change` alter what a rendered node's stand-in libraries do."""
    path = sim.sysroot / "simulated/cuda.json"
    described = json.loads(path.read_text())
    change(described)
    path.write_text(json.dumps(described))
    return sim
