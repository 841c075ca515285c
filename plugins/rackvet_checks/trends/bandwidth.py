"""Bandwidths that sink, while they are still above their floors."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median, stdev

from pydantic import PositiveFloat

from rackvet.api import Action, Fact, NodeView, Outcomes, Peer, Result, Trend, check, ok, warn
from rackvet_checks.trends.telling import about, no_trend, over

RECENT = 3  # one or two slow tests may have met a busy node
DEVIATIONS = 3
FIELDS = ("*_gbytes_per_second", "*.ib_write_bw_gbps")
_ADVICE = (
    "It has been slower in each of its last three tests. Look at its PCIe link, its temperature and its error "
    "counters, and test it again on an idle node."
)


@dataclass(frozen=True)
class Fall:
    trend: Trend
    before: float
    share: float  # by which even the best of the recent values is lower
    scatter: float  # of the earlier values, also as a share


def _fall(trend: Trend) -> Fall | None:
    """From the older half of its past, so that a slow decline does not drag its own baseline down."""
    values = [value for _, value in trend.points]
    older = values[: max(RECENT, len(values) // 2)]
    if len(values) < 2 * RECENT or min(older) <= 0 or "multi_node" in trend.field:  # that varies with the other nodes
        return None
    before = median(older)
    return Fall(trend, before, 1 - max(values[-RECENT:]) / before, stdev(older) / before)


def _falling(peers: Sequence[Peer[list[Fall]]], min_percent: float) -> Iterator[Result]:
    alike = defaultdict(list)
    for peer in peers:
        for fall in peer.fact:
            alike[peer.profile, fall.trend.field].append((peer.node, fall))
    for (_, field), falls in alike.items():
        common = max(median(fall.share for _, fall in falls), 0) if len(falls) > 2 else 0
        scatter = median(fall.scatter for _, fall in falls)
        for node, fall in falls:
            if fall.share - common >= max(min_percent / 100, DEVIATIONS * max(scatter, fall.scatter)):
                (began, _), *_, (ended, now) = fall.trend.points
                yield warn(
                    "its bandwidth is falling",
                    code="falling",
                    action=Action.INSPECT_HARDWARE,
                    observed=f"{now:,g}, down {1 - now / fall.before:.0%} {over(ended - began)}",
                    expected=f"about {fall.before:,g}, as before",
                    **about(fall.trend.component, field, field.partition(".")[2], _ADVICE),
                ).on(node)


@check("trend.bandwidth", probes=[], trends=FIELDS, fleet=_falling)
def bandwidth(node: NodeView, *, min_percent: PositiveFloat = 4) -> Outcomes:
    """No part's bandwidth falls, against its own past and its peers.

    It loads nothing, and reads what the load tests of any runbook have measured, once there are six values. It warns
    when the last three are all lower than the earlier ones by `min_percent`, and by three times their usual scatter
    [falling]. A fall that most peers share, as after an upgrade, is taken off first.
    """
    falls = [fall for trend in node.trends if (fall := _fall(trend))]
    yield from (Fact(falls), ok("no bandwidth is falling")) if falls else [no_trend(node)]
