"""From runs and the journal to incidents: a fault, with all of its rechecks and repairs. Times are Unix times."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from rackvet.model.journal import Deed, Ending, Entry
from rackvet.model.nodeset import members
from rackvet.model.parts import Component
from rackvet.model.result import NO_CODE, Status
from rackvet.model.sighting import Failure, Sighting
from rackvet.model.spans import Span

WEEK = 7 * 86400


@dataclass(eq=False)
class Incident:
    cause: Failure
    began: float
    last_seen: float
    among: frozenset[str]  # the nodes of the run that found it
    ended: float | None = None
    lapsed: bool = False  # no run tried its check again, so nobody knows when it was mended
    checks: set[str] = field(default_factory=set)  # all that failed in it
    failing: set[tuple[str, str]] = field(default_factory=set)  # those that still do, as a place and a check
    parts: set[Component] = field(default_factory=set)
    unfit_since: dict[str, float] = field(default_factory=dict)
    outages: list[tuple[str, Span]] = field(default_factory=list)  # by node, those that are over
    in_repair: bool = False

    def all_outages(self, now: float) -> list[tuple[str, Span]]:
        return [*self.outages, *((node, (since, now)) for node, since in self.unfit_since.items())]


def find_incidents(sightings: Iterable[tuple[float, Sighting]], journal: Iterable[Entry]) -> list[Incident]:
    """Oldest first."""
    events: list[tuple[float, Sighting | Entry]] = list(sightings)
    events += [(_when(entry), entry) for entry in journal]
    ledger = _Ledger()
    for when, event in sorted(events, key=lambda event: event[0]):
        if isinstance(event, Sighting):
            ledger.see(when, event)
        else:
            ledger.note(when, event)
    return ledger.incidents


def puts_back(entry: Entry) -> bool:
    """rackvet ends a repair well, or resumes a node, only after the node has passed its checks."""
    return entry.deed in (Deed.REPAIR, Deed.RESUME) and entry.ending is Ending.DONE


def failed_checks(entry: Entry) -> list[str]:
    return [fault.check for fault in entry.faults if fault.status is Status.FAIL]


def _when(entry: Entry) -> float:
    return (entry.ended if entry.ended and puts_back(entry) else entry.started).timestamp()


class _Ledger:
    def __init__(self) -> None:
        self.incidents: list[Incident] = []
        self._open: dict[str, list[Incident]] = defaultdict(list)  # by place

    def see(self, when: float, sighting: Sighting) -> None:
        seen = members(sighting.seen)
        for failure in sighting.failures:
            self._add(when, failure, seen)
        failing = {pair for failure in sighting.failures for pair in failure.failing}
        unfit = {node for failure in sighting.failures for node in failure.nodes}
        judged = {node: checks for nodes, checks in sighting.judged.items() for node in members(nodes)}

        def is_mended(incident: Incident, place: str, check: str) -> bool:
            """What only many nodes together can show takes more than half of them to clear."""
            is_node = place in incident.among or place in incident.unfit_since
            if (place, check) in failing or (is_node and check not in judged.get(place, ())):
                return False
            if is_node and not incident.cause.by_peers:
                return True
            among = incident.among if is_node else incident.cause.nodes or incident.among
            return 2 * sum(check in judged.get(node, ()) for node in among) > len(among)

        for incident in [incident for found in self._open.values() for incident in found]:
            mended = {pair for pair in incident.failing if is_mended(incident, *pair)}
            if mended == incident.failing:
                self._end(incident, when)
            elif when - incident.last_seen > WEEK and (incident.unfit_since.keys() or incident.among) <= seen - unfit:
                incident.lapsed = True
                self._end(incident, when)
            elif mended:
                incident.failing -= mended
                self._free(incident, {place for place, _ in mended} - {place for place, _ in incident.failing}, when)

    def note(self, when: float, entry: Entry) -> None:
        """A hook's drain tells of a fault that no stored run may have seen."""
        node = entry.node
        if entry.deed is Deed.DRAIN and (checks := failed_checks(entry)) and entry.ending is Ending.DONE:
            known = (incident for found in self._open.values() for incident in found if node in incident.unfit_since)
            if not any(incident.checks.intersection(checks) for incident in known):
                failing = tuple((node, check) for check in checks)
                cause = Failure(node, checks[0], f"{checks[0]}/{NO_CODE}", entry.why, failing, (node,))
                self._add(when, cause, frozenset([node]))
        elif puts_back(entry):
            for incident in list(self._open[node]):
                if entry.deed is Deed.RESUME or not entry.faults or incident.checks.intersection(failed_checks(entry)):
                    self._end(incident, when)
        elif entry.deed in (Deed.PLAYBOOK, Deed.ESCALATE):
            for incident in self._open[node]:
                incident.in_repair = True

    def _add(self, when: float, failure: Failure, among: frozenset[str]) -> None:
        checks = {check for _, check in failure.failing}
        incident = self._continued_by(failure, checks)
        if not incident:
            incident = Incident(failure, when, when, among)
            self.incidents.append(incident)
            self._open[failure.place].append(incident)
        elif incident.cause.code == f"{failure.check}/{NO_CODE}":
            incident.cause = failure  # a drain's entry, or an older run, gave no code
        incident.last_seen = when
        incident.checks |= checks
        incident.failing.update(failure.failing)
        incident.parts.update(failure.parts)
        for node in failure.nodes:
            incident.unfit_since.setdefault(node, when)

    def _continued_by(self, failure: Failure, checks: set[str]) -> Incident | None:
        """The same check, a cause or a symptom of it, or whatever happens to a node while it is being repaired."""
        here: Sequence[Incident] = self._open[failure.place]
        wider = (i for place, found in self._open.items() if place != failure.place for i in found)
        same = [incident for incident in here if incident.checks & checks]
        related = (
            incident
            for incident in here
            if incident.in_repair
            or incident.cause.check in failure.explains
            or failure.check in incident.cause.explains
        )
        left_over = (incident for incident in wider if (failure.place, failure.check) in incident.failing)
        return next(iter(same), None) or next(related, None) or next(left_over, None)

    def _end(self, incident: Incident, when: float) -> None:
        incident.ended = when
        self._free(incident, set(incident.unfit_since), when)
        self._open[incident.cause.place].remove(incident)
        if not self._open[incident.cause.place]:
            del self._open[incident.cause.place]

    def _free(self, incident: Incident, nodes: set[str], when: float) -> None:
        incident.outages += [(n, (incident.unfit_since.pop(n), when)) for n in nodes if n in incident.unfit_since]
