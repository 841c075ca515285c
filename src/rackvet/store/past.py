"""Each part's earlier measurements, for the checks that judge trends."""

import sqlite3
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence

from rackvet.model.parts import NODE_KIND, Component, Measure
from rackvet.model.trends import DAY, MOST_POINTS, Point, Trend, identity, thinned, watched
from rackvet.store.database import Database, StoreError
from rackvet.store.series import Series, load_series, readings_back

_EVERY_RUN = 2**62


class Past:
    """The nodes' threads ask in turn, each for its own parts, so the fleet's past is never in memory at once."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._turn = threading.Lock()
        self._by_part: dict[object, list[Series]] = defaultdict(list)  # oldest first
        self._places: dict[str, dict[tuple[str, str], Component]] = defaultdict(dict)  # by node, the last part in each
        self._is_unreadable = False

    def of(self, node: str, measures: Sequence[Measure], globs: tuple[str, ...]) -> list[Trend]:
        """For the node's parts, wherever they were before."""
        with self._turn:
            try:
                if not self._is_unreadable:
                    with self._database.reading() as store:
                        parts = self._parts(store, node, [measure.component for measure in measures])
                        return [trend for part in parts for trend in self._trends(store, node, part, globs)]
            except StoreError as error:
                self._is_unreadable = True
                self._database.warn(f"this run judges no trends: {error}")
            return []

    def _parts(self, store: sqlite3.Connection, node: str, measured: list[Component | None]) -> list[Component | None]:
        """With those that this run did not measure, unless they have left: a GPU that is lost has not recovered."""
        if not self._by_part:
            for series in sorted(load_series(self._database, store), key=lambda series: series.last_run):
                self._by_part[identity(series.node, series.part)].append(series)
                self._places[series.node][series.part.kind, series.part.name] = series.part
        here = {identity(node, part) for part in measured if part}
        taken = {(part.kind, part.address or part.name) for part in measured if part}
        unseen = {
            key: part
            for part in self._places[node].values()
            if (key := identity(node, part)) not in here
            and (part.kind, part.address or part.name) not in taken
            and (part.kind != NODE_KIND and self._by_part[key][-1].node == node)
        }
        return [None, *filter(None, measured), *unseen.values()]

    def _trends(
        self, store: sqlite3.Connection, node: str, part: Component | None, globs: tuple[str, ...]
    ) -> Iterator[Trend]:
        about = part or Component(NODE_KIND, "")
        points: dict[str, list[Point]] = defaultdict(list)
        for series in self._series_of(node, about):
            if names := [name for name in series.names if watched(f"{about.kind}.{name}", globs)]:
                for started, readings in _sampled(store, series):
                    values = self._database.intact("readings", series.values, readings) or {}
                    for name in names:
                        if isinstance(value := values.get(name), int | float):
                            points[name].append((round(started), value))
        return (Trend(part, f"{about.kind}.{name}", thinned(found)) for name, found in points.items())

    def _series_of(self, node: str, part: Component) -> list[Series]:
        found = self._by_part.get(identity(node, part), [])
        here = [series for series in found if (series.node, series.part.name) == (node, part.name)]
        # Two parts that gave the same id or serial in one run are told apart by their places.
        places: dict[int, set[object]] = defaultdict(set)
        for series in found:
            for run in (series.first_run, series.last_run):
                places[run].add((series.node, series.part.name))
        return here if any(len(at_once) > 1 for at_once in places.values()) else found


def _sampled(store: sqlite3.Connection, series: Series) -> Iterator[tuple[float, str]]:
    """No more than `thinned` could keep."""
    days = set()
    for count, (_, started, readings) in enumerate(readings_back(store, series, _EVERY_RUN)):
        if count < MOST_POINTS or started // DAY not in days:
            yield started, readings
        days.add(started // DAY)
        if len(days) >= MOST_POINTS:
            return
