"""Answering a question from stored measurements."""

import fnmatch
import sqlite3
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from itertools import groupby

from rackvet.model.conditions import Condition
from rackvet.model.errors import ConfigError
from rackvet.model.nodeset import fold, natural_key
from rackvet.model.parts import NODE_KIND, Component, Reading
from rackvet.store.database import Database
from rackvet.store.runs import Moment
from rackvet.store.series import Series, changed_readings, load_series, newest_readings

STALE_SECONDS = 36 * 3600  # a nightly run was missed


@dataclass(frozen=True)
class Question:
    fields: Sequence[str]
    conditions: Sequence[Condition]
    nodes: Collection[str] | None
    at: Moment
    since: Moment | None = None

    @property
    def every_field(self) -> list[str]:
        return list(dict.fromkeys([*self.fields, *(condition.field for condition in self.conditions)]))


@dataclass(frozen=True)
class Row:
    node: str
    kind: str
    part: str
    values: tuple[Reading | None, ...]
    when: float  # of its newest value; with `since`, when these values were first seen
    stale: dict[str, float]  # the age in seconds, by field


@dataclass(frozen=True)
class Answer:
    question: Question
    rows: list[Row]
    part_counts: Counter[tuple[str, str]]  # by node and kind, with those that the conditions left out
    unmeasured: dict[str, str]  # by field, the nodes that have no value of it


@dataclass(frozen=True)
class Field:
    name: str
    parts: int
    example: Reading


@dataclass(eq=False)
class _Part:
    node: str
    about: Component
    run: int = 0
    values: dict[str, tuple[Reading, int]] = field(default_factory=dict)  # by field, with the run that measured it


class _Fleet:
    """The parts that each node holds, as readings arrive in the order of their runs."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.parts: dict[str, list[_Part]] = defaultdict(list)
        self._by_id: dict[tuple[str, str], _Part] = {}

    def take(self, run: int, series: Series, readings: str) -> None:
        """A part brings its values along when it moves, and inherits none from the one that it replaces."""
        about, held = series.part, self.parts[series.node]
        there = next((part for part in held if _same_place(part.about, about)), None)
        part = self._by_id.get((about.kind, about.id or ""))
        if there and not _is_other(there.about, about) and (not part or there.about.id):
            part = there
        elif not part or part.run == run:  # an id that two parts give at once tells nothing
            part = _Part(series.node, about)
        if part is not there:
            if there:
                held.remove(there)
            if part in self.parts[part.node]:
                self.parts[part.node].remove(part)
            held.append(part)
        part.node, part.run = series.node, run
        if about.id or about.serial or not (part.about.id or part.about.serial):
            part.about = about
        if about.id:
            self._by_id[about.kind, about.id] = part
        for name, value in (self._database.intact("readings", series.values, readings) or {}).items():
            part.values[f"{about.kind}.{name}".lower()] = value, run

    def every_part(self) -> Iterator[_Part]:
        return (part for held in self.parts.values() for part in held)


def _same_place(one: Component, other: Component) -> bool:
    """A lost GPU keeps its place, though the next one takes over its number."""
    return (one.kind, one.name) == (other.kind, other.name) and not _differ(one.address, other.address)


def _is_other(one: Component, other: Component) -> bool:
    return _differ(one.id, other.id) or _differ(one.serial, other.serial)


def _differ(one: str | None, other: str | None) -> bool:
    return bool(one and other and one.lower() != other.lower())


def _kind(name: str) -> str:
    return name.partition(".")[0]


def _fleet_at(database: Database, store: sqlite3.Connection, every: Sequence[Series], run: int) -> _Fleet:
    fleet = _Fleet(database)
    for reading in newest_readings(store, every, run):
        fleet.take(*reading)
    return fleet


def list_fields(database: Database, nodes: Collection[str] | None, at: Moment) -> list[Field]:
    with database.reading() as store:
        fleet = _fleet_at(database, store, load_series(database, store), at.run)
    values: dict[str, Counter[Reading]] = defaultdict(Counter)
    for part in fleet.every_part():
        if nodes is None or part.node in nodes:
            for name, (value, _) in part.values.items():
                values[name][value] += 1
    return [Field(name, found.total(), found.most_common(1)[0][0]) for name, found in sorted(values.items())]


def answer(database: Database, question: Question) -> Answer:
    with database.reading() as store:
        every = load_series(database, store)
        question = _with_known_fields(question, every)
        kinds = set(map(_kind, question.every_field))
        every = [series for series in every if series.part.kind.lower() in kinds]
        runs = _Runs(store, question.at)
        nodes = runs.nodes() if question.nodes is None else set(question.nodes)
        if question.since:
            fleet = _fleet_at(database, store, every, question.since.run)
            asked = [series for series in every if question.nodes is None or series.node in question.nodes]
            changes = changed_readings(store, asked, question.every_field, question.since.run, question.at.run)
            rows = list(_changes(fleet, changes, question, runs))
        else:
            fleet = _fleet_at(database, store, every, question.at.run)
            rows = [row for node in fleet.parts for row in _rows(fleet, node, question, runs)]
    has = {node: {name for part in held for name in part.values} for node, held in fleet.parts.items()}
    lacking = {name: [node for node in nodes if name not in has.get(node, ())] for name in question.every_field}
    order = {name: natural_key(name) for name in {name for row in rows for name in (row.node, row.part)}}
    return Answer(
        question,
        sorted(rows, key=lambda row: (order[row.node], row.kind, order[row.part])),
        Counter((part.node, part.about.kind) for part in fleet.every_part()),
        {name: fold(found) for name, found in lacking.items() if found},
    )


def _with_known_fields(question: Question, every: Sequence[Series]) -> Question:
    """A glob stands for the fields that it matches."""
    layouts = {(series.part.kind, series.names) for series in every}
    known = sorted({f"{kind}.{name}".lower() for kind, names in layouts for name in names})
    if not known:
        raise ConfigError("the history has no measurements yet; `rackvet run audit` takes them")
    matched = (found for name in question.fields for found in fnmatch.filter(known, name[:100]) or [name])
    question = replace(question, fields=list(dict.fromkeys(matched)))
    for name in question.every_field:
        if name == NODE_KIND:
            raise ConfigError("`node` is no field: every row has its node, and -w picks nodes")
        if name not in known:
            word = name[:100].rpartition(".")[2]
            holding = sorted((k for k in known if word and word in k), key=lambda k: _kind(k) != _kind(name))
            nearest = list(dict.fromkeys([*holding, *get_close_matches(name[:100], known, cutoff=0.7)]))[:4]
            hint = f"; did you mean {' or '.join(nearest)}?" if nearest else "."
            raise ConfigError(f"no stored run has a field {name[:100]!r}{hint} `rackvet query` lists them all")
    return question


class _Runs:
    def __init__(self, store: sqlite3.Connection, at: Moment) -> None:
        self._store, self._at = store, at
        self._now = min(at.time, time.time())
        rows = store.execute("SELECT seq, runbook, CAST(started AS REAL) FROM runs").fetchall()
        self._runbooks = {run: runbook for run, runbook, _ in rows}
        self.started: dict[int, float] = {run: started for run, _, started in rows}
        self._last_looks = {
            (runbook, node): run
            for runbook, node, run in store.execute(
                "SELECT runbook, node, max(seq) FROM runs CROSS JOIN statuses ON statuses.run = seq"
                " WHERE seq <= ? AND started >= ? GROUP BY runbook, node",
                [at.run, self._now - STALE_SECONDS],
            )
        }

    def nodes(self) -> set[str]:
        rows = self._store.execute("SELECT DISTINCT node FROM statuses WHERE run <= ?", [self._at.run])
        return {node for (node,) in rows}

    def age_if_stale(self, node: str, run: int) -> float | None:
        """A value is stale when it is old, or when its runbook has been to the node since and did not get it."""
        age = max(self._now - self.started[run], 0)
        return age if age > STALE_SECONDS or self._last_looks.get((self._runbooks[run], node), 0) > run else None


def _rows(fleet: _Fleet, node: str, question: Question, runs: _Runs) -> Iterator[Row]:
    """A row for each part of a kind that was asked for, with the node's own fields beside the part's."""
    if question.nodes is not None and node not in question.nodes:
        return
    shown = set(map(_kind, question.fields)) - {NODE_KIND} or {NODE_KIND}
    conditions = defaultdict(list)
    for condition in question.conditions:
        conditions[_kind(condition.field)].append(condition)
    meeting = defaultdict(list)
    for part in fleet.parts[node]:
        kind = part.about.kind.lower()
        if all(c.holds(part.values.get(c.field, (None,))[0]) for c in conditions.get(kind, ())):
            meeting[kind].append(part)
    if not all(meeting[kind] for kind in conditions):
        return
    own = meeting[NODE_KIND][0].values if meeting[NODE_KIND] else {}
    for part in (part for kind in shown for part in meeting[kind]):
        known = {name: found for name in question.every_field if (found := part.values.get(name) or own.get(name))}
        if known:
            values = tuple(known[name][0] if name in known else None for name in question.fields)
            ages = {} if question.since else {name: runs.age_if_stale(node, run) for name, (_, run) in known.items()}
            stale = {name: age for name, age in ages.items() if age is not None}
            when = max(runs.started[run] for _, run in known.values())
            yield Row(node, part.about.kind, part.about.name, values, when, stale)


def _changes(
    fleet: _Fleet, readings: Iterable[tuple[int, Series, str]], question: Question, runs: _Runs
) -> Iterator[Row]:
    """Each part's first row in the period, and one more whenever its values change."""
    before: dict[str, set[object]] = {}
    for _, found in groupby(readings, key=lambda reading: reading[0]):
        nodes = set()
        for reading in found:
            fleet.take(*reading)
            nodes.add(reading[1].node)
        for node in nodes:
            rows = {(row.kind, row.part, row.values): row for row in _rows(fleet, node, question, runs)}
            yield from (row for key, row in rows.items() if key not in before.get(node, ()))
            before[node] = set(rows)
