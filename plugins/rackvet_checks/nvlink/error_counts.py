"""The counters of `nvidia-smi nvlink -e`."""

import re
from dataclasses import dataclass
from functools import lru_cache

from rackvet.api import Blind, Component, Evidence
from rackvet_checks.nvlink.listing import ERROR_LISTING, NO_LINKS, Listing, reading, split_by_gpu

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
        return _above_zero(gpu.links)
    if NO_LINKS.search(gpu.instead):
        return None
    raise Blind(f"the NVLink error counters of {gpu.label} are in a layout that is not recognised")


@lru_cache(maxsize=16)  # healthy GPUs all print the same
def _above_zero(lines: tuple[str, ...]) -> dict[str, int]:
    # Nearly all of a node's thousands of counts are zero, and this leaves them out faster than the pattern could.
    rows = (_COUNT.match(line) for line in lines if not line.endswith(": 0"))
    return {f"link {row[1]} {row[2]}": int(row[3]) for row in rows if row}


NVLINK_ERRORS = reading(ERROR_LISTING, parse_errors)
