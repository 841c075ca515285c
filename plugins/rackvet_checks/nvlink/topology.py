"""How each GPU reaches the others, and its HCA."""

from collections.abc import Mapping
from itertools import combinations

from rackvet.api import Action, Duration, NodeView, Outcomes, Result, check, ok, on_node, skip
from rackvet_checks.common.gpus import has_no_gpu, naming_gpus
from rackvet_checks.common.reporter import Reporter
from rackvet_checks.nvlink.booting import BOOT_GRACE, allow_for_boot
from rackvet_checks.nvlink.matrix import TOPOLOGY, Topology
from rackvet_checks.nvlink.status import in_mig_mode, require_all_gpus, unbridged
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI
from rackvet_checks.sources.pci import PCI_DEVICES

_FEWEST_THROUGH_A_SWITCH = 12  # an A100's links; the GPUs of a mesh share theirs out among their peers
_REPORT = Reporter(Action.INSPECT_HARDWARE, command=on_node("nvidia-smi topo -m"))


@check("nvlink.topology", probes=[TOPOLOGY, NVIDIA_SMI, PCI_DEVICES])
@naming_gpus
def topology(node: NodeView, *, boot_grace: Duration = BOOT_GRACE) -> Outcomes:
    """Every GPU reaches every other over all its NVLinks, and has an HCA on its own PCIe switch.

    Through NVSwitches each pair must have the profile's number of links, or with the generic profile the commonest
    number [short-path]. In a mesh with no switch, a GPU with fewer links than others of its model warns [fewer-links].
    A GPU with no HCA at PIX or PXB warns where the profile or most GPUs have one [no-near-hca]. GPUs in MIG mode are
    left out, and so is a card with no partner for a bridge. For `boot_grace` after a boot, missing links only warn
    [just-booted].
    """
    if has_no_gpu(node):
        yield skip("the node has no NVIDIA GPU")
        return
    matrix, in_mig, smi = node.read(TOPOLOGY), in_mig_mode(node), node.get(NVIDIA_SMI)
    models = {gpu.label: gpu.name or "" for gpu in (smi.gpus if smi else ())}
    spare = set() if node.profile["nvlinks_per_gpu"] else _spare_cards(matrix, models)
    gpus = [gpu for gpu in matrix.gpus if gpu not in in_mig | spare]
    usual = matrix.usual_links(gpus)
    through_a_switch = usual >= _FEWEST_THROUGH_A_SWITCH and len({models.get(gpu) for gpu in gpus}) == 1
    switched = node.profile["nvlinks_per_gpu"] or (usual if through_a_switch else None)

    for problem in _short_of_switch(matrix, gpus, switched) if switched else _short_of_mesh(matrix, gpus, models):
        yield allow_for_boot(node, boot_grace, problem)
    yield from _far_from_hcas(node, matrix, [gpu for gpu in matrix.gpus if gpu not in spare])
    require_all_gpus(node, len(matrix.gpus))
    if len(matrix.gpus) == 1:
        yield ok("one GPU, with no peer to reach")
    elif not any(matrix.totals(gpus).values()):
        yield skip("NVLink is off in MIG mode" if in_mig else "no two GPUs are joined by NVLink")
    else:
        yield ok(f"NV{switched} between all GPUs" if switched else "every GPU has as many NVLinks as the others")


def _spare_cards(matrix: Topology, models: Mapping[str, str]) -> set[str]:
    """Those that stand beside linked GPUs with no link by design."""
    totals = matrix.totals(matrix.gpus)
    may_be_a_board = not models and matrix.usual_links(matrix.gpus) > 0
    return unbridged(totals, models) if any(totals.values()) and not may_be_a_board else set()


def _short_of_switch(matrix: Topology, gpus: list[str], wanted: int) -> list[Result]:
    """One bad GPU spoils a cell in every row, so blame goes to as few GPUs as account for all the bad pairs."""
    short = [pair for pair in combinations(gpus, 2) if matrix.links[pair] < wanted]
    cut_off = [gpu for gpu in gpus if short and sum(gpu in pair for pair in short) == len(gpus) - 1]
    blamed = {gpu: next(pair for pair in short if gpu in pair) for gpu in cut_off}
    blamed |= {" to ".join(pair): pair for pair in short if not set(pair) & set(cut_off)}
    return [
        _REPORT.fail(
            "short-path",
            f"the path to {'the other GPUs' if subject in cut_off else 'a peer'} is not NV{wanted}",
            "Collectives slow down or fall back to PCIe. Read `nvidia-smi nvlink -s` and Fabric Manager's log, "
            "and reboot the drained node. If that does not help, send the vendor the output of "
            "`sudo nvidia-bug-report.sh`.",
            subject=subject,
            observed=matrix.paths[one][other],
            expected=f"NV{wanted}",
            explains=("dcgm.diag",),
        )
        for subject, (one, other) in blamed.items()
    ]


def _short_of_mesh(matrix: Topology, gpus: list[str], models: Mapping[str, str]) -> list[Result]:
    totals = matrix.totals(gpus)
    most = {gpu: max(totals[other] for other in gpus if models.get(other) == models.get(gpu)) for gpu in gpus}
    return [
        _REPORT.warn(
            "fewer-links",
            "fewer NVLinks to its peers than the other GPUs have",
            "Unless the machine is built that way, a link is down or an NVLink bridge is loose.",
            subject=gpu,
            observed=total,
            expected=most[gpu],
        )
        for gpu, total in totals.items()
        if total < most[gpu]
    ]


def _far_from_hcas(node: NodeView, matrix: Topology, gpus: list[str]) -> Outcomes:
    far = [gpu for gpu in gpus if not any(matrix.paths[gpu][nic] in ("PIX", "PXB") for nic in matrix.nics)]
    by_design = matrix.nics and node.profile["compute_ports"] and node.profile["gpu_pcie_width"]
    if by_design or 2 * len(far) < len(gpus):
        for gpu in far:
            yield _REPORT.warn(
                "no-near-hca",
                "no HCA on its PCIe switch",
                "This GPU's network traffic crosses the CPU, which slows every multi-node job. Its HCA has "
                "probably dropped off the bus: compare `lspci -d 15b3:` with a good node, and power-cycle.",
                subject=gpu,
                expected="PIX or PXB",
            )
