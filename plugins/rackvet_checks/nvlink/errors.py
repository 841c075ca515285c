"""NVLink error counters, judged by their growth between runs."""

import re
from dataclasses import dataclass

from pydantic import NonNegativeFloat

from rackvet.api import (
    Action,
    Blind,
    Evidence,
    NodeView,
    Outcomes,
    Probe,
    Remember,
    check,
    format_duration,
    ok,
    on_node,
    skip,
    warn,
)
from rackvet_checks.common.gpus import naming_gpus
from rackvet_checks.nvlink.status import NO_LINKS, Listing, lacks_nvlink, require_all_gpus, split_by_gpu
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
_COUNT = re.compile(rf"Link (\d+): ({'|'.join(COUNTERS)}): (\d+)$", re.MULTILINE)


@dataclass(frozen=True)
class GpuErrors:
    label: str
    uuid: str
    counts: dict[str, int] | None  # those above zero, by "link 4 CRC Errors"; None where no link is up


def parse_errors(evidence: Evidence) -> list[GpuErrors]:
    listed = list(split_by_gpu(evidence))
    lines = [gpu.text.count("\n") for gpu in listed]
    if lines[-1] < max(lines) and not NO_LINKS.search(listed[-1].text):
        raise Blind("the NVLink error counters are cut off")
    return [GpuErrors(gpu.label, gpu.uuid, _counts(gpu)) for gpu in listed]


def _counts(gpu: Listing) -> dict[str, int] | None:
    if _COUNT.search(gpu.text):
        # Nearly all of a node's thousands of counts are zero, and this leaves them out faster than the pattern could.
        rest = "\n".join(line for line in gpu.text.splitlines() if not line.endswith(": 0"))
        return {f"link {link} {name}": int(count) for link, name, count in _COUNT.findall(rest)}
    if NO_LINKS.search(gpu.text):
        return None
    raise Blind(f"the NVLink error counters of {gpu.label} are in a layout that is not recognised")


NVLINK_ERRORS = Probe("nvlink-errors", "nvidia-smi nvlink -e", parse_errors, timeout=30, lane="gpu-driver")


@check("nvlink.errors", probes=[NVLINK_ERRORS, NVIDIA_SMI, PCI_DEVICES])
@naming_gpus
def errors(node: NodeView, *, max_per_hour: NonNegativeFloat = 100) -> Outcomes:
    """No NVLink has gathered errors since the last run.

    A link that had to recover warns. Errors that the link corrects, such as CRC errors and replays, warn when one
    counter grows by more than `max_per_hour`; runs less than an hour apart count as one hour. The first run after a
    boot only records the counts, and a counter that was reset starts again from its new value.
    """
    if lacks_nvlink(node):
        yield skip("the node has no NVLink")
        return
    listed = node.read(NVLINK_ERRORS)
    counts = {gpu.uuid: gpu.counts for gpu in listed if gpu.counts is not None}
    yield Remember({"boot": node.boot_id, "time": node.now, "counts": counts})
    last = node.remembered
    if not counts:
        yield skip("no NVLink is up")
        return
    if not (last and node.now and node.boot_id and last["boot"] == node.boot_id and counts.keys() & last["counts"]):
        yield skip("first run since the boot: the NVLink error counts were recorded as a baseline")
        return

    seconds = max(node.now - last["time"], 0)
    allowed = max_per_hour * max(seconds / 3600, 1)
    for gpu in listed:
        before = last["counts"].get(gpu.uuid, gpu.counts)
        growth = {counter: count - before.get(counter, 0) for counter, count in (gpu.counts or {}).items()}
        grown = [counter for counter, by in growth.items() if by > (0 if counter.endswith(RETRAINED) else allowed)]
        if grown:
            worst = sorted(grown, key=lambda counter: -growth[counter])[:3]
            yield warn(
                "NVLink errors are growing",
                action=Action.WATCH,
                subject=gpu.label,
                observed=f"{', '.join(f'{name} +{growth[name]}' for name in worst)} in {format_duration(seconds)}",
                advice="A marginal link slows collectives and often fails later. Run `dcgmi diag -r 3` once the node "
                "is idle. If the counts still grow after a reboot, call the vendor.",
                command=on_node("nvidia-smi nvlink -e"),
                part=gpu.uuid,
            )
    require_all_gpus(node, len(listed))
    yield ok("no NVLink errors to speak of since the last run")
