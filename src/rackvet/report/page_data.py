"""What the HTML report's script draws from: each different result once, and a bounded amount of evidence."""

from collections.abc import Iterable, Iterator
from typing import Any, Final

from rackvet.model.probe import LOGIN
from rackvet.model.recording import Recording
from rackvet.model.result import Finding
from rackvet.report.explain import outcome_of
from rackvet.report.grounds import Grounds, Output
from rackvet.report.json_report import plain, plain_lines
from rackvet.report.shapes import Report

MOST_LINES = 60  # of an output
MOST_OF_A_LINE = 400  # characters
MOST_OF_A_TEXT = 6_000  # characters of a command, or of its errors
MOST_EVIDENCE = 2_000_000  # characters, in the whole page
MOST_NODES_WITH_EVIDENCE = 256
_RESULT_FIELDS: Final = ("check", "status", "subject", "summary", "observed", "expected")


def page_data(report: Report, recording: Recording) -> dict[str, Any]:
    """A result has the number of the finding that it is shown under, so that one filter serves both."""
    homes = {
        id(result): (number, found.nodes)
        for number, finding in enumerate(recording.run.findings)
        for found in _with_symptoms([finding])
        for result in found.results
    }
    numbers: dict[str, int] = {}
    results: list[list[Any]] = []
    by_node: dict[str, list[int]] = {node: [] for node in report["nodes"]}
    wide = []
    for row, result in zip(report["results"], recording.run.results, strict=True):
        finding, nodes = homes.get(id(result), (None, ()))
        fields = [row[field] for field in _RESULT_FIELDS]
        number = numbers.setdefault(repr([fields, row["silenced"], finding]), len(results))
        if number == len(results):
            results.append([*map(plain, fields), row["silenced"], finding])
        if result.node:
            by_node[result.node].append(number)
        elif group := result.group:
            wide.append([number, plain(f"{group.kind} {group.name}"), nodes])
        else:
            wide.append([number, "cluster", nodes or None])  # None for every node
    evidence = dict(_evidence(recording))
    return {
        "run": report["run_id"] if report["kind"] != "inspect" else None,
        "checks": [_check(recording, check) for check in report["checks"]],
        "results": results,
        "wide": wide,
        "nodes": [
            [plain(name), node["status"], plain(node["profile"]), by_node[name], evidence.get(name, [])]
            for name, node in report["nodes"].items()
        ],
    }


def _with_symptoms(findings: Iterable[Finding]) -> Iterator[Finding]:
    for finding in findings:
        yield finding
        yield from _with_symptoms(finding.symptoms)


def _check(recording: Recording, check: str) -> dict[str, Any]:
    recorded = recording.plan.checks.get(check)
    return {
        "id": plain(check),
        "rule": plain_lines(recorded.rule) if recorded else "",
        "params": plain(recorded.set_params) if recorded else "",
    }


def _evidence(recording: Recording) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    """Of the checks that found a problem, until the page is full. One node of each finding comes first."""
    run, grounds = recording.run, Grounds(recording)
    troubled: dict[str, dict[str, None]] = {finding.lead.node: {} for finding in run.findings if finding.lead.node}
    for result in sorted(run.results, key=lambda result: -result.status.rank):
        if result.node and result.status.is_problem:
            troubled.setdefault(result.node, {})[result.check] = None
    room = MOST_EVIDENCE
    for node, checks in list(troubled.items())[:MOST_NODES_WITH_EVIDENCE]:
        shown = [{"check": check, **_shown(output)} for check in checks for output in grounds.of(node, check)]
        room -= len(repr(shown))
        if room < 0:
            return
        yield node, shown


def _shown(output: Output) -> dict[str, Any]:
    evidence = output.evidence
    return {
        "probe": output.key,
        "outcome": plain(outcome_of(evidence)),
        "source": output.source,
        "command": "" if output.key == LOGIN.key else _shortened(evidence.command.strip(), MOST_OF_A_TEXT),
        "lines": [
            (kind, _shortened(text.rstrip().expandtabs(2), MOST_OF_A_LINE)) for kind, text in output.excerpt(MOST_LINES)
        ],
        "stderr": _shortened(evidence.stderr, MOST_OF_A_TEXT),
    }


def _shortened(text: str, most: int) -> str:
    if len(text) <= most:
        return plain_lines(text)
    return plain_lines(f"{text[: most // 2]} [{len(text) - most:,} characters left out] {text[-most // 2 :]}")
