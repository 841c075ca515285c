"""Keeping the journal. It outlives the runs that it names, since it proves whose a drain is."""

from collections.abc import Collection

from rackvet.model.journal import Deed, Ending, Entry
from rackvet.model.run import Run
from rackvet.store.codec import from_json, to_json
from rackvet.store.database import Database


def write_entry(database: Database, entry: Entry, number: int | None = None) -> int:
    """Adds an entry, or replaces the one of that number. Returns its number."""
    with database.writing() as store:
        row = [number, entry.node, to_json(entry)]
        return store.execute("REPLACE INTO journal VALUES (?, ?, ?)", row).lastrowid or 0


def load_journal(database: Database, nodes: Collection[str] | None = None) -> list[Entry]:
    """Oldest first."""
    with database.reading() as store:
        rows = store.execute("SELECT node, entry FROM journal ORDER BY id")
        return [from_json(Entry, entry) for node, entry in rows if nodes is None or node in nodes]


def recovered_since(database: Database, run: Run) -> set[str]:
    """The nodes that were resumed after this run, or that the latest later run of its runbook found usable."""
    with database.reading() as store:
        rows = store.execute(
            "SELECT node, status FROM statuses JOIN runs ON statuses.run = seq"
            " WHERE runbook = ? AND seq > (SELECT seq FROM runs WHERE id = ?) ORDER BY seq",
            [run.runbook, run.id],
        )
        usable = {node for node, status in dict(rows).items() if status in ("pass", "warn")}
    later = (entry for entry in load_journal(database) if entry.started > run.started)
    return usable | {entry.node for entry in later if (entry.deed, entry.ending) == (Deed.RESUME, Ending.DONE)}
