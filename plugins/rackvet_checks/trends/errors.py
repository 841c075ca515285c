"""Error counters that climb, long before their rate would alarm a check of one run against the last."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from pydantic import PositiveFloat

from rackvet.api import Action, Component, Fact, NodeView, Outcomes, Peer, Result, Trend, check, ok, warn
from rackvet_checks.trends.telling import about, no_trend, over

DAY = 86400
RISES = 3  # one or two are a burst, which healthy parts have too
LONG_PAST = 10  # readings, of which the worst may be left out as a burst
FEWEST_ROWS = 3
FAR_OUT = 10  # times the floor and the noisiest peers, for a part that has no quieter past


@dataclass(frozen=True)
class Counter:
    code: str
    what: str
    floor: float  # a day; less is never a warning
    advice: str
    action: Action = Action.INSPECT_HARDWARE


_MEMORY = "No data was lost, but failing memory starts this way. Run `dcgmi diag -r 3` when the node is free."
_CABLE = "Clean and reseat the optics at both ends while the node is free. If it goes on, replace the cable."
_SEATING = "A marginal link often fails later. If it goes on after a power cycle, have the GPU or its tray looked at."
ROWS = "gpu.remapped_rows"
COUNTERS = {
    ROWS: Counter("remapped-rows", "remapped rows", 0, f"{_MEMORY} The spare rows can run out; have a GPU at hand."),
    "gpu.corrected_ecc_errors": Counter("ecc-errors", "corrected ECC errors", 10, _MEMORY),
    "gpu.pcie_replays": Counter("pcie-replays", "PCIe replays", 50, _SEATING),
    "gpu.nvlink_errors": Counter("nvlink-errors", "NVLink errors", 20, _SEATING),
    "port.symbol_errors": Counter("symbol-errors", "symbol errors", 5, _CABLE, Action.CHECK_FABRIC),
    "port.receive_errors": Counter("receive-errors", "receive errors", 5, _CABLE, Action.CHECK_FABRIC),
    "node.corrected_memory_errors": Counter(
        "memory-errors", "corrected host memory errors", 5, "The kernel log names the DIMM. Plan its replacement."
    ),
}


class Pace(NamedTuple):
    """Of one counter, in errors a day. It keeps no points, since the whole fleet's would not fit in memory."""

    part: Component | None
    field: str
    level: float  # which it reached on several occasions of late
    lately: float
    before: float | None  # at its worst; None with too short a past
    told: str


def _pace(trend: Trend) -> Pace:
    """Lately is the last week, or the later half of a shorter history. A counter that fell was reset to 0."""
    if len({value for _, value in trend.points}) == 1:  # as nearly all are
        return Pace(trend.component, trend.field, 0, 0, None, "no more")
    steps = [(t0, t1, n1 - n0 if n1 >= n0 else n1) for (t0, n0), (t1, n1) in pairwise(trend.points)]
    first, last = trend.points[0][0], trend.points[-1][0]
    count = max(RISES, sum(start >= max(last - 7.5 * DAY, (first + last) / 2) for start, _, _ in steps))
    earlier, recent = steps[:-count], steps[-count:]

    def rate(part: Sequence[tuple[float, float, float]]) -> float:
        return sum(rise for _, _, rise in part) / max((part[-1][1] - part[0][0]) / DAY, 1)

    level = sorted(rate([step]) for step in recent)[-RISES] if len(recent) >= RISES else 0
    if trend.field == ROWS:  # they are few, and never given back, so the whole past counts
        recent = [(t0, t1, max(n1 - n0, 0)) for (t0, n0), (t1, n1) in pairwise(trend.points)]
        rises = [rise for _, _, rise in recent if rise]
        level, earlier = rate(recent) if len(rises) > 1 and sum(rises) >= FEWEST_ROWS else 0, []
    told = f"{sum(rise for _, _, rise in recent):,.0f} more {over(last - recent[0][0])}"
    highest = sorted(rate([step]) for step in earlier)
    before = highest[-2 if len(highest) >= LONG_PAST else -1] if len(highest) > RISES else None
    return Pace(trend.component, trend.field, level, rate(recent), before, told)


def _climbing(peers: Sequence[Peer[list[Pace]]], factor: float) -> Iterator[Result]:
    alike = defaultdict(list)
    for peer in peers:
        for pace in peer.fact:
            alike[peer.profile, pace.field].append((peer.node, pace))
    for (_, field), paces in alike.items():
        counter, rates = COUNTERS[field], sorted(pace.lately for _, pace in paces)
        usual, noisy = (rates[int(share * (len(rates) - 1))] if len(rates) > 1 else 0 for share in (0.75, 0.9))
        for node, pace in paces:
            if field == ROWS:
                climbs = pace.level > factor * usual
            else:
                has_sped_up = pace.before is not None and pace.level > factor * max(pace.before, usual)
                is_far_out = len(rates) > 1 and pace.level > FAR_OUT * max(counter.floor, noisy)
                climbs = (has_sped_up and pace.level >= counter.floor) or is_far_out
            if climbs:
                own = "" if pace.before is None else f"up to {pace.before:,.1f} a day before, and "
                yield warn(
                    f"{counter.what} are climbing",
                    code=counter.code,
                    action=counter.action,
                    observed=pace.told,
                    expected=f"{own}at most {usual:,.1f} a day on most peers",
                    **about(pace.part, field, counter.what, counter.advice),
                ).on(node)


@check("trend.errors", probes=[], trends=list(COUNTERS), fleet=_climbing)
def errors(node: NodeView, *, factor: PositiveFloat = 5) -> Outcomes:
    """No part's error counter climbs, against its own past and its peers.

    It reads the counters that other checks have measured. A part's past follows it to another node. It warns when, in
    three runs of the last week, a counter rose `factor` times faster than it used to and than on most peers, and by at
    least this much a day: 10 corrected ECC errors [ecc-errors], 50 PCIe replays [pcie-replays], 20 NVLink errors
    [nvlink-errors], 5 symbol errors [symbol-errors] or receive errors [receive-errors] of a port, or 5 corrected errors
    of the host's memory [memory-errors]. It also warns at ten times both that amount and the rate of nine peers in ten,
    whatever the past, and when a GPU has remapped three rows on two or more occasions [remapped-rows].
    """
    paces = [_pace(trend) for trend in node.trends if len(trend.points) > 2]
    yield from (Fact(paces), ok("no error counter is climbing")) if paces else [no_trend(node)]
