"""NVLink as nvidia-smi shows it, and Fabric Manager."""

from collections.abc import Callable, Iterable

from rackvet_sim.hardware import Gpu, Hca
from rackvet_sim.node import FAULTY_GPU, OLDER_DRIVER, Fault, SimNode
from rackvet_sim.parts.gpu.smi import visible_gpus

FAULTS = [
    Fault("fabric-manager-down", "Fabric Manager has stopped (not on gb200)", "nvlink.fabric_manager"),
    Fault(
        "fabric-not-joined",
        "Fabric Manager runs, but the GPUs never joined the fabric (not on dgx-a100)",
        "nvlink.fabric",
        implies=("fabric-manager-down",),  # the GPUs and DCGM see no difference
    ),
    Fault("nvlink-down", "two of a GPU's NVLinks are down", "nvlink.links"),
    Fault("nvlink-unrouted", "a GPU's links are up, but its peers are reached over PCIe", "nvlink.topology"),
    Fault("nvlink-errors", "an NVLink keeps corrupting packets", "nvlink.errors", "warn", runs_to_show=2),
]

LINKS = {"ampere": (12, "25"), "hopper": (18, "26.562"), "blackwell": (18, "53.125")}
DEAD_LINKS = (4, 5)
COUNTERS = ("Replay Errors", "Recovery Errors", "CRC Errors")
BLACKWELL_COUNTERS = (
    *("Malformed packet Errors", "Buffer overrun Errors", "Rx Errors", "Rx remote Errors", "Rx General Errors"),
    *("Local link integrity Errors", "Tx discards", "Link recovery successful events", "Link recovery failed events"),
    *("Effective Errors", "Symbol Errors"),
)


def _struck(node: SimNode, fault: str, *gpus: Gpu) -> bool:
    return node.has(fault) and any(gpu.index == FAULTY_GPU for gpu in gpus)


def _has_dead_links(node: SimNode, *gpus: Gpu) -> bool:
    return node.has("rack-links-down") or _struck(node, "nvlink-down", *gpus)


def _listing(node: SimNode, describe: Callable[[SimNode, Gpu, int], Iterable[str]]) -> str:
    lines = []
    for place, gpu in enumerate(visible_gpus(node)):
        lines.append(f"GPU {place}: {node.model.gpu_name} (UUID: {gpu.uuid})")
        for link in range(LINKS[node.model.generation][0]):
            lines += [f"\t Link {link}: {text}" for text in describe(node, gpu, link)]
    return "\n".join(lines) + "\n"


def _speed(node: SimNode, gpu: Gpu, link: int) -> list[str]:
    dead = link in DEAD_LINKS and _has_dead_links(node, gpu)
    return ["<inactive>" if dead else f"{LINKS[node.model.generation][1]} GB/s"]


def _counters(node: SimNode, gpu: Gpu, link: int) -> list[str]:
    blackwell = node.model.generation == "blackwell"
    *quiet, noisy = BLACKWELL_COUNTERS if blackwell else COUNTERS
    count = 0
    if link == 7 and _struck(node, "nvlink-errors", gpu):
        count = int(50_000 * (node.now - node.faults["nvlink-errors"]))
    lines = [*(f"{name}: 0" for name in quiet), f"{noisy}: {count}"]
    return [*lines, f"FEC Errors - 0: {int(node.now - node.booted) * 1000}"] if blackwell else lines


def _path(node: SimNode, one: Gpu | Hca, other: Gpu | Hca) -> str:
    if one == other:
        return " X "
    if isinstance(one, Gpu) and isinstance(other, Gpu) and not _struck(node, "nvlink-unrouted", one, other):
        dead = len(DEAD_LINKS) if _has_dead_links(node, one, other) else 0
        return f"NV{LINKS[node.model.generation][0] - dead}"
    if one.address[:-1] == other.address[:-1]:
        return "PIX"
    here, there = (device.index if isinstance(device, Gpu) else device.gpu for device in (one, other))
    if here is None or there is None:
        return "SYS"
    if here == there and node.model.architecture == "x86_64":
        return "PXB"
    return "NODE" if _socket(node, here) == _socket(node, there) else "SYS"


def _socket(node: SimNode, gpu: int) -> int:
    return 2 * gpu // len(node.gpus)


def _topology(node: SimNode) -> str:
    hcas = sorted(node.hcas, key=lambda hca: int(hca.name.partition("_")[2]))
    devices: dict[str, Gpu | Hca] = {f"GPU{place}": gpu for place, gpu in enumerate(visible_gpus(node))}
    devices |= {f"NIC{place}": hca for place, hca in enumerate(hcas)}
    lines = ["\t\x1b[4m" + "\t".join([*devices, "CPU Affinity", "NUMA Affinity", "GPU NUMA ID"]) + "\x1b[0m"]
    for name, device in devices.items():
        affinity = ["", "", "", ""]
        if isinstance(device, Gpu):
            socket = _socket(node, device.index)
            affinity = [f"{56 * socket}-{56 * socket + 55}", str(socket), "", "N/A"]
        lines.append("\t".join([name, *(_path(node, device, other) for other in devices.values()), *affinity]))
    lines += ["", "NIC Legend:", "", *(f"  NIC{place}: {hca.name}" for place, hca in enumerate(hcas))]
    return "\n".join(lines) + "\n"


def install(node: SimNode) -> None:
    # The GPU part answers first when the driver is hung or mismatched.
    node.answer("nvidia-smi", "nvlink -s", _listing(node, _speed))
    node.answer("nvidia-smi", "nvlink -e", _listing(node, _counters))
    node.answer("nvidia-smi", "topo -m", _topology(node))

    unit = "LoadState=not-found\nActiveState=inactive\n"
    if node.model.fabric_manager:
        stopped = node.has("fabric-manager-down") and not node.has("fabric-not-joined")
        unit = f"LoadState=loaded\nActiveState={'failed' if stopped else 'active'}\n"
    node.answer("systemctl", "show -p LoadState -p ActiveState nvidia-fabricmanager.service", unit)
    release = OLDER_DRIVER if node.has("fabric-manager-old") else node.driver
    version = f"Fabric Manager version is : {release}\n" if node.model.fabric_manager else ""
    node.answer("nv-fabricmanager", "--version", version)
