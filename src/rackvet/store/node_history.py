"""What the history says of nodes over many runs: each one's history, and the repeat offenders."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

from rackvet.model.journal import Deed, Entry
from rackvet.model.nodeset import natural_key
from rackvet.model.result import Action, Change, Result, Status
from rackvet.store.codec import from_json
from rackvet.store.database import Database


@dataclass(frozen=True)
class Event:
    run_id: str
    runbook: str
    when: datetime
    result: Result  # new, worse or cleared
    since: float = 0  # when that runbook had last looked at the node


@dataclass(frozen=True)
class NodeHistory:
    node: str
    counts: Counter[str]  # of runs, by the node's status
    latest: str
    events: list[Event]


@dataclass(frozen=True)
class Lemon:
    name: str  # a node, or a part's UUID
    episodes: list[Event]

    @property
    def failures(self) -> int:
        return sum(event.result.status is Status.FAIL for event in self.episodes)


_EVENTS = """
    SELECT node, id, runbook, started, result, (
        SELECT started FROM runs AS earlier CROSS JOIN statuses ON statuses.run = earlier.seq
        WHERE earlier.seq < runs.seq AND earlier.runbook = runs.runbook AND statuses.node = changes.node
        ORDER BY earlier.seq DESC LIMIT 1)
    FROM runs JOIN changes ON changes.run = seq WHERE started >= ? ORDER BY seq
"""


def load_events(database: Database, since: float, nodes: Collection[str] | None = None) -> list[Event]:
    with database.reading() as store:
        rows = (row for node, *row in store.execute(_EVENTS, [since]) if nodes is None or node in nodes)
        return list(_cleared_once(event for row in rows if (event := database.intact("changes", _event, *row))))


def _cleared_once(events: Iterable[Event]) -> Iterator[Event]:
    """A problem that came and went is cleared again once it has stayed away. That is news to tell, but no event."""
    untold = set()
    for event in events:
        result = event.result
        episode = event.runbook, result.node, result.check, result.subject, result.first_seen
        if result.change is Change.CLEARED and result.returns:
            untold.add(episode)
        elif result.change is Change.CLEARED and episode in untold:
            continue
        yield event


def _event(run_id: str, runbook: str, started: float, result: bytes, since: float | None) -> Event:
    when = datetime.fromtimestamp(0, timezone.utc) + timedelta(seconds=started)
    return Event(str(run_id), str(runbook), when, from_json(Result, result), float(since or 0))


def load_histories(database: Database, nodes: Collection[str], since: float) -> list[NodeHistory]:
    """For those of the nodes that were in a run."""
    statuses = defaultdict(list)
    query = "SELECT node, status FROM runs JOIN statuses ON statuses.run = seq WHERE started >= ? ORDER BY seq"
    with database.reading() as store:
        for node, status in store.execute(query, [since]):
            if node in nodes and database.intact("statuses", Status, status) is not None:
                statuses[node].append(status)
    events = defaultdict(list)
    for event in load_events(database, since, nodes):
        events[event.result.node].append(event)
    return [NodeHistory(n, Counter(statuses[n]), statuses[n][-1], events[n]) for n in sorted(statuses, key=natural_key)]


def rank_lemons(events: Sequence[Event], journal: Iterable[Entry] = ()) -> list[Lemon]:
    """Nodes and parts whose trouble began afresh more than once. One long fault, or a bad night, is one episode."""
    episodes: dict[str, dict[object, Event]] = defaultdict(dict)
    open_in: dict[tuple[object, ...], set[str]] = defaultdict(set)  # each runbook reports the same fault as new
    for event in _without_aftermath(events, journal):
        result = event.result
        seen_by = open_in[result.node, result.check, result.subject]
        if result.change is Change.CLEARED:
            seen_by.clear()
            continue
        is_repeat = bool(seen_by - {event.runbook})
        seen_by.add(event.runbook)
        if result.node and result.status is not Status.UNKNOWN and not is_repeat:
            for name in filter(None, (result.node, result.part)):
                known = episodes[name].get(result.first_seen)
                if not known or result.status.rank > known.result.status.rank:
                    episodes[name][result.first_seen] = event
    lemons = [Lemon(name, list(found.values())) for name, found in episodes.items() if len(found) > 1]
    return sorted(lemons, key=lambda lemon: (-lemon.failures, -len(lemon.episodes), natural_key(lemon.name)))


def _without_aftermath(events: Sequence[Event], journal: Iterable[Entry]) -> Iterator[Event]:
    """Mending a node reboots it or exchanges a part. The next run's note of that is no trouble of its own."""
    repairs = defaultdict(list)
    for entry in journal:
        if entry.deed in (Deed.REPAIR, Deed.PLAYBOOK):
            repairs[entry.node].append((entry.started.timestamp(), (entry.ended or entry.started).timestamp()))
    cleared = (event for event in events if event.result.change is Change.CLEARED)
    mended = {(event.run_id, event.result.node) for event in cleared if event.result.status is Status.FAIL}
    for event in events:
        result, now = event.result, event.when.timestamp()
        is_note = (result.status, result.action, result.change) == (Status.WARN, Action.WATCH, Change.NEW)
        was_repaired = any(began <= now and event.since < ended for began, ended in repairs[result.node or ""])
        if not (is_note and (was_repaired or (event.run_id, result.node) in mended)):
            yield event
