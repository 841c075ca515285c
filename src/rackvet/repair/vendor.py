"""The summary that goes to a vendor, with a bundle and the files that playbooks fetched."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rackvet.config.settings import Settings
from rackvet.engine.replay import replay
from rackvet.model.choices import Choices
from rackvet.model.errors import ConfigError
from rackvet.model.journal import Deed, Entry
from rackvet.model.parts import Component, Measure
from rackvet.model.recording import Recording
from rackvet.model.result import Result
from rackvet.repair.excerpts import excerpt
from rackvet.repair.journal_writer import Stopped
from rackvet.repair.rules import action_of, rules
from rackvet.report.bundling import write_bundle
from rackvet.report.explain import explain
from rackvet.report.formats import write_atomically
from rackvet.report.json_report import plain, result_of, timestamp
from rackvet.report.wording import statement


@dataclass(frozen=True)
class VendorFolder:
    """One node's files, each named NODE-RUN."""

    folder: Path
    node: str

    def for_files(self, run_id: str) -> Path:
        """A private folder for a playbook to fetch into."""
        path = self._path(run_id)
        try:
            for folder in (self.folder, path):
                folder.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise Stopped(f"{path} was not made: {error.strerror}") from None
        return path.absolute()

    def write_summary(
        self, recording: Recording, results: Sequence[Result], journal: Sequence[Entry], settings: Settings
    ) -> Path:
        """Plain text, which every ticket system takes as it is."""
        path = self._path(recording.run.id, ".txt")
        measures = _measures(recording, self.node, settings)
        try:
            self.folder.mkdir(mode=0o700, exist_ok=True)
            bundle = write_bundle(recording, {self.node}, path.with_suffix(".zip"))
            runs = dict.fromkeys(entry.run_id for entry in journal)  # a report from before a reboot tells the most
            files = [file for run_id in runs for file in sorted(self._path(run_id).glob("*"))]
            lines = [
                *map(plain, _overview(recording, results, measures, journal, bundle)),
                *("", "FILES TO SEND WITH THIS"),
                *(plain(file) for file in (bundle, *files)),
                *("", "EVIDENCE"),
                *_evidence(recording, results, [measure.component for measure in measures if measure.component]),
            ]
            write_atomically(path, "\n".join([*lines, ""]).encode(errors="replace"), 0o600)
        except OSError as error:
            raise Stopped(f"{path} was not written: {error.strerror}") from None
        return path

    def _path(self, run_id: str, suffix: str = "") -> Path:
        return self.folder / f"{self.node}-{run_id}{suffix}"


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
        evidence = {key: replace(e, stdout=excerpt(e.stdout, failing, parts)) for key, e in record.evidence.items()}
        yield explain(replace(recording, record={node: replace(record, evidence=evidence)}.__getitem__), node, check)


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


def _overview(
    recording: Recording, results: Sequence[Result], measures: Sequence[Measure], journal: Sequence[Entry], bundle: Path
) -> Iterator[str]:
    run, node = recording.run, str(results[0].node)
    yield f"Hardware fault on {node} ({run.profiles[node]})"
    yield f"Seen at {timestamp(run.started)}, in run {run.id}. All raw output is in {bundle.name}."
    yield from ("", "FAULT")
    for result in results:
        yield f"{result.check}: {statement(result_of(result))}"
        if part := ", ".join(_identity(result.component)) or result.part:
            yield f"  Part: {part}"
        if result.first_seen:
            yield f"  First seen: {timestamp(result.first_seen)}"
        yield f"  {action_of(result)}: {result.advice.replace('{node}', node)}"

    yield from ("", "SERIALS AND VERSIONS")
    evidence = recording.record(node).evidence
    for label, (probe, pattern) in rules().identity.items():
        output = evidence[probe].stdout if probe in evidence else ""
        found = list(dict.fromkeys("  ".join(match.groups()) for match in re.finditer(pattern, output)))
        yield f"{label}: {'' if found[1:] else ''.join(found) or 'not in this run'}".rstrip()
        yield from (f"  {line}" for line in found if found[1:])
    for measure in measures:
        texts = [f"{name} {value}" for name, value in measure.values.items() if isinstance(value, str)]
        if facts := [*_identity(measure.component), *texts]:
            yield f"{measure.component.name if measure.component else node}: {', '.join(facts)}"

    yield from ("", "PLAYBOOKS RUN ON THE NODE")
    tried = [
        f"{timestamp(e.started)}  {e.playbook}, {e.ending.value}: {e.why}" for e in journal if e.deed is Deed.PLAYBOOK
    ]
    yield from tried or ["none"]
