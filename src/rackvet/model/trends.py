"""A measurement of one part over many runs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter, itemgetter

from rackvet.model.parts import NODE_KIND, Component, Measure

DAY = 86400
MOST_POINTS = 22  # three weeks of nightly runs
_UNTHINNED = 8

Point = tuple[int, float]  # a Unix time and a value


@dataclass(frozen=True, slots=True)
class Trend:
    component: Component | None  # as it is now; None for the node itself
    field: str  # such as gpu.remapped_rows
    points: tuple[Point, ...]  # oldest first, and this run's last if it measured the field


Recall = Callable[[str, Sequence[Measure], tuple[str, ...]], list[Trend]]  # a node, its parts, and globs of fields


def identity(node: str, part: Component) -> tuple[str | None, ...]:
    """An id comes first, because the GPUs of a board can share a serial. A part with neither goes by its place."""
    known_as = part.id or part.serial
    return (part.kind, known_as) if known_as else (part.kind, node, part.name)


def thinned(points: Iterable[Point]) -> tuple[Point, ...]:
    """The last few, and before them the last of each day, so that hourly runs still see two weeks back."""
    ordered = sorted(points, key=itemgetter(0))
    daily = {point[0] // DAY: point for point in ordered[:-_UNTHINNED]}
    return (*daily.values(), *ordered[-_UNTHINNED:])[-MOST_POINTS:]


def up_to_now(past: Sequence[Trend], measures: Iterable[Measure], now: float) -> tuple[Trend, ...]:
    """With this run's values at their ends. There is one measure for each part."""
    measured = {measure.component: measure.values for measure in measures} if past else {}
    extended = []
    for part, trends in groupby(past, attrgetter("component")):
        values, prefix = measured.get(part, {}), f"{part.kind if part else NODE_KIND}."
        for trend in trends:
            if isinstance(value := values.get(trend.field.removeprefix(prefix)), int | float):
                extended.append(Trend(part, trend.field, (*trend.points, (round(now), value))))
            else:
                extended.append(trend)
    return tuple(extended)
