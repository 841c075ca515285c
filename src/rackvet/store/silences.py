"""Silences: findings that someone knows of, for a time."""

import time
from datetime import datetime

from rackvet.model.result import Silence
from rackvet.store.codec import from_json, to_json
from rackvet.store.database import Database

_CLOCKS_DIFFER = 3600


def add_silence(database: Database, silence: Silence) -> int:
    with database.writing() as store:
        row = [time.time(), silence.until.timestamp(), to_json(silence)]
        return store.execute("INSERT INTO silences (made, until, silence) VALUES (?, ?, ?)", row).lastrowid or 0


def active_silences(database: Database, now: datetime) -> dict[int, Silence]:
    """None is in force before it was made, so a clock that is far behind does not bring back those that have ended."""
    query = "SELECT id, silence FROM silences WHERE until > ? AND made < ? ORDER BY id"
    with database.reading() as store:
        rows = store.execute(query, [now.timestamp(), now.timestamp() + _CLOCKS_DIFFER])
        return {number: found for number, row in rows if (found := database.intact("silences", _silence, row, now))}


def _silence(row: bytes, now: datetime) -> Silence | None:
    silence = from_json(Silence, row)
    return silence if silence.until > now else None


def remove_silence(database: Database, number: int) -> bool:
    with database.writing() as store:
        return store.execute("DELETE FROM silences WHERE id = ?", [number]).rowcount > 0
