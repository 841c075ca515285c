"""Stretches of time, each a start and an end. A list of them is in order, and none overlaps the next."""

from collections.abc import Iterable, Sequence

Span = tuple[float, float]


def merged(spans: Iterable[Span]) -> list[Span]:
    found: list[Span] = []
    for start, end in sorted(spans):
        if found and start <= found[-1][1]:
            found[-1] = found[-1][0], max(end, found[-1][1])
        elif end > start:
            found.append((start, end))
    return found


def within(spans: Iterable[Span], bounds: Sequence[Span]) -> list[Span]:
    cut = ((max(start, first), min(end, last)) for start, end in spans for first, last in bounds)
    return [(start, end) for start, end in cut if end > start]


def gaps(spans: Sequence[Span], period: Span) -> list[Span]:
    """What these spans leave of the period."""
    starts, ends = [period[0], *(end for _, end in spans)], [*(start for start, _ in spans), period[1]]
    return within(zip(starts, ends, strict=True), [period])


def hours(spans: Iterable[Span]) -> float:
    return sum(end - start for start, end in spans) / 3600
