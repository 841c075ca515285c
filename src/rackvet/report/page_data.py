"""What the HTML report's script draws from: each different result once, and a bounded amount of evidence."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Final

from rackvet.model.probe import LOGIN
from rackvet.model.recording import Recording
from rackvet.model.result import Finding, Result
from rackvet.report.explain import outcome_of
from rackvet.report.grounds import Grounds, Output
from rackvet.report.json_report import plain, plain_lines
from rackvet.report.shapes import Report

MOST_LINES = 60  # of an output
MOST_OF_A_LINE = 400  # characters
MOST_OF_A_TEXT = 6_000  # characters of a command, or of its errors
MOST_EVIDENCE = 2_000_000  # characters, in the whole page
MOST_NODES_WITH_EVIDENCE = 256
MOST_WIDE_WITH_EVIDENCE = 64  # results about the cluster or a group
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
    evidence = _Evidence(recording)
    for row, result in zip(report["results"], recording.run.results, strict=True):
        finding, nodes = homes.get(id(result), (None, ()))
        fields = [row[field] for field in _RESULT_FIELDS]
        number = numbers.setdefault(repr([fields, row["silenced"], finding]), len(results))
        if number == len(results):
            results.append([*map(plain, fields), row["silenced"], finding])
        if result.node:
            by_node[result.node].append(number)
        elif group := result.group:
            wide.append([number, plain(f"{group.kind} {group.name}"), nodes, evidence.of_many(result, group.nodes)])
        else:
            wide.append([number, "cluster", nodes or None, evidence.of_many(result, nodes)])  # None for every node
    of_nodes = dict(evidence.of_nodes())
    return {
        "run": report["run_id"] if report["kind"] != "inspect" else None,
        "checks": [_check(recording, check) for check in report["checks"]],
        "results": results,
        "wide": wide,
        "nodes": [
            [plain(name), node["status"], plain(node["profile"]), by_node[name], of_nodes.get(name, [])]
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


class _Evidence:
    """Of the checks that found a problem, until the page is full."""

    def __init__(self, recording: Recording) -> None:
        self._run, self._grounds = recording.run, Grounds(recording)
        self._room, self._wide_left = MOST_EVIDENCE, MOST_WIDE_WITH_EVIDENCE

    def of_many(self, result: Result, nodes: Sequence[str]) -> list[dict[str, Any]]:
        if not (result.status.is_problem and self._wide_left):
            return []
        self._wide_left -= 1
        return self._if_it_fits([_shown(output) for output in self._grounds.of_many(result, nodes)])

    def of_nodes(self) -> Iterator[tuple[str, list[dict[str, Any]]]]:
        """One node of each finding comes first."""
        run = self._run
        troubled: dict[str, dict[str, None]] = {found.lead.node: {} for found in run.findings if found.lead.node}
        for result in sorted(run.results, key=lambda result: -result.status.rank):
            if result.node and result.status.is_problem:
                troubled.setdefault(result.node, {})[result.check] = None
        for node, checks in list(troubled.items())[:MOST_NODES_WITH_EVIDENCE]:
            if self._room > 0:
                outputs = ((check, output) for check in checks for output in self._grounds.of(node, check))
                yield node, self._if_it_fits([{"check": check, **_shown(output)} for check, output in outputs])

    def _if_it_fits(self, shown: list[dict[str, Any]]) -> list[dict[str, Any]]:
        self._room -= len(repr(shown))
        return shown if self._room >= 0 else []


def _shown(output: Output) -> dict[str, Any]:
    evidence = output.evidence
    return {
        "node": plain(output.node),
        "probe": output.key,
        "tells": output.is_telling,
        "notes": output.notes,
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
