"""What the history says of nodes over many runs: each one's story, and the repeat offenders."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime, timezone

from rackvet.model.nodeset import natural_key
from rackvet.model.result import Change, Result, Status
from rackvet.store.codec import from_json
from rackvet.store.database import Database


@dataclass(frozen=True)
class Event:
    run_id: str
    runbook: str
    when: datetime
    result: Result  # new, worse or cleared


@dataclass(frozen=True)
class Story:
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


def load_events(database: Database, since: float, nodes: Collection[str] | None = None) -> list[Event]:
    query = "SELECT id, runbook, started, node, result FROM runs JOIN changes ON changes.run = seq WHERE started >= ?"
    with database.reading() as store:
        return [
            Event(run_id, runbook, datetime.fromtimestamp(started, timezone.utc), from_json(Result, result))
            for run_id, runbook, started, node, result in store.execute(f"{query} ORDER BY seq", [since])
            if nodes is None or node in nodes
        ]


def load_stories(database: Database, nodes: Collection[str], since: float) -> list[Story]:
    """For those of the nodes that were in a run."""
    statuses = defaultdict(list)
    query = "SELECT node, status FROM runs JOIN statuses ON statuses.run = seq WHERE started >= ? ORDER BY seq"
    with database.reading() as store:
        for node, status in store.execute(query, [since]):
            if node in nodes:
                statuses[node].append(status)
    events = defaultdict(list)
    for event in load_events(database, since, nodes):
        events[event.result.node].append(event)
    return [Story(n, Counter(statuses[n]), statuses[n][-1], events[n]) for n in sorted(statuses, key=natural_key)]


def rank_lemons(events: Iterable[Event]) -> list[Lemon]:
    """Nodes and parts whose trouble began afresh more than once. One long fault, or a bad night, is one episode."""
    episodes: dict[str, dict[object, Event]] = defaultdict(dict)
    open_in: dict[tuple[object, ...], set[str]] = defaultdict(set)  # each runbook reports the same fault as new
    for event in events:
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
