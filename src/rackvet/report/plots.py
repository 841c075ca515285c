"""The geometry of the HTML report's line plots; templates/macros.html draws them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Point = Sequence[float | None]  # x and y; one with a missing value is left out


@dataclass(frozen=True)
class LinePlot:
    """Places are percentages of the plotting area, from its top left corner."""

    lines: dict[str, list[tuple[float, float]]]
    x_ticks: list[tuple[float, str]]  # a position and its label
    y_ticks: list[tuple[float, str]]


def line_plot(series: Mapping[str, Sequence[Point]], from_zero: bool = True) -> LinePlot | None:
    """None if there is nothing to draw."""
    known = {
        name: [(x, y) for x, y in points if x is not None and y is not None and math.isfinite(x + y)]
        for name, points in series.items()
    }
    xs = [x for points in known.values() for x, _ in points]
    ys = [y for points in known.values() for _, y in points]
    if not xs:
        return None
    levels = round_levels(min(0, *ys) if from_zero else min(ys), max(ys))
    first, last = min(xs), max(xs)

    def across(x: float) -> float:
        return round(100 * (x - first) / (last - first or 1), 2)

    def down(y: float) -> float:
        return round(100 * (levels[-1] - y) / (levels[-1] - levels[0]), 2)

    return LinePlot(
        {name: [(across(x), down(y)) for x, y in points] for name, points in known.items() if points},
        [(across(x), f"{round(x, 2):,g}") for x in dict.fromkeys((first, (first + last) / 2, last))],
        [(down(y), f"{y:,g}") for y in levels],
    )


def peer_plot(points: Sequence[Mapping[str, Any]]) -> LinePlot | None:
    """A `value` for each peer, side by side, as the lines "peers" and "outliers". Peers that overlap are drawn once."""
    series: dict[str, list[Point]] = {"peers": [], "outliers": []}
    for position, point in enumerate(points):
        series["outliers" if point["outlier"] else "peers"].append((position, point["value"]))
    plot = line_plot(series)
    if plot and "peers" in plot.lines:
        plot.lines["peers"] = list(dict.fromkeys((round(x * 4) / 4, round(y * 2) / 2) for x, y in plot.lines["peers"]))
    return plot


def round_levels(low: float, high: float) -> list[float]:
    """A few round numbers that span the values; whole ones if the values are."""
    high = high if high > low else low + 1
    least = max((high - low) / 4, 1 if isinstance(low + high, int) else 0)
    magnitude = 10.0 ** math.floor(math.log10(least))
    step = next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= least)
    return [count * step for count in range(math.floor(low / step), math.ceil(high / step) + 1)]
