"""What a triage and a vendor's case ask of the history."""

from collections import defaultdict
from collections.abc import Collection

from rackvet.model.parts import Component, Measure
from rackvet.model.recording import NodeRecord, RecordedPlan
from rackvet.model.run import Run
from rackvet.store.codec import unpack, unpack_record
from rackvet.store.database import Database

MOST_JOBS = 20
MOST_RUNS = 500


class Looks:
    """The runs since a moment that collected one probe."""

    def __init__(self, database: Database, probe: str, since: float) -> None:
        self.probe = probe
        self._database = database
        self._runs: dict[str, dict[str, float]] = defaultdict(dict)
        with database.reading() as store:
            query = "SELECT seq, id, started, plan FROM runs WHERE started >= ? ORDER BY seq LIMIT ?"
            for seq, run_id, started, packed in store.execute(query, [since, MOST_RUNS]).fetchall():
                plan = database.intact("runs", unpack, RecordedPlan, packed)
                if plan and probe in plan.commands:
                    for (node,) in store.execute("SELECT node FROM statuses WHERE run = ?", [seq]):
                        self._runs[node][run_id] = started

    def runs_of(self, node: str) -> dict[str, float]:
        """When each began, by its id, the oldest first."""
        return self._runs[node]

    def record(self, run_id: str, node: str) -> NodeRecord:
        query = "SELECT record FROM runs JOIN evidence ON evidence.run = seq WHERE id = ? AND node = ?"
        with self._database.reading() as store:
            row = store.execute(query, [run_id, node]).fetchone()
        return (row and self._database.intact("evidence", unpack_record, row[0], {})) or NodeRecord()


def runs_of_jobs(database: Database, runbooks: Collection[str], since: float, nodes: Collection[str]) -> list[Run]:
    """The latest runs of these runbooks that had any of the nodes, the newest first."""
    query = "SELECT seq, node FROM runs JOIN statuses ON statuses.run = seq WHERE runbook = ? AND started >= ?"
    with database.reading() as store:
        numbers = {seq for name in runbooks for seq, node in store.execute(query, [name, since]) if node in nodes}
        latest = sorted(numbers, reverse=True)[:MOST_JOBS]
        rows = [store.execute("SELECT run FROM runs WHERE seq = ?", [seq]).fetchone() for seq in latest]
    return [run for (packed,) in rows if (run := database.intact("runs", unpack, Run, packed))]


def last_known_parts(database: Database, node: str) -> list[Measure]:
    """The node's serials and versions, each as the last run that had it saw it."""
    query = "SELECT kind, name, field, value FROM latest_measurements WHERE node = ? AND typeof(value) = 'text'"
    parts: dict[tuple[str, str | None], dict[str, str]] = defaultdict(dict)
    with database.reading() as store:
        for kind, name, field, value in store.execute(query, [node]):
            parts[kind, name][field.partition(".")[2]] = value
    return [Measure(Component(kind, name) if name else None, values, node) for (kind, name), values in parts.items()]
