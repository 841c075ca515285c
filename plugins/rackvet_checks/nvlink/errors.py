"""NVLink error counters, judged by their growth between runs."""

import re
from dataclasses import dataclass

from pydantic import NonNegativeFloat

from rackvet.api import (
    Action,
    Blind,
    Component,
    Evidence,
    Measure,
    NodeView,
    Outcomes,
    Remember,
    Result,
    check,
    format_duration,
    ok,
    on_node,
    skip,
    warn,
)
from rackvet_checks.common.gpus import naming_gpus
from rackvet_checks.nvlink.listing import ERROR_LISTING, NO_LINKS, Listing, reading, split_by_gpu
from rackvet_checks.nvlink.status import lacks_nvlink, require_all_gpus
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI
from rackvet_checks.sources.pci import PCI_DEVICES

# The first line of names is Hopper's and earlier, the rest Blackwell's. Its FEC and raw counts grow on healthy links.
RETRAINED = ("Recovery Errors", "Link recovery failed events")
COUNTERS = (
    *("Replay Errors", "CRC Errors"),
    *("Malformed packet Errors", "Buffer overrun Errors", "Rx Errors", "Rx remote Errors", "Rx General Errors"),
    *("Local link integrity Errors", "Link recovery successful events", "Effective Errors", "Symbol Errors"),
    *RETRAINED,
)
_COUNT = re.compile(rf"Link (\d+): ({'|'.join(COUNTERS)}): (\d+)$")


@dataclass(frozen=True)
class GpuErrors:
    label: str
    uuid: str
    counts: dict[str, int] | None  # those above zero, by "link 4 CRC Errors"; None where no link is up
    component: Component


def parse_errors(evidence: Evidence) -> list[GpuErrors]:
    listed = split_by_gpu(evidence)
    last = listed[-1]
    if not NO_LINKS.search(last.instead) and any(len(last.links) < len(g.links) for g in listed if g.name == last.name):
        raise Blind("the NVLink error counters are cut off")
    return [GpuErrors(gpu.label, gpu.uuid, _counts(gpu), gpu.component) for gpu in listed]


def _counts(gpu: Listing) -> dict[str, int] | None:
    if any(map(_COUNT.match, gpu.links)):
        # Nearly all of a node's thousands of counts are zero, and this leaves them out faster than the pattern could.
        rows = (_COUNT.match(line) for line in gpu.links if not line.endswith(": 0"))
        return {f"link {row[1]} {row[2]}": int(row[3]) for row in rows if row}
    if NO_LINKS.search(gpu.instead):
        return None
    raise Blind(f"the NVLink error counters of {gpu.label} are in a layout that is not recognised")


NVLINK_ERRORS = reading(ERROR_LISTING, parse_errors)


@check("nvlink.errors", probes=[NVLINK_ERRORS, NVIDIA_SMI, PCI_DEVICES])
@naming_gpus
def errors(node: NodeView, *, max_per_hour: NonNegativeFloat = 100) -> Outcomes:
    """No NVLink has gathered errors since the last run.

    Warns when a link had to recover, or when a counter of errors that the link corrects, such as CRC errors and
    replays, grows by more than `max_per_hour` [growing]; runs less than an hour apart count as one hour. The first run
    after a boot only records the counts, and a counter that was reset starts again from its new value. A node that
    should have NVLinks and shows none is unknown [none-in-view].
    """
    if lacks_nvlink(node):
        yield skip("the node has no NVLink")
        return
    listed = node.read(NVLINK_ERRORS)
    counts = {gpu.uuid: gpu.counts for gpu in listed if gpu.counts is not None}
    yield from (Measure(gpu.component, _totals(gpu.counts)) for gpu in listed if gpu.counts is not None)
    yield Remember({"boot": node.boot_id, "time": node.now, "counts": counts})
    last = node.remembered
    if not counts:
        yield skip("no NVLink is up")
        return
    if not (last and node.now and node.boot_id and last["boot"] == node.boot_id and counts.keys() & last["counts"]):
        yield skip("first run since the boot: the NVLink error counts were recorded as a baseline")
        return

    seconds = max(node.now - last["time"], 0)
    for gpu in listed:
        if problem := _growth(gpu, last["counts"].get(gpu.uuid, gpu.counts), seconds, max_per_hour):
            yield problem
    require_all_gpus(node, len(listed))
    yield ok("no NVLink errors to speak of since the last run")


def _totals(counts: dict[str, int]) -> dict[str, int]:
    """Over all of a GPU's links."""
    recoveries = sum(count for counter, count in counts.items() if counter.endswith(RETRAINED))
    return {"nvlink_errors": sum(counts.values()), "nvlink_recovery_errors": recoveries}


def _growth(gpu: GpuErrors, before: dict[str, int], seconds: float, max_per_hour: float) -> Result | None:
    allowed = max_per_hour * max(seconds / 3600, 1)
    growth = {counter: count - before.get(counter, 0) for counter, count in (gpu.counts or {}).items()}
    grown = [counter for counter, by in growth.items() if by > (0 if counter.endswith(RETRAINED) else allowed)]
    if not grown:
        return None
    worst = sorted(grown, key=lambda counter: -growth[counter])[:3]
    return warn(
        "NVLink errors are growing",
        code="growing",
        action=Action.WATCH,
        component=gpu.component,
        subject=gpu.label,
        observed=f"{', '.join(f'{name} +{growth[name]}' for name in worst)} in {format_duration(seconds)}",
        advice="A marginal link slows collectives and often fails later. Run `dcgmi diag -r 3` once the node is idle. "
        "If the counts still grow after a reboot, call the vendor.",
        command=on_node("nvidia-smi nvlink -e"),
    )
