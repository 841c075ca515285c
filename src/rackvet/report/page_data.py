"""What the HTML report's script draws from: each different result once, and a bounded amount of evidence."""

from collections.abc import Iterator
from typing import Any, Final

from rackvet.model.probe import LOGIN
from rackvet.model.recording import Recording
from rackvet.report.explain import outcome_of
from rackvet.report.json_report import plain, plain_lines
from rackvet.report.shapes import Report

MOST_OF_AN_OUTPUT = 12_000  # characters
MOST_EVIDENCE = 2_000_000  # characters, in the whole page
MOST_NODES_WITH_EVIDENCE = 256
_RESULT_FIELDS: Final = ("check", "status", "subject", "summary", "observed", "expected")


def page_data(report: Report, recording: Recording) -> dict[str, Any]:
    numbers: dict[str, int] = {}
    results: list[dict[str, Any]] = []
    by_node: dict[str | None, list[int]] = {node: [] for node in (None, *report["nodes"])}
    for result in report["results"]:
        number = numbers.setdefault(
            repr([result["silenced"], *(result[field] for field in _RESULT_FIELDS)]), len(results)
        )
        if number == len(results):
            results.append({field: plain(result[field]) for field in _RESULT_FIELDS} | {"silenced": result["silenced"]})
        by_node[result["node"]].append(number)
    evidence = dict(_evidence(recording))
    return {
        "run": report["run_id"] if report["kind"] != "inspect" else None,
        "checks": [_check(recording, check) for check in report["checks"]],
        "results": [list(result.values()) for result in results],
        "nodes": [
            [plain(name), node["status"], plain(node["profile"]), by_node[name], evidence.get(name, [])]
            for name, node in report["nodes"].items()
        ],
    }


def _check(recording: Recording, check: str) -> dict[str, Any]:
    recorded = recording.plan.checks.get(check)
    return {
        "id": plain(check),
        "rule": plain_lines(recorded.rule) if recorded else "",
        "params": plain(recorded.set_params) if recorded else "",
        "probes": recorded.probes if recorded else (),
    }


def _evidence(recording: Recording) -> Iterator[tuple[str, list[dict[str, str]]]]:
    """Of the checks that found a problem, until the page is full. One node of each finding comes first."""
    run = recording.run
    troubled: dict[str, list[str]] = {finding.lead.node: [] for finding in run.findings if finding.lead.node}
    for result in sorted(run.results, key=lambda result: -result.status.rank):
        if (
            result.node
            and result.status.is_problem
            and (recorded := recording.plan.check_on(result.node, result.check))
        ):
            troubled.setdefault(result.node, []).extend(recorded.probes)
    room = MOST_EVIDENCE
    for node, probes in list(troubled.items())[:MOST_NODES_WITH_EVIDENCE]:
        shown = [
            {
                "probe": key,
                "outcome": plain(outcome_of(evidence)),
                "command": "" if key == LOGIN.key else _shortened(evidence.command.strip()),
                "stdout": _shortened(evidence.stdout),
                "stderr": _shortened(evidence.stderr),
            }
            for key, evidence in recording.record(node).evidence.items()
            if key in probes
        ]
        room -= sum(len(text) for probe in shown for text in probe.values())
        if room < 0:
            return
        yield node, shown


def _shortened(text: str) -> str:
    """The end of a log matters as much as its start."""
    if len(text) <= MOST_OF_AN_OUTPUT:
        return plain_lines(text)
    half = MOST_OF_AN_OUTPUT // 2
    return plain_lines(
        f"{text[:half]}\n\n[{len(text) - 2 * half:,} characters left out of this page]\n\n{text[-half:]}"
    )
