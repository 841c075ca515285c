"""One node's fault as an RMA asks for it, in plain text, which every ticket system takes as it is."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rackvet.config.settings import Settings
from rackvet.engine.replay import replay
from rackvet.model.choices import Choices
from rackvet.model.errors import ConfigError
from rackvet.model.journal import Deed
from rackvet.model.nodeset import fold, natural_key
from rackvet.model.parts import Component, Measure
from rackvet.model.recording import NodeRecord, Recording
from rackvet.model.result import Result, Status
from rackvet.repair.rules import action_of, rules
from rackvet.report.digests import legible
from rackvet.report.excerpts import excerpt
from rackvet.report.explain import explain
from rackvet.report.json_report import plain, result_of, timestamp
from rackvet.report.wording import statement, usual_advice
from rackvet.store.database import Database
from rackvet.store.job_history import last_known_parts
from rackvet.store.journal_table import load_journal
from rackvet.store.node_history import load_events

MOST_EVENTS = 30


@dataclass(frozen=True)
class Case:
    recording: Recording
    node: str
    results: Sequence[Result]
    settings: Settings
    database: Database | None  # None where the history is not this run's

    def page(self, files: Sequence[object]) -> bytes:
        run, measures = self.recording.run, _measures(self.recording, self.node, self.settings)
        sections = {
            "FAULT": self._faults(),
            "SERIALS AND VERSIONS": self._serials(measures),
            "HISTORY OF THE NODE AND THE PART": self._history(),
            "PLAYBOOKS RUN ON THE NODE": self._playbooks(),
            "FILES TO SEND WITH THIS": map(str, files),
        }
        lines = [
            f"{'Hardware fault on' if self.results else 'The state of'} {self.node} ({run.profiles[self.node]})",
            f"Seen at {timestamp(run.started)}, in run {run.id}.",
        ]
        for title, rows in sections.items():
            lines += ["", title, *(list(map(plain, rows)) or ["none"])]
        if self.results:
            parts = [measure.component for measure in measures if measure.component]
            lines += ["", "EVIDENCE", *_evidence(self.recording, self.results, parts)]
        return "\n".join([*lines, ""]).encode(errors="replace")

    def _faults(self) -> Iterator[str]:
        for result in self.results:
            yield f"{result.check}: {statement(result_of(result))}"
            if part := ", ".join(_identity(result.component)) or result.part:
                yield f"  Part: {part}"
            if result.first_seen:
                yield f"  First seen: {timestamp(result.first_seen)}"
            alike = {r.node for r in self.recording.run.results if r.node and r.code and r.code == result.code}
            if others := alike - {self.node}:
                yield f"  Also on: {fold(others)}"
            yield f"  {action_of(result)}: {result.advice.replace('{node}', self.node) or usual_advice(result.action)}"

    def _serials(self, measures: Sequence[Measure]) -> Iterator[str]:
        evidence = self.recording.record(self.node).evidence
        for label, (probe, pattern) in rules().identity.items():
            output = evidence[probe].stdout if probe in evidence else ""
            found = list(dict.fromkeys("  ".join(match.groups()) for match in re.finditer(pattern, output)))
            yield f"{label}: {'' if found[1:] else ''.join(found) or 'not in this run'}".rstrip()
            yield from (f"  {line}" for line in found if found[1:])
        now = self._facts(measures)
        yield from (f"{name}: {', '.join(facts)}" for name, facts in now.items())
        # A lost part no longer tells its serial, and a triage reads few.
        known = self._facts(last_known_parts(self.database, self.node) if self.database else ())
        for name in sorted(known, key=natural_key):
            said = {fact.partition(" ")[0] for fact in now.get(name, ())}
            if more := [fact for fact in known[name] if fact.partition(" ")[0] not in said]:
                yield f"{name}, from other runs: {', '.join(more)}"

    def _facts(self, measures: Sequence[Measure]) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for measure in measures:
            texts = [f"{name} {value}" for name, value in measure.values.items() if isinstance(value, str)]
            if facts := [*_identity(measure.component), *texts]:
                name = measure.component.name if measure.component else self.node  # a port has its adapter's
                found[name] = list(dict.fromkeys([*found.get(name, ()), *facts]))
        return found

    def _history(self) -> Iterator[str]:
        """With the part's faults in other nodes, since a vendor asks whether the fault follows it."""
        parts = {result.part for result in self.results if result.part}
        events = load_events(self.database, 0, None if parts else {self.node}) if self.database else []
        events = [e for e in events if e.result.node == self.node or e.result.part in parts]
        events = [
            event for event in events if event.result.status is not Status.UNKNOWN and not event.result.is_hearsay
        ]
        if earlier := len(events[:-MOST_EVENTS]):
            yield f"({earlier:,} earlier entries are left out)"
        for event in events[-MOST_EVENTS:]:
            result = event.result
            change = result.change.value if result.change else "new"
            yield f"{timestamp(event.when)}  {result.node}  {change}  {result.check}: {statement(result_of(result))}"

    def _playbooks(self) -> Iterator[str]:
        for entry in load_journal(self.database, [self.node]) if self.database else ():
            if entry.deed is Deed.PLAYBOOK:
                yield f"{timestamp(entry.started)}  {entry.playbook}, {entry.ending.value}: {entry.why}"


def _measures(recording: Recording, node: str, settings: Settings) -> list[Measure]:
    """By judging the node's evidence again, which also serves for a run that stored no measurements."""
    alone = replace(recording, run=replace(recording.run, profiles={node: recording.run.profiles[node]}))
    try:
        measures = replay(alone, None, Choices(), settings).run.measurements
    except ConfigError:  # its runbook no longer loads; the bundle still has everything
        return []
    return [measure for measure in measures if measure.node == node]


def _evidence(recording: Recording, results: Sequence[Result], parts: Sequence[Component]) -> Iterator[str]:
    """Each failed check's output, cut down to what it says of the parts that failed."""
    node = str(results[0].node)
    record = recording.record(node)
    for check in dict.fromkeys(result.check for result in results):
        failing = [part for result in results if result.check == check and (part := _part_of(result, parts))]
        outputs = {key: "\n".join(legible(key, e)[1]) for key, e in record.evidence.items()}
        evidence = {key: replace(e, stdout=excerpt(outputs[key], failing, parts)) for key, e in record.evidence.items()}
        yield explain(_with_record(recording, node, replace(record, evidence=evidence)), node, check)


def _with_record(recording: Recording, node: str, record: NodeRecord) -> Recording:
    """The others stay, since a healthy node shows which lines are odd."""
    return replace(recording, record=lambda name: record if name == node else recording.record(name))


def _part_of(result: Result, parts: Sequence[Component]) -> Component | None:
    """An older run's result, or an older plugin's, has only a subject and an id."""
    known = (
        part
        for part in parts
        if (result.part in (part.id, part.serial) if result.part else result.subject == part.name)
    )
    return result.component or next(known, None)


def _identity(part: Component | None) -> list[str]:
    named = {"serial": part.serial, "id": part.id, "address": part.address} if part else {}
    return [f"{name} {value}" for name, value in named.items() if value]
