"""Judging a benchmark's figure against its floor and against peers. More is always better."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median, median_high
from typing import Any

from rackvet.api import Action, Component, Exhibit, Fact, Measure, Outcomes, Peer, Result, Status, fail
from rackvet_checks.load.payload import BUILT_IN

MIN_PEERS = 3  # of two figures, neither is the odd one
MIN_SHORTFALL = 0.06  # healthy parts differ by a few per cent, however steady each of them is
MIN_DEVIATIONS = 3.5
MOST_SHORTFALL = 0.08  # of a built-in figure, which seldom has a floor, however few or scattered its peers are
MAD_TO_SIGMA = 1.4826


@dataclass(frozen=True)
class Figure:
    check: str
    metric: str  # figures of one metric and one profile are peers, whichever node they are from
    value: float
    unit: str
    subject: str | None = None
    floor: float | None = None
    # For the result, if it is too low.
    advice: str = ""
    action: Action = Action.INSPECT_HARDWARE
    command: str = ""
    component: Component | None = None
    stored_as: str | None = None  # the name of its measurement
    engine: str = ""  # the program that measured it; those of another are no peers
    model: str = ""  # of the GPU, where it is known; only equal ones are peers
    warns_within: float = 0  # a share by which healthy parts might fall short of their peers

    @property
    def below_floor(self) -> bool:
        return self.floor is not None and self.value < self.floor

    def below_peers(self, usual: float) -> Result:
        slow = self.too_low("below-peers", "that of its peers", f"about {usual:,g}")
        return slow if self.value < (1 - self.warns_within) * usual else replace(slow, status=Status.WARN)

    def too_low(self, code: str, than: str, expected: str) -> Result:
        return fail(
            f"{self.metric} is below {than}",
            code=code,
            component=self.component,
            subject=self.subject,
            observed=f"{self.value:,g} {self.unit}",
            expected=f"{expected} {self.unit}",
            action=self.action,
            advice=self.advice,
            command=self.command,
            explains=("gpu.selftest",) if self.check in ("gpu.burn", "gpu.bandwidth") else (),  # its short form
        )


@dataclass(frozen=True)
class Spread:
    peers: int
    low: float
    median: float
    high: float
    least: float  # a value under this is slow

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        """By the median and its absolute deviation, which a few slow parts do not move."""
        middle = median(values)
        sigma = MAD_TO_SIGMA * median(abs(value - middle) for value in values)
        allowed = max(MIN_SHORTFALL * middle, MIN_DEVIATIONS * sigma)
        return cls(len(values), min(values), middle, max(values), middle - allowed if len(values) >= MIN_PEERS else 0)


def over_partners(matrix: Sequence[Sequence[float]]) -> list[float]:
    """For each GPU, the median of its copies with the others, in the worse direction. A slow one lowers its own."""
    ways = zip(matrix, zip(*matrix, strict=True), strict=True)
    return [min(median_high([cell for cell in cells if cell] or [0]) for cells in both) for both in ways]


def measured(figure: Figure) -> Outcomes:
    """For a check with `fleet=compare_figures` to yield from: fails a figure under its floor, and passes it on."""
    if figure.stored_as:
        yield Measure(figure.component, {figure.stored_as: figure.value})
    if figure.below_floor:
        yield figure.too_low("below-floor", "the floor", f"at least {figure.floor:,g}")
    yield Fact(figure)


def _usual_and_least(figure: Figure, spread: Spread) -> tuple[float, float]:
    if figure.engine != BUILT_IN or spread.peers == 1:
        return spread.median, spread.least
    usual = spread.high if spread.peers == 2 else spread.median
    return usual, max(spread.least, (1 - MOST_SHORTFALL) * usual)


def peer_group(peer: Peer[Figure]) -> tuple[str, ...]:
    return peer.profile, peer.fact.metric, peer.fact.engine, peer.fact.model


def compare_figures(peers: Sequence[Peer[Any]]) -> Iterator[Result | Exhibit]:
    """A fleet function: fails the figures that are well under their peers', and lists them all for the report."""
    groups = defaultdict(list)
    for peer in (peer for peer in peers if isinstance(peer.fact, Figure)):
        groups[peer_group(peer)].append(peer)
    rows = []
    for group in groups.values():
        spread = Spread.of([peer.fact.value for peer in group])
        for peer in group:
            usual, least = _usual_and_least(peer.fact, spread)
            row = figure_row(peer.node, peer.fact, spread, passed=not peer.fact.below_floor, least=least)
            if peer.fact.value < least and not peer.fact.below_floor:
                slow = peer.fact.below_peers(usual)
                row["status"] = slow.status.value
                yield slow.on(peer.node)
            rows.append(row)
    yield Exhibit("figures", rows)


def figure_row(node: str, figure: Figure, spread: Spread, *, passed: bool, least: float = 0) -> dict[str, Any]:
    """One row of the report's `figures`. `least` is what its peers ask of it."""
    return {
        "node": node,
        "check": figure.check,
        "metric": figure.metric,
        "engine": figure.engine,
        "subject": figure.subject,
        "value": figure.value,
        "unit": figure.unit,
        "floor": figure.floor,
        "least": round(max(least, figure.floor or 0), 2),
        "status": "pass" if passed else "fail",
        "peers": {"count": spread.peers, "min": spread.low, "median": round(spread.median, 2), "max": spread.high},
    }
