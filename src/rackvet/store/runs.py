"""Saving runs, and finding them again."""

import math
import re
import sqlite3
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from rackvet.model.changes import track_changes
from rackvet.model.errors import ConfigError
from rackvet.model.moments import past_moment
from rackvet.model.nodeset import fold
from rackvet.model.recording import NodeRecord, RecordedPlan, Recording, RunSummary
from rackvet.model.result import Change
from rackvet.model.run import Run
from rackvet.model.sighting import sighting_of
from rackvet.store.codec import from_json, pack, to_json, unpack, unpack_record
from rackvet.store.database import Database, StoreError
from rackvet.store.measurements import write_measurements
from rackvet.store.memories import Remembered, write_memories
from rackvet.store.problems import open_problems
from rackvet.store.retention import prune
from rackvet.store.series import measurements_of
from rackvet.store.sightings import write_sighting

LAST = re.compile(r"last(?:~(?P<back_first>\d{1,9}))?(?::(?P<runbook>[^~/]+)(?:~(?P<back>\d{1,9}))?)?", re.IGNORECASE)
_OF_RUNBOOK = "(:runbook IS NULL OR runbook = :runbook COLLATE NOCASE)"
_TREND_RUNS = 30


@dataclass(frozen=True)
class Moment:
    run: int  # the number of the last run by then, or 0
    time: float


def save_run(
    database: Database,
    run: Run,
    plan: RecordedPlan,
    records: Mapping[str, bytes],
    memories: Mapping[str, Remembered],
    retention: float | None,
) -> Run:
    """One transaction, so a run is stored whole or not at all. Returns it with what has changed."""
    started = run.started.timestamp()
    with database.writing() as store:
        if store.execute("SELECT 1 FROM runs WHERE id = ?", [run.id]).fetchone():
            return run  # it was kept aside, and another process was quicker
        run, still_open = track_changes(run, open_problems(database, store, run.runbook))
        oldest = prune(store, started, retention)  # first, so that a full disk has room again
        store.execute("DELETE FROM unfinished WHERE id = ?", [run.id])
        seq = store.execute(
            "INSERT INTO runs (id, runbook, started, summary, plan, run) VALUES (?, ?, ?, ?, ?, ?)",
            [run.id, run.runbook, started, to_json(summarise(run)), pack(plan), pack(replace(run, measurements=()))],
        ).lastrowid
        assert seq
        store.executemany("REPLACE INTO evidence VALUES (?, ?, ?)", [(seq, *row) for row in records.items()])
        store.executemany(
            "REPLACE INTO statuses VALUES (?, ?, ?)", [(seq, n, s.value) for n, s in run.statuses.items()]
        )
        changed = [r for finding in run.findings for r in finding.results if r.change is not Change.ONGOING]
        store.executemany(
            "INSERT INTO changes VALUES (?, ?, ?)",
            [(seq, r.node, to_json(replace(r, explains=(), advice=""))) for r in (*changed, *run.cleared)],
        )
        write_measurements(store, seq, run.measurements)
        write_sighting(store, seq, sighting_of(run, plan.profiles))
        write_memories(database, store, run.runbook, started, memories)
        recent = [problem for problem in still_open if problem.last_seen.timestamp() >= oldest]
        store.execute("REPLACE INTO open_problems VALUES (?, ?)", [run.runbook, pack(recent)])
    return run


def summarise(run: Run) -> RunSummary:
    counts = Counter(status.value for status in run.statuses.values())
    nodes = fold(run.profiles)
    return RunSummary(run.id, run.runbook, run.started, run.duration, run.verdict, nodes, counts, run.interrupted)


def list_runs(database: Database, limit: int, runbook: str | None = None) -> list[RunSummary]:
    """Newest first, so that the Nth is `last~N`."""
    with database.reading() as store:
        query = f"SELECT summary FROM runs WHERE {_OF_RUNBOOK} ORDER BY seq DESC LIMIT :limit"
        return _summaries(database, store.execute(query, {"runbook": runbook, "limit": limit}))


def trend_up_to(database: Database, run: Run) -> list[RunSummary]:
    with database.reading() as store:
        rows = store.execute(
            "SELECT summary FROM runs WHERE runbook = ? AND seq <= (SELECT seq FROM runs WHERE id = ?)"
            " ORDER BY seq DESC LIMIT ?",
            [run.runbook, run.id, _TREND_RUNS],
        )
        return _summaries(database, rows)[::-1]


def _summaries(database: Database, rows: Iterable[tuple[bytes]]) -> list[RunSummary]:
    return [summary for (row,) in rows if (summary := database.intact("runs", from_json, RunSummary, row))]


def _find_run(database: Database, store: sqlite3.Connection, name: str) -> tuple[int, float]:
    """Its number and its start."""
    runbook = None
    if relative := LAST.fullmatch(name):
        runbook, back = relative["runbook"], int(relative["back"] or relative["back_first"] or 0)
        query = f"SELECT seq, started FROM runs WHERE {_OF_RUNBOOK} ORDER BY seq DESC LIMIT 1 OFFSET :back"
        found = store.execute(query, {"runbook": runbook, "back": back}).fetchone()
    else:
        found = store.execute("SELECT seq, started FROM runs WHERE id = ?", [name.lower()]).fetchone()
    if found:
        return found[0], found[1]
    counts = dict(store.execute("SELECT lower(runbook), count(*) FROM runs GROUP BY 1"))
    hint = f"`rackvet history` lists the {sum(counts.values())} that it has" if counts else "it has no run yet"
    if runbook and counts:
        hint = f"it has {', '.join(f'{count} of {known}' for known, count in counts.items())}"
    raise ConfigError(f"there is no run {name!r} in the history {database.path}; {hint}")


def find_moment(database: Database, at: str | None) -> Moment:
    """`at` is a run, a date, whose whole day counts, or a length of time ago. None is now."""
    if at is None:
        return just_before(database, math.inf)
    if LAST.fullmatch(at) or re.match(r"\d{8}-", at):
        with database.reading() as store:
            return Moment(*_find_run(database, store, at))
    try:
        moment = just_before(database, past_moment(at, end_of_day=True))
    except ValueError as error:
        raise ConfigError(f"--at: {error}; a run's id, last and last:RUNBOOK will do too") from None
    if not moment.run:
        raise ConfigError(f"--at {at}: the history has no run that old; `rackvet history` lists those that it has")
    return moment


def just_before(database: Database, time: float) -> Moment:
    with database.reading() as store:
        return Moment(store.execute("SELECT max(seq) FROM runs WHERE started < ?", [time]).fetchone()[0] or 0, time)


def load_run(database: Database, name: str) -> Recording:
    """`name` is a run's id, `last`, `last~N`, `last:RUNBOOK` or `last:RUNBOOK~N`."""
    with database.reading() as store:
        seq, _ = _find_run(database, store, name)
        packed_plan, packed_run = store.execute("SELECT plan, run FROM runs WHERE seq = ?", [seq]).fetchone()
    run = database.intact("runs", unpack, Run, packed_run)
    plan = database.intact("runs", unpack, RecordedPlan, packed_plan)
    if not (run and plan):
        raise StoreError(f"the run {name!r} is damaged; `rackvet history` lists the others")
    commands = plan.commands

    def record(node: str) -> NodeRecord:
        with database.reading() as store:
            row = store.execute("SELECT record FROM evidence WHERE run = ? AND node = ?", [seq, node]).fetchone()
        return (row and database.intact("evidence", unpack_record, row[0], commands)) or NodeRecord()

    return Recording(run, plan, record, trend_up_to(database, run), lambda: measurements_of(database, seq))


def known_checks(database: Database) -> set[str]:
    """The ids in any stored run. Most runs have the same plan as many others."""
    with database.reading() as store:
        rows = store.execute("SELECT DISTINCT plan FROM runs")
        plans = (database.intact("runs", unpack, RecordedPlan, plan) for (plan,) in rows)
        return {check for plan in plans if plan for check in plan.checks}
