"""nccl-tests, nvbandwidth, gpu-burn and Docker on one node. They finish at once."""

import random

from rackvet_sim.node import FAULTY_GPU, Fault, SimNode

FAULTS = [
    Fault("slow-gpu", "a GPU is a tenth slower than the others under load", "gpu.burn"),
    Fault("gpu-miscalculates", "a GPU gives wrong results under load", "gpu.burn"),
    Fault("slow-host-copy", "copies from the host to one GPU run at half speed", "gpu.bandwidth"),
    Fault("slow-all-reduce", "an all-reduce within the node runs at three quarters speed", "nccl.all_reduce"),
    Fault("container-hides-gpu", "containers do not get one of the GPUs", "container.gpu"),
    Fault("errors-under-load", "a GPU passes every benchmark, but logs memory errors meanwhile", "burnin.errors"),
]
DECLARED = {"container_image": "nvcr.io/nvidia/pytorch:25.02-py3"}

SPEEDS = {  # GB/s of an all-reduce, to the host and to another GPU; Gflop/s
    "ampere": (232, 24.5, 276, 120_000),
    "hopper": (480, 54, 390, 340_000),
    "blackwell": (835, 55, 770, 760_000),
}


def varied(node: SimNode, what: str, value: float, fault: str = "", share: float = 1) -> list[float]:
    """A value for each GPU, within 1.5% of the usual one."""
    noise = random.Random(f"{node.name} {what}")
    slowed = FAULTY_GPU if node.has(fault) else None
    return [value * noise.uniform(0.985, 1.015) * (share if gpu.index == slowed else 1) for gpu in node.gpus]


def _listing(node: SimNode, without: int | None = None) -> str:
    return "".join(f"GPU {g.index}: {node.model.gpu_name} (UUID: {g.uuid})\n" for g in node.gpus if g.index != without)


def _all_reduce(node: SimNode, usual: float) -> str:
    ranks = len(node.gpus)
    peak = varied(node, "all-reduce", usual)[0] * (0.75 if node.has("slow-all-reduce") else 1)
    lines = [
        "# Collective test starting: all_reduce_perf",
        f"# nThread 1 nGpus {ranks} validation: 1",
        "# Using devices",
    ]
    for gpu in node.gpus:
        device = f"device {gpu.index:2} [{gpu.address[:-2]}] {node.model.gpu_name}"
        lines.append(f"#  Rank {gpu.index:2} Group  0 Pid  50211 on {node.name} {device}")
    lines.append("#       size         count      type   redop    root" + "     time   algbw   busbw  #wrong" * 2)
    speeds = {2**power: peak * (1 - 2 ** (24.7 - power)) for power in range(28, 34)}
    for size, busbw in speeds.items():
        algbw = busbw * ranks / (2 * ranks - 2)
        lines.append(
            f"{size:12} {size // 4:13}     float     sum      -1"
            + f" {size / algbw / 1000:8.1f} {algbw:7.2f} {busbw:7.2f}       0" * 2
        )
    average = sum(speeds.values()) / len(speeds)
    return "\n".join([*lines, "# Out of bounds values : 0 OK", f"# Avg bus bandwidth    : {average:.3f}", "#\n"])


def _nvbandwidth(node: SimNode, host: float, peer: float) -> str:
    tables = {
        "host_to_device_memcpy_ce": ("CPU(row) ->", [varied(node, "in", host, "slow-host-copy", 0.5)]),
        "device_to_host_memcpy_ce": ("CPU(row) <-", [varied(node, "out", host)]),
        "device_to_device_memcpy_write_ce": ("GPU(row) <-", [varied(node, gpu.uuid, peer) for gpu in node.gpus]),
    }
    lines = ["nvbandwidth Version: v0.7", f"Driver Version: {node.driver}", ""]
    for test, (way, rows) in tables.items():
        lines += [f"Running {test}.", f"memcpy CE {way} GPU(column) bandwidth (GB/s)"]
        lines.append("  " + "".join(f"{gpu.index:10}" for gpu in node.gpus))
        for number, row in enumerate(rows):
            if len(rows) > 1:
                row[number] = 0
            lines.append(f"{number:2}" + "".join(f"{cell:10.2f}" for cell in row))
        lines += ["", f"SUM {test} {sum(map(sum, rows)):.2f}", ""]
    return "\n".join(lines)


def _burn(node: SimNode, gflops: float) -> str:
    speeds = varied(node, "burn", gflops, "slow-gpu", 0.9)
    faulty = [node.has("gpu-miscalculates") and gpu.index == FAULTY_GPU for gpu in node.gpus]
    errors = "- ".join("12  (WARNING!)" if wrong else "0 " for wrong in faulty)
    text = _listing(node)
    for percent in range(10, 101, 10):
        work = " - ".join(f"{round(percent * speed / 100)} ({speed:.0f} Gflop/s)" for speed in speeds)
        text += f"\r{percent:.1f}%  proc'd: {work}   errors: {errors}  temps: {' - '.join(['70 C'] * len(speeds))} "
    verdicts = "".join(f"\tGPU {index}: {'FAULTY' if wrong else 'OK'}\n" for index, wrong in enumerate(faulty))
    return f"{text}\ndone\n\nTested {len(speeds)} GPUs:\n{verdicts}"


def _samples(node: SimNode) -> str:
    heat = varied(node, "heat", 38, "slow-gpu", 1.35)
    clocks = varied(node, "burn", 1700, "slow-gpu", 0.9)
    return "".join(
        f"{n}, {33 + heat[n] * (1 - 0.8**tick):.0f}, {node.model.gpu_watts * (0.985 if tick else 0.1):.2f}, "
        f"{clocks[n] * (1 + 0.12 * 0.8**tick):.0f}, 0x{4 if tick else 1:016x}\n"
        for tick in range(60)
        for n in range(len(node.gpus))
    )


def _errors_under_load(node: SimNode) -> list[tuple[float, str]]:
    """One for each burn since the fault was planted. The stand-in notes their times."""
    burns = node.folder / "burns"
    times = map(float, burns.read_text().split()) if node.has("errors-under-load") and burns.exists() else ()
    slot = node.gpus[FAULTY_GPU].address.removesuffix(".0")
    message = f"NVRM: Xid (PCI:{slot}): 92, High single-bit ECC error rate"
    return [(time, message) for time in times if time > node.faults["errors-under-load"]]


def install(node: SimNode) -> None:
    all_reduce, host, peer, gflops = SPEEDS[node.model.generation]
    node.answer("all_reduce_perf", "* -g *", _all_reduce(node, all_reduce))
    node.answer("nvbandwidth", "-t *", _nvbandwidth(node, host, peer))
    node.file("/simulated/gpu_burn", _burn(node, gflops))
    node.respond("gpu_burn", "*", 'date +%s.%N >>"$ROOT/../burns"; cat "$ROOT/simulated/gpu_burn"')
    node.kernel_log += _errors_under_load(node)
    node.answer("nvidia-smi", "--query-gpu=clocks_event_reasons.active *", "clocks_event_reasons.active\n")
    node.answer("nvidia-smi", "--query-gpu=index,temperature.gpu,power.draw,clocks.sm,*", _samples(node))
    hidden = FAULTY_GPU if node.has("container-hides-gpu") else None
    node.answer("docker", "run *", f"\nrackvet: the container has started\n{_listing(node, hidden)}")
