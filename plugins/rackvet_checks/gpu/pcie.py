"""The width and speed of each GPU's PCIe link."""

from collections.abc import Sequence

from rackvet.api import Action, NodeView, Outcomes, Result, ok, skip
from rackvet_checks.common.gpus import about, gpu_check, read_gpus, unreadable
from rackvet_checks.common.reporter import Reporter
from rackvet_checks.sources.nvidia_smi import Gpu

BUSY_PERCENT = 50
LINK_ADVICE = (
    "Copies to the host and the network are slow on this GPU. Confirm it under load, then power-cycle the node to "
    "train the link again. If it stays slow, have the GPU or its tray reseated."
)


def _usual_card_width(gpu: Gpu, gpus: Sequence[Gpu], most: int) -> int:
    """Slots with half of a card's lanes are common, but not just one in a row of equal cards."""
    others = [other.pcie.width for other in gpus if other.name == gpu.name and other is not gpu]
    return most if len(others) >= 3 and set(others) == {most} else most // 2


def _slow_link(node: NodeView, gpu: Gpu, gpus: Sequence[Gpu]) -> Result | None:
    link = gpu.pcie
    if not (link.width and link.max_width and link.generation and link.max_generation):
        return unreadable(gpu, "PCIe link")
    busy = (gpu.utilization or 0) >= BUSY_PERCENT and "gpu_idle" not in (gpu.clock_reasons or ())
    on_baseboard = gpu.fabric.state is not None or "SXM" in (gpu.name or "")
    certain_width = node.profile["gpu_pcie_width"] or (link.max_width if on_baseboard else None)
    width = certain_width or _usual_card_width(gpu, gpus, link.max_width)
    generation = link.generation if busy else link.max_generation
    full_generation = node.profile["gpu_pcie_generation"] or link.max_generation
    report = Reporter(Action.INSPECT_HARDWARE, **about(gpu))
    if link.width < width:
        verdict = report.fail if busy and certain_width else report.warn
        code, observed, expected = "narrow", f"x{link.width}", f"x{width}"
    elif generation < full_generation:
        verdict = report.warn
        code, observed, expected = "slow", f"Gen{generation}", f"Gen{full_generation}"
    else:
        return None
    summary = f"the PCIe link is {observed}, not {expected}"
    return verdict(code, summary, LINK_ADVICE, observed=observed, expected=expected)


@gpu_check("gpu.pcie", measure=lambda gpu: {"pcie_lanes": gpu.pcie.width}, physical=True)
def gpu_pcie(node: NodeView) -> Outcomes:
    """Each GPU's PCIe link has its full width and speed.

    A narrow link fails under load and warns at idle [narrow]. A low generation warns under load, or if the link cannot
    reach the profile's [slow]; dropping a generation at idle is healthy. With no profile, a plug-in card only warns,
    when it has under half its lanes or is the one narrow card among four or more of its kind. GPUs joined to the host
    by NVLink-C2C are left out.
    """
    gpus = [gpu for gpu in read_gpus(node) if not gpu.c2c]
    if not gpus or node.profile["gpu_pcie_width"] == 0:
        yield skip("the GPUs' path to the host is not PCIe")
        return
    yield from filter(None, (_slow_link(node, gpu, gpus) for gpu in gpus))
    yield ok("no PCIe link is degraded")
