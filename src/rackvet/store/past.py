"""Each part's earlier measurements, for the checks that judge trends."""

import sqlite3
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache, cached_property, lru_cache
from itertools import zip_longest
from typing import Any

from pydantic_core import from_json

from rackvet.model.parts import NODE_KIND, Component, Measure
from rackvet.model.trends import DAY, MOST_POINTS, Point, Trend, identity, thinned
from rackvet.store.database import Database, StoreError
from rackvet.store.series import Series, layouts_in_use, load_series

_NODE = Component(NODE_KIND, "")
_Fields = list[tuple[int, str]]  # positions in a series' readings, each with a name such as gpu.serial
# A page comes as one text, since each row that reaches Python has its price.
_PAGE = (
    "SELECT min(seq), '[[' || group_concat(CAST(started + 0.5 AS INTEGER)) || '],[' || group_concat(readings) || ']]'"
    " FROM (SELECT seq, started, readings FROM runs CROSS JOIN readings ON readings.run = seq AND series = ?"
    " WHERE seq BETWEEN ? AND ? ORDER BY seq DESC LIMIT ?)"
)


class Past:
    """The nodes' threads ask in turn, each for its own parts, so the fleet's past is never in memory at once."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._turn = threading.Lock()
        self._by_part: dict[object, list[Series]] = defaultdict(list)  # oldest first
        self._places: dict[str, dict[tuple[str, str], Component]] = defaultdict(dict)  # by node, the last part in each
        self._kinds: dict[tuple[str, ...], set[str]] = {}
        self._is_unreadable = False

    @cached_property
    def _connection(self) -> sqlite3.Connection:
        """One for all nodes, which saves reading the same pages for each."""
        connection = self._database.connect()
        weakref.finalize(self, connection.close).atexit = False  # a node's thread that is stuck may be using it
        return connection

    def of(self, node: str, measures: Sequence[Measure], globs: tuple[str, ...]) -> list[Trend]:
        """For the node's parts, wherever they were before."""
        with self._turn:
            try:
                if not self._is_unreadable and (kinds := self._kinds_with(globs)):
                    parts = self._parts(node, [measure.component for measure in measures])
                    with self._database.reading(self._connection) as store:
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
        points: dict[str, tuple[Point, ...]] = {}
        for series in self._series_of(node, about):
            if wanted := _watched_in(about.kind, series.names, globs):
                for field, found in self._database.intact("readings", _points_in, store, series, wanted) or ():
                    points[field] = thinned(points[field] + found) if field in points else found
        return (Trend(part, field, found) for field, found in points.items() if found)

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
def _watched_in(kind: str, names: tuple[str, ...], globs: tuple[str, ...]) -> _Fields:
    fields = enumerate(f"{kind}.{name}" for name in names)
    return [(at, field) for at, field in fields if any(fnmatchcase(field, glob) for glob in globs)]


def _points_in(store: sqlite3.Connection, series: Series, wanted: _Fields) -> list[tuple[str, tuple[Point, ...]]]:
    """Reads back, a page of runs at a time, until it has as many days as `thinned` keeps."""
    times: tuple[int, ...] = ()
    rows: list[Any] = []
    last = series.last_run
    while last >= series.first_run and _count_days(times) < MOST_POINTS:
        first, page = store.execute(_PAGE, [series.number, series.first_run, last, MOST_POINTS]).fetchone()
        if not page:
            break
        started, readings = from_json(page, cache_strings=False)
        times += tuple(started)
        rows += readings
        last = first - 1
    columns = list(zip_longest(*rows))
    return [(field, _points(times, columns[at])) for at, field in wanted if at < len(columns)]


@lru_cache(maxsize=32)  # a node's parts were measured in the same runs
def _count_days(times: tuple[int, ...]) -> int:
    return len({time // DAY for time in times})


@lru_cache(maxsize=32)  # nearly every counter has been 0 in the same runs
def _points(times: tuple[int, ...], values: tuple[Any, ...]) -> tuple[Point, ...]:
    found = zip(times, values, strict=True)
    return thinned((time, float(value)) for time, value in found if isinstance(value, int | float))
