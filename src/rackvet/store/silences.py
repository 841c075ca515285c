"""Silences: findings that someone knows of, for a time."""

from datetime import datetime

from rackvet.model.result import Silence
from rackvet.store.codec import from_json, to_json
from rackvet.store.database import Database


def add_silence(database: Database, silence: Silence) -> int:
    with database.writing() as store:
        row = [silence.until.timestamp(), to_json(silence)]
        return store.execute("INSERT INTO silences (until, silence) VALUES (?, ?)", row).lastrowid or 0


def active_silences(database: Database, now: datetime) -> dict[int, Silence]:
    with database.reading() as store:
        rows = store.execute("SELECT id, silence FROM silences WHERE until > ? ORDER BY id", [now.timestamp()])
        return {number: from_json(Silence, silence) for number, silence in rows}


def remove_silence(database: Database, number: int) -> bool:
    with database.writing() as store:
        return store.execute("DELETE FROM silences WHERE id = ?", [number]).rowcount > 0
