"""Reading measurements back. A series is one part with one list of fields."""

import heapq
import json
import sqlite3
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from rackvet.model.parts import NODE_KIND, Component, Measure, Reading
from rackvet.store.database import Database

FIXED = ("id", "serial", "address")  # the series holds these itself
_AMONG = "series IN (SELECT value FROM json_each(?))"


@dataclass(eq=False, slots=True)
class Series:
    number: int
    first_run: int
    last_run: int
    node: str  # empty for a part of no node, such as a switch
    part: Component
    names: tuple[str, ...]  # of its fields, without the kind

    def values(self, readings: str) -> dict[str, Reading]:
        """Raises ValueError or TypeError for a damaged row."""
        values = dict(zip(self.names, json.loads(readings), strict=False))
        return values | {name: getattr(self.part, name) for name in self.names[len(values) :] if name in FIXED}


def load_series(database: Database, store: sqlite3.Connection, kinds: Collection[str] | None = None) -> list[Series]:
    rows = store.execute("SELECT id, fields FROM layouts")
    layouts = {number: database.intact("layouts", _names, fields) for number, fields in rows}
    rows = store.execute(
        "SELECT number, first_run, last_run, node, layout, kind, name, id, serial, address FROM series"
        " WHERE :kinds ISNULL OR kind IN (SELECT value FROM json_each(:kinds))",
        {"kinds": None if kinds is None else json.dumps(list(kinds))},
    )
    return [
        Series(number, first, last, node or "", Component(kind, name or "", *known_by), names)
        for number, first, last, node, layout, kind, name, *known_by in rows
        if (names := layouts.get(layout)) is not None
    ]


def layouts_in_use(database: Database, store: sqlite3.Connection) -> list[tuple[str, tuple[str, ...]]]:
    """Each a kind of part and a list of fields that it has had."""
    rows = store.execute("SELECT DISTINCT kind, fields FROM series JOIN layouts ON layouts.id = layout")
    return [(kind, names) for kind, fields in rows if (names := database.intact("layouts", _names, fields))]


def _names(fields: str) -> tuple[str, ...]:
    return tuple(map(str, json.loads(fields)))


def newest_readings(
    store: sqlite3.Connection, every: Iterable[Series], last_run: int
) -> Iterator[tuple[int, Series, str]]:
    """For each series, the last run up to this one that measured it, and its readings; oldest first."""
    found = []
    for series in every:
        if newest := next(readings_back(store, series, last_run), None):
            found.append((newest[0], series, newest[2]))
    return iter(sorted(found, key=lambda row: (row[0], row[1].number)))


def readings_back(store: sqlite3.Connection, series: Series, last_run: int) -> Iterator[tuple[int, float, str]]:
    """Each run, its start and its readings, from this run back. Only those that are taken are read."""
    return store.execute(
        "SELECT seq, started, readings FROM runs CROSS JOIN readings ON readings.run = seq AND series = ?"
        " WHERE seq BETWEEN ? AND ? ORDER BY seq DESC",
        [series.number, series.first_run, min(series.last_run, last_run)],
    )


def changed_readings(
    store: sqlite3.Connection, every: Sequence[Series], fields: Collection[str], after: int, last_run: int
) -> Iterator[tuple[int, Series, str]]:
    """As `newest_readings`, for each run in which one of these fields, or the part in a place, was not as before."""
    alike: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for series in every:
        wanted = (at for at, name in enumerate(series.names) if f"{series.part.kind}.{name}".lower() in fields)
        alike[tuple(wanted)].append(series.number)

    by_number = {series.number: series for series in every}
    places: dict[object, list[Any]] = defaultdict(lambda: [None, None])
    last_in_place = {s.number: places[s.node, s.part.kind, s.part.name] for s in every}
    columns = heapq.merge(*(_columns(store, *group, after, last_run) for group in alike.items()))
    before = None
    for run, found in groupby(columns, key=lambda row: row[0]):
        if (now := [row[1:] for row in found]) == before:
            continue
        before, changed = now, []
        for numbers, values in now:
            for number, value in zip(json.loads(numbers), json.loads(values), strict=True):
                last = last_in_place[number]
                if last[1] != value or last[0] != number:
                    last[:] = number, value
                    changed.append(number)
        query = f"SELECT series, readings FROM readings WHERE run = ? AND {_AMONG} ORDER BY series"
        for number, readings in store.execute(query, [run, json.dumps(changed)]):
            yield run, by_number[number], readings


def _columns(
    store: sqlite3.Connection, positions: Sequence[int], numbers: Sequence[int], after: int, last_run: int
) -> Iterator[tuple[int, str, str]]:
    """Each run, with its series and their values as two JSON arrays. A row for each value takes twice as long."""
    paths = ", ".join(f"'$[{at}]'" for at in positions)
    values = f"json_extract(readings, {paths})" if positions else "0"
    return store.execute(
        f"SELECT seq, json_group_array(series), json_group_array({values})"
        " FROM runs CROSS JOIN readings ON readings.run = seq"
        f" WHERE seq > ? AND seq <= ? AND {_AMONG} GROUP BY seq ORDER BY seq",
        [after, last_run, json.dumps(numbers)],
    )


def measurements_of(database: Database, run: int) -> tuple[Measure, ...]:
    with database.reading() as store:
        every = {series.number: series for series in load_series(database, store)}
        rows = store.execute("SELECT series, readings FROM readings WHERE run = ?", [run]).fetchall()
    return tuple(
        Measure(None if series.part.kind == NODE_KIND else series.part, values, series.node or None)
        for number, readings in rows
        if (series := every.get(number)) and (values := database.intact("readings", series.values, readings))
    )
