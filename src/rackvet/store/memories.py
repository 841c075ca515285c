"""What checks remember. A node has one row that all runbooks share, and one for each runbook's own last run."""

import sqlite3
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from rackvet.store.codec import pack_plain, to_json, unpack
from rackvet.store.database import Database

SHARED = ""  # in place of a runbook's name


@dataclass(frozen=True)
class Remembered:
    """What one run leaves for the next on one node."""

    own: Mapping[str, Any] = field(default_factory=dict)  # by check id
    shared: Mapping[str, Any] = field(default_factory=dict)  # by the check's name
    read: Mapping[str, Any] = field(default_factory=dict)  # what was shared when the run began


class _Packed(Mapping[str, dict[str, Any]]):
    """A node's are unpacked each time that they are asked for, since a whole fleet's would fill the memory."""

    def __init__(self, database: Database, rows: Mapping[str, bytes]) -> None:
        self._database = database
        self._rows = rows

    def __getitem__(self, node: str) -> dict[str, Any]:
        return _decoded(self._database, self._rows[node])

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)


def load_memories(database: Database, runbook: str = SHARED) -> Mapping[str, dict[str, Any]]:
    """By node."""
    with database.reading() as store:
        rows = store.execute("SELECT node, memories FROM memories WHERE runbook = ?", [runbook])
        return _Packed(database, dict(rows))


def write_memories(
    database: Database, store: sqlite3.Connection, runbook: str, started: float, memories: Mapping[str, Remembered]
) -> None:
    """Check by check, and over what is there now: another run may have written since this one began."""
    query = "SELECT memories, CAST(written AS REAL) FROM memories WHERE runbook = ? AND node = ?"
    for node, found in memories.items():
        for name in (SHARED, runbook):
            row, written = store.execute(query, [name, node]).fetchone() or (None, 0)
            there = {} if row is None else _decoded(database, row)
            kept = with_shared(there, found, written > started) if name == SHARED else {**there, **found.own}
            if kept or row is not None:
                store.execute("REPLACE INTO memories VALUES (?, ?, ?, ?)", [name, node, started, pack_plain(kept)])


def with_shared(there: Mapping[str, Any], found: Remembered, is_overtaken: bool = False) -> dict[str, Any]:
    kept = dict(there)
    for check, ours in found.shared.items():
        theirs, read = there.get(check), found.read.get(check)
        if theirs in (None, read):
            kept[check] = ours
        elif ours != read:
            kept[check] = joined(ours, theirs) if is_overtaken else joined(theirs, ours)
    return kept


def joined(older: Any, newer: Any) -> Any:
    """Two memories that did not know of each other: the newer, with the rows of events that only the older has.

    That takes two mappings whose plain values, such as a boot id, agree.
    """
    if not (isinstance(older, dict) and isinstance(newer, dict)):
        return newer
    if any(older.get(key) != value for key, value in newer.items() if not isinstance(value, list | dict)):
        return newer
    both = (key for key in newer if _is_table(newer[key]) and _is_table(older.get(key)))
    return newer | {key: list({_row_name(row): row for row in older[key] + newer[key]}.values()) for key in both}


def _is_table(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(row, list | dict) for row in value)


def _row_name(row: Any) -> bytes:
    """The texts that it begins with; what follows them is a count or a time."""
    name = list(takewhile(lambda cell: isinstance(cell, str), row)) if isinstance(row, list) else None
    return to_json(name or row)


def _decoded(database: Database, row: bytes) -> dict[str, Any]:
    return database.intact("memories", unpack, dict[str, Any], row) or {}
