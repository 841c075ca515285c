"""The matrix of `nvidia-smi topo -m`."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import combinations

from rackvet.api import (
    Action,
    Blind,
    Duration,
    Evidence,
    NodeView,
    Outcomes,
    Probe,
    Result,
    check,
    fail,
    ok,
    on_node,
    skip,
    warn,
)
from rackvet_checks.common.gpus import has_no_gpu, naming_gpus
from rackvet_checks.nvlink.status import BOOT_GRACE, allow_for_boot, in_mig_mode, require_all_gpus, require_success
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI
from rackvet_checks.sources.pci import PCI_DEVICES

_UNDERLINE = re.compile(r"\x1b?\[\d+m")
_PATH = re.compile(r"X|NV\d+|PIX|PXB|PHB|NODE|SYS|SOC|C2C")
_FEWEST_THROUGH_A_SWITCH = 12  # an A100's links; the GPUs of a mesh share theirs out among their peers
_SHOW = on_node("nvidia-smi topo -m")


@dataclass(frozen=True)
class Topology:
    paths: dict[str, dict[str, str]]  # paths["GPU 0"]["NIC 1"] is "PXB"
    gpus: tuple[str, ...]
    nics: tuple[str, ...]

    def links(self, one: str, other: str) -> int:
        path = self.paths[one][other]
        return int(path[2:]) if path.startswith("NV") else 0


def parse_topology(evidence: Evidence) -> Topology:
    require_success(evidence)
    header, *rows = _UNDERLINE.sub("", evidence.stdout).strip().splitlines()
    names = header[: header.index("CPU Affinity")].split()  # older drivers write mlx5_0 for NIC0
    labels = [re.sub(r"^(GPU|NIC)", r"\1 ", name) for name in names]
    paths = {}
    for name, label, row in zip(names, labels, rows, strict=False):
        first, *cells = row.split()[: len(names) + 1]
        if first == name and len(cells) == len(names) and all(map(_PATH.fullmatch, set(cells))):
            paths[label] = dict(zip(labels, cells, strict=True))
    gpus = tuple(label for label in labels if label.startswith("GPU "))
    if not gpus or len(paths) < len(labels):
        raise Blind("the topology matrix is cut off or was not recognised")
    return Topology(paths, gpus, tuple(label for label in labels if label not in gpus))


TOPOLOGY = Probe("nvidia-topo", "nvidia-smi topo -m", parse_topology, timeout=30, lane="gpu-driver")


@check("nvlink.topology", probes=[TOPOLOGY, NVIDIA_SMI, PCI_DEVICES])
@naming_gpus
def topology(node: NodeView, *, boot_grace: Duration = BOOT_GRACE) -> Outcomes:
    """Every GPU reaches every other over all its NVLinks, and has an HCA on its own PCIe switch.

    Through NVSwitches each pair must have the profile's number of links, or with the generic profile the commonest
    number. In a mesh with no switch, a GPU with fewer links than the others warns. A GPU with no HCA at PIX or PXB
    warns where the profile or most GPUs have one. GPUs in MIG mode are left out. For `boot_grace` after a boot, missing
    links only warn.
    """
    if has_no_gpu(node):
        yield skip("the node has no NVIDIA GPU")
        return
    matrix, in_mig = node.read(TOPOLOGY), in_mig_mode(node)
    gpus = [gpu for gpu in matrix.gpus if gpu not in in_mig]
    counts = Counter(matrix.links(*pair) for pair in combinations(gpus, 2))
    usual = max(counts, key=lambda links: (counts[links], links), default=0)
    switched = node.profile["nvlinks_per_gpu"] or (usual if usual >= _FEWEST_THROUGH_A_SWITCH else None)

    for problem in _short_of_switch(matrix, gpus, switched) if switched else _short_of_mesh(matrix, gpus):
        yield allow_for_boot(node, boot_grace, problem)
    yield from _far_from_hcas(node, matrix)
    require_all_gpus(node, len(matrix.gpus))
    if len(matrix.gpus) == 1:
        yield ok("one GPU, with no peer to reach")
    elif not any(counts):
        yield skip("NVLink is off in MIG mode" if in_mig else "no two GPUs are joined by NVLink")
    else:
        yield ok(f"NV{switched} between all GPUs" if switched else "every GPU has as many NVLinks as the others")


def _short_of_switch(matrix: Topology, gpus: list[str], wanted: int) -> list[Result]:
    """One bad GPU spoils a cell in every row, so blame goes to as few GPUs as account for all the bad pairs."""
    short = [pair for pair in combinations(gpus, 2) if matrix.links(*pair) < wanted]
    cut_off = [gpu for gpu in gpus if short and sum(gpu in pair for pair in short) == len(gpus) - 1]
    blamed = {gpu: next(pair for pair in short if gpu in pair) for gpu in cut_off}
    blamed |= {" to ".join(pair): pair for pair in short if not set(pair) & set(cut_off)}
    return [
        fail(
            f"the path to {'the other GPUs' if subject in cut_off else 'a peer'} is not NV{wanted}",
            action=Action.INSPECT_HARDWARE,
            subject=subject,
            observed=matrix.paths[one][other],
            expected=f"NV{wanted}",
            advice="Collectives slow down or fall back to PCIe. Read `nvidia-smi nvlink -s` and Fabric Manager's log, "
            "and reboot the drained node. If it stays, send the vendor the output of `sudo nvidia-bug-report.sh`.",
            command=_SHOW,
            explains=("dcgm.diag",),
        )
        for subject, (one, other) in blamed.items()
    ]


def _short_of_mesh(matrix: Topology, gpus: list[str]) -> list[Result]:
    totals = {gpu: sum(matrix.links(gpu, peer) for peer in gpus) for gpu in gpus}
    return [
        warn(
            "fewer NVLinks to its peers than the other GPUs have",
            action=Action.INSPECT_HARDWARE,
            subject=gpu,
            observed=total,
            expected=max(totals.values()),
            advice="Unless the machine is built that way, a link is down or an NVLink bridge is loose.",
            command=_SHOW,
        )
        for gpu, total in totals.items()
        if total < max(totals.values())
    ]


def _far_from_hcas(node: NodeView, matrix: Topology) -> Outcomes:
    far = [gpu for gpu in matrix.gpus if not any(matrix.paths[gpu][nic] in ("PIX", "PXB") for nic in matrix.nics)]
    by_design = matrix.nics and node.profile["compute_ports"] and node.profile["gpu_pcie_width"]
    if by_design or 2 * len(far) < len(matrix.gpus):
        for gpu in far:
            yield warn(
                "no HCA on its PCIe switch",
                action=Action.INSPECT_HARDWARE,
                subject=gpu,
                expected="PIX or PXB",
                advice="This GPU's network traffic crosses the CPU, which slows every multi-node job. Its HCA has "
                "probably dropped off the bus: compare `lspci -d 15b3:` with a good node, and power-cycle.",
                command=_SHOW,
            )
