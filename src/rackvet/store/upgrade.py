"""What a store of format 1 needs beyond the new tables."""

import math
import sqlite3
from collections import defaultdict
from typing import Any

from rackvet.model.changes import for_parts
from rackvet.model.recording import RecordedPlan
from rackvet.model.result import Silence
from rackvet.store import retention
from rackvet.store.codec import from_json, pack, to_json, unpack
from rackvet.store.database import Database
from rackvet.store.memories import SHARED, joined
from rackvet.store.problems import all_open_problems


def from_format_1(database: Database, store: sqlite3.Connection) -> None:
    _share_memories(database, store)
    _tie_silences_to_parts(database, store)
    (span,) = store.execute("SELECT max(started) - min(started) FROM runs").fetchone()
    if (span or 0) > retention.DEFAULT:  # the site keeps more, and only a run with its settings can say how much
        retention.set_retention(store, math.inf)


def _share_memories(database: Database, store: sqlite3.Connection) -> None:
    """Each runbook keeps its own. The shared one is the newest, with the events that any of them had."""
    rows = store.execute("SELECT runbook, node, memories FROM memories ORDER BY written").fetchall()
    names = {runbook: _check_names(database, store, runbook) for runbook in {row[0] for row in rows}}
    shared: dict[str, dict[str, Any]] = defaultdict(dict)
    for runbook, node, row in rows:
        own = database.intact("memories", from_json, dict[str, Any], row) or {}
        store.execute("UPDATE memories SET memories = ? WHERE runbook = ? AND node = ?", [pack(own), runbook, node])
        for check, memory in reversed(own.items()):  # so the first entry of a check wins
            name = names[runbook].get(check, check)
            shared[node][name] = joined(shared[node].get(name), memory)
    store.executemany("REPLACE INTO memories VALUES (?, ?, 0, ?)", [(SHARED, n, pack(m)) for n, m in shared.items()])


def _check_names(database: Database, store: sqlite3.Connection, runbook: str) -> dict[str, str]:
    """By id, where the runbook gave a check another."""
    row = store.execute("SELECT plan FROM runs WHERE runbook = ? ORDER BY seq DESC LIMIT 1", [runbook]).fetchone()
    plan = row and database.intact("runs", unpack, RecordedPlan, row[0])
    entries = (
        [entry for entry in plan.runbook.get("checks", []) if entry.get("id") and entry.get("use")] if plan else []
    )
    return {str(entry["id"]).strip().lower(): str(entry["use"]).strip().lower() for entry in entries}


def _tie_silences_to_parts(database: Database, store: sqlite3.Connection) -> None:
    problems = all_open_problems(database, store)
    for number, row in store.execute("SELECT id, silence FROM silences").fetchall():
        if silence := database.intact("silences", from_json, Silence, row):
            tied = to_json(for_parts(silence, problems))
            store.execute("UPDATE silences SET silence = ? WHERE id = ?", [tied, number])
