"""Notifications that have not been delivered yet. A target is named by its place in the settings, never by its URL."""

from collections.abc import Iterable
from typing import Any

from rackvet.store.codec import from_json, to_json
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
        found = {number: database.intact("outbox", from_json, dict[str, Any], message) for number, message in rows}
    for number in (number for number, message in found.items() if not message):
        mark_delivered(database, number)  # it never can be
    return {number: message for number, message in found.items() if message}


def mark_delivered(database: Database, number: int) -> None:
    with database.writing() as store:
        store.execute("DELETE FROM outbox WHERE id = ?", [number])
