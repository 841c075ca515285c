"""Measurements, kept so that SQL can ask about them: see the views in schema.py."""

import math
import sqlite3
from collections.abc import Iterable
from dataclasses import replace
from functools import cache

from rackvet.model.parts import NODE_KIND, Component, Measure
from rackvet.model.result import Result
from rackvet.model.run import Run
from rackvet.store.codec import plain_json, to_json
from rackvet.store.database import Database

_NODE = Component(NODE_KIND, "")
_SERIES = "layout, node, kind, name, id, serial, address"
_PLACES = "?, ?, coalesce(?, ''), ?, ?, ?, ?"


def write_measurements(store: sqlite3.Connection, seq: int, measures: Iterable[Measure]) -> None:
    layouts = dict(store.execute("SELECT fields, id FROM layouts"))
    known = {row[1:]: row[0] for row in store.execute(f"SELECT number, {_SERIES} FROM series")}
    readings = {}
    for measure in measures:
        part = measure.component or _NODE
        fixed = [name for name in ("id", "serial", "address") if getattr(part, name) and name not in measure.values]
        fields = _as_layout(*measure.values, *fixed)
        if fields not in layouts:
            layouts[fields] = store.execute("INSERT INTO layouts (fields) VALUES (?)", [fields]).lastrowid
        key = layouts[fields], *map(_text, (measure.node, part.kind, part.name, part.id, part.serial, part.address))
        if key not in known:
            query = f"INSERT INTO series (first_run, last_run, {_SERIES}) VALUES (?, ?, {_PLACES})"
            known[key] = store.execute(query, [seq, seq, *key]).lastrowid
        readings[known[key]] = plain_json(list(measure.values.values())).decode()
    store.executemany("REPLACE INTO readings VALUES (?, ?, ?)", [(seq, *row) for row in sorted(readings.items())])
    store.execute(
        "UPDATE series SET first_run = min(first_run, :run), last_run = max(last_run, :run)"
        " WHERE number IN (SELECT series FROM readings WHERE run = :run)",
        {"run": seq},
    )
    store.execute("DELETE FROM unmeasured WHERE run = ?", [seq])


@cache
def _as_layout(*names: str) -> str:
    return to_json(names).decode()


def unmeasured_runs(database: Database, after: int = 0, last: float = math.inf) -> list[tuple[int, str]]:
    """The numbers and ids of those in this range, and of those that hold a node's latest values at its start.

    A sick node may have given no values, so its last run in good health counts too. The newest come first.
    """
    with database.reading() as store:
        if not store.execute("SELECT 1 FROM unmeasured").fetchone():
            return []
        return store.execute(
            "SELECT seq, id FROM unmeasured JOIN runs ON seq = unmeasured.run WHERE seq > :after AND seq <= :last"
            " OR seq IN (SELECT max(seq) FROM runs JOIN statuses ON statuses.run = seq WHERE seq <= :after"
            " GROUP BY runbook, node, status IN ('pass', 'warn')) ORDER BY seq DESC",
            {"after": after, "last": last},
        ).fetchall()


def _text(value: object) -> str | None:
    return str(value).encode(errors="replace").decode() if value else None


def with_serials(database: Database, run: Run) -> Run:
    """A part that is lost no longer gives its serial, so it is taken from the last run that saw a part there."""
    nodes = {result.node for result in run.results if _lacks_serial(result)}
    if not nodes:
        return run
    seen: dict[str | None, list[Component]] = {node: [] for node in nodes}
    query = "SELECT node, kind, name, id, serial, address FROM series WHERE coalesce(id, serial) NOTNULL"
    with database.reading() as store:
        for node, *part in store.execute(f"{query} ORDER BY last_run DESC"):
            if node in nodes:
                kind, name, *known_by = map(_text, part)
                seen[node].append(Component(kind or "", name or "", *known_by))  # type: ignore[arg-type]
    return replace(run, results=tuple(_named(r, seen[r.node]) if _lacks_serial(r) else r for r in run.results))


def _lacks_serial(result: Result) -> bool:
    return bool(result.status.is_problem and result.component and not result.component.serial)


def _named(result: Result, seen: Iterable[Component]) -> Result:
    part = result.component
    assert part
    then = next((then for then in seen if then.kind == part.kind and _is_same(part, then, result.part)), None)
    if not then:
        return result
    part = replace(part, id=part.id or then.id, serial=then.serial, address=part.address or then.address)
    return replace(result, component=part, part=result.part or then.id or then.serial)


def _is_same(part: Component, then: Component, known_as: str | None) -> bool:
    """A name comes last, because the others' numbers shift when one part is lost."""
    if identity := part.id or known_as:
        return identity in (then.id, then.serial)
    if part.address and then.address:
        return part.address.lower() == then.address.lower()
    return part.name == then.name
