"""Each part's earlier measurements, for the checks that judge trends."""

import sqlite3
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache
from itertools import zip_longest
from operator import itemgetter
from typing import Any

from pydantic_core import from_json

from rackvet.model.parts import NODE_KIND, Component, Measure
from rackvet.model.trends import DAY, MOST_POINTS, Point, Trend, identity, thinned
from rackvet.store.database import Database, StoreError
from rackvet.store.series import Series, layouts_in_use, load_series

_NODE = Component(NODE_KIND, "")
_NUMBERS = (int, float)


class Past:
    """The nodes' threads ask in turn, each for its own parts, so the fleet's past is never in memory at once."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._turn = threading.Lock()
        self._by_part: dict[object, list[Series]] = defaultdict(list)  # oldest first
        self._places: dict[str, dict[tuple[str, str], Component]] = defaultdict(dict)  # by node, the last part in each
        self._kinds: dict[tuple[str, ...], set[str]] = {}
        self._is_unreadable = False

    def of(self, node: str, measures: Sequence[Measure], globs: tuple[str, ...]) -> list[Trend]:
        """For the node's parts, wherever they were before."""
        with self._turn:
            try:
                if not self._is_unreadable and (kinds := self._kinds_with(globs)):
                    parts = self._parts(node, [measure.component for measure in measures])
                    with self._database.reading() as store:
                        watched = (part for part in parts if (part or _NODE).kind in kinds)
                        return [trend for part in watched for trend in self._trends(store, node, part, globs)]
            except StoreError as error:
                self._is_unreadable = True
                self._database.warn(f"this run judges no trends: {error}")
            return []

    def _kinds_with(self, globs: tuple[str, ...]) -> set[str]:
        """The kinds of part that have had such a field. Only their series are loaded."""
        if globs not in self._kinds:
            with self._database.reading() as store:
                layouts = layouts_in_use(self._database, store)
                kinds = {kind for kind, names in layouts if _watched_in(kind, names, globs)}
                if new := kinds.difference(*self._kinds.values()):
                    self._index(load_series(self._database, store, new))
            self._kinds[globs] = kinds
        return self._kinds[globs]

    def _index(self, every: list[Series]) -> None:
        for series in sorted(every, key=lambda series: series.last_run):
            self._by_part[identity(series.node, series.part)].append(series)
            self._places[series.node][series.part.kind, series.part.name] = series.part

    def _parts(self, node: str, measured: list[Component | None]) -> list[Component | None]:
        """With those that this run did not measure, unless they have left: a GPU that is lost has not recovered."""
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
        about = part or _NODE
        points: dict[str, list[Point]] = defaultdict(list)
        for series in self._series_of(node, about):
            if wanted := _watched_in(about.kind, series.names, globs):
                times, columns = self._database.intact("readings", _sampled, store, series) or ((), ())
                for at, name in wanted:
                    found = zip(times, columns[at], strict=True) if at < len(columns) else ()
                    points[name] += [point for point in found if type(point[1]) in _NUMBERS]
        return (Trend(part, f"{about.kind}.{name}", thinned(found)) for name, found in points.items() if found)

    def _series_of(self, node: str, part: Component) -> list[Series]:
        found = self._by_part.get(identity(node, part), [])
        if len(found) < 2:
            return found
        here = [series for series in found if (series.node, series.part.name) == (node, part.name)]
        # Two parts that gave the same id or serial in one run are told apart by their places.
        places: dict[int, set[object]] = defaultdict(set)
        for series in found:
            for run in (series.first_run, series.last_run):
                places[run].add((series.node, series.part.name))
        return here if any(len(at_once) > 1 for at_once in places.values()) else found


@cache
def _watched_in(kind: str, names: tuple[str, ...], globs: tuple[str, ...]) -> list[tuple[int, str]]:
    return [(at, name) for at, name in enumerate(names) if any(fnmatchcase(f"{kind}.{name}", glob) for glob in globs)]


def _sampled(store: sqlite3.Connection, series: Series) -> tuple[list[int], list[tuple[Any, ...]]]:
    """Times, and a column of values for each field; no more than `thinned` could keep."""
    days: set[int] = set()
    times: list[int] = []
    rows: list[Any] = []
    for _, started, readings in _readings_back(store, series):
        if len(rows) < MOST_POINTS or started // DAY not in days:
            times.append(started)
            rows.append(readings)
        days.add(started // DAY)
        if len(days) >= MOST_POINTS:
            break
    return times, list(zip_longest(*rows))


def _readings_back(store: sqlite3.Connection, series: Series) -> Iterator[list[Any]]:
    """Each run, its start and its readings, newest first. A page comes as one text, since each row has its price."""
    query = (
        "SELECT group_concat(printf('[%d,%d,%s]', seq, started + 0.5, readings)) FROM ("
        " SELECT seq, started, readings FROM runs CROSS JOIN readings ON readings.run = seq AND series = ?"
        " WHERE seq BETWEEN ? AND ? ORDER BY seq DESC LIMIT ?)"
    )
    last = series.last_run
    while text := store.execute(query, [series.number, series.first_run, last, MOST_POINTS]).fetchone()[0]:
        page = sorted(from_json(f"[{text}]"), key=itemgetter(0), reverse=True)
        yield from page
        last = page[-1][0] - 1
