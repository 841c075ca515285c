"""Keeping the journal. It outlives the runs that it names, since it proves whose a drain is."""

import heapq
import sqlite3
from collections.abc import Callable, Collection, Sequence

from rackvet.model.changes import OpenProblem
from rackvet.model.journal import Entry
from rackvet.model.run import Run
from rackvet.store.codec import from_json, to_json
from rackvet.store.database import Database
from rackvet.store.problems import all_open_problems


def write_entry(database: Database, entry: Entry, number: int | None = None) -> int:
    """Adds an entry, or replaces the one of that number. Returns its number."""
    with database.writing() as store:
        row = [number, entry.node, to_json(entry)]
        return store.execute("REPLACE INTO journal VALUES (?, ?, ?)", row).lastrowid or 0


def load_journal(database: Database, nodes: Collection[str] | None = None) -> list[Entry]:
    """Oldest first. A drain whose row is damaged is then taken for someone else's, and left alone."""
    with database.reading() as store:
        return _entries(database, store, nodes)


def add_missing(database: Database, missing: Callable[[Sequence[Entry]], Sequence[Entry]]) -> None:
    """Adds what `missing` says that the journal lacks, once, however many processes do so at a time."""
    if missing(load_journal(database)):
        with database.writing() as store:
            rows = [(entry.node, to_json(entry)) for entry in missing(_entries(database, store, None))]
            store.executemany("INSERT INTO journal VALUES (NULL, ?, ?)", rows)


def _entries(database: Database, store: sqlite3.Connection, nodes: Collection[str] | None) -> list[Entry]:
    """In the order of writing, whatever the clock did. A hook's come in late, so they are placed by their time."""
    rows = store.execute("SELECT node, entry FROM journal ORDER BY id")
    wanted = (entry for node, entry in rows if nodes is None or node in nodes)
    entries = [entry for row in wanted if (entry := database.intact("journal", from_json, Entry, row))]
    hooks = sorted((entry for entry in entries if entry.by_hook), key=lambda entry: entry.started)
    return list(heapq.merge(hooks, (entry for entry in entries if not entry.by_hook), key=lambda entry: entry.started))


def later_runs(database: Database, run: Run, nodes: Collection[str]) -> list[str]:
    """The ids of the runs that were stored after this one and have any of these nodes, oldest first."""
    with database.reading() as store:
        rows = store.execute(
            "SELECT id, node FROM runs JOIN statuses ON statuses.run = seq"
            " WHERE seq > (SELECT seq FROM runs WHERE id = ?) ORDER BY seq",
            [run.id],
        )
        return list(dict.fromkeys(run_id for run_id, node in rows if node in nodes))


def every_open_problem(database: Database) -> list[OpenProblem]:
    with database.reading() as store:
        return all_open_problems(database, store)
