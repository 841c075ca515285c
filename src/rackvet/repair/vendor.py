"""The summary that goes to a vendor with a bundle."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from rackvet.model.journal import Deed, Entry
from rackvet.model.recording import Recording
from rackvet.model.result import Result
from rackvet.repair.journal_writer import Stopped
from rackvet.repair.rules import action_of, rules
from rackvet.report.bundling import write_bundle
from rackvet.report.explain import explain
from rackvet.report.formats import write_atomically
from rackvet.report.json_report import plain, result_of, timestamp
from rackvet.report.wording import statement


def write_summary(folder: Path, recording: Recording, results: Sequence[Result], journal: Sequence[Entry]) -> Path:
    """Plain text, which every ticket system takes as it is."""
    node = str(results[0].node)
    path = folder / f"{node}-{recording.run.id}.txt"
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        bundle = write_bundle(recording, {node}, path.with_suffix(".zip"))
        lines = [
            *map(plain, _overview(recording, results, journal, bundle)),
            "",
            "EVIDENCE",
            explain(recording, node, None),
        ]
        write_atomically(path, "\n".join([*lines, ""]).encode(errors="replace"), 0o600)
    except OSError as error:
        raise Stopped(f"{path} was not written: {error.strerror}") from None
    return path


def _overview(recording: Recording, results: Sequence[Result], journal: Sequence[Entry], bundle: Path) -> Iterator[str]:
    run, node = recording.run, str(results[0].node)
    yield f"Hardware fault on {node} ({run.profiles[node]})"
    yield f"Seen at {timestamp(run.started)}, in run {run.id}. All raw output is in {bundle.name}."
    yield from ("", "FAULT")
    for result in results:
        yield f"{result.check}: {statement(result_of(result))}"
        if result.part:
            yield f"  Part: {result.part}"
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

    yield from ("", "PLAYBOOKS RUN ON THE NODE")
    tried = [
        f"{timestamp(e.started)}  {e.playbook}, {e.ending.value}: {e.why}" for e in journal if e.deed is Deed.PLAYBOOK
    ]
    yield from tried or ["none"]
