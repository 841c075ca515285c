"""Notifications that have not been delivered yet. A target is named by its place in the settings, never by its URL."""

import json
from collections.abc import Iterable
from typing import Any

from rackvet.store.codec import to_json
from rackvet.store.database import Database

MOST_WAITING = 20  # for each target; older ones are dropped


def queue_message(database: Database, targets: Iterable[str], message: Any) -> None:
    with database.writing() as store:
        for target in targets:
            store.execute("INSERT INTO outbox (target, message) VALUES (?, ?)", [target, to_json(message)])
            newest = "SELECT id FROM outbox WHERE target = :target ORDER BY id DESC LIMIT :most"
            query = f"DELETE FROM outbox WHERE target = :target AND id NOT IN ({newest})"
            store.execute(query, {"target": target, "most": MOST_WAITING})


def waiting_messages(database: Database, target: str) -> dict[int, Any]:
    """Oldest first."""
    with database.reading() as store:
        rows = store.execute("SELECT id, message FROM outbox WHERE target = ? ORDER BY id", [target])
        return {number: json.loads(message) for number, message in rows}


def mark_delivered(database: Database, number: int) -> None:
    with database.writing() as store:
        store.execute("DELETE FROM outbox WHERE id = ?", [number])
