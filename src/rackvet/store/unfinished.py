"""Runs with intrusive probes, kept as their evidence arrives so that another process can finish them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rackvet.model.errors import ConfigError
from rackvet.model.recording import NodeRecord
from rackvet.store.codec import pack, unpack
from rackvet.store.database import Database


@dataclass(frozen=True)
class Unfinished:
    id: str
    started: float
    fingerprint: str  # of the plan's nodes and commands
    request: Mapping[str, Any]  # what it takes to make that plan again


def begin(database: Database, run: Unfinished) -> None:
    with database.writing() as store:
        store.execute("INSERT OR IGNORE INTO unfinished VALUES (?, ?, ?)", [run.id, run.started, pack(run)])


def save_checkpoint(database: Database, run_id: str, records: Mapping[str, NodeRecord]) -> None:
    rows = [(run_id, node, pack(record)) for node, record in records.items()]
    with database.writing() as store:
        store.executemany("REPLACE INTO checkpoints VALUES (?, ?, ?)", rows)


def load_checkpoints(database: Database, run_id: str) -> dict[str, NodeRecord]:
    with database.reading() as store:
        rows = store.execute("SELECT node, record FROM checkpoints WHERE run = ?", [run_id])
        return {node: kept for node, row in rows if (kept := database.intact("checkpoints", unpack, NodeRecord, row))}


def find_unfinished(database: Database, name: str) -> Unfinished:
    """`name` is a run's id, or `last` for the newest that is unfinished."""
    with database.reading() as store:
        rows = store.execute("SELECT run FROM unfinished ORDER BY rowid DESC")
        found = [database.intact("unfinished", unpack, Unfinished, row) for (row,) in rows]
    runs: list[Unfinished] = [run for run in found if run]
    for run in runs:
        if name.strip().lower() in ("last", run.id):
            return run
    hint = f"these are: {', '.join(run.id for run in runs[:8])}" if runs else "none is"
    raise ConfigError(f"{name!r} is not an unfinished run in the history {database.path}; {hint}")
