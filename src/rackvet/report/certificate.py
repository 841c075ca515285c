"""Of a burn-in: what was measured on each node, and what was not."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from rackvet.model.exhibits import Figure, SoakSeries
from rackvet.model.nodeset import fold
from rackvet.model.recording import RecordedPlan
from rackvet.model.result import Status
from rackvet.model.run import Run
from rackvet.report.plots import Point
from rackvet.report.shapes import Report, ResultRow


def certificates(report: Report, plan: RecordedPlan) -> list[dict[str, Any]]:
    """One for each node that was to be burnt in, if the run listed any node's contents."""
    if not report.get("contents"):
        return []
    contents, results = _by_node(report["contents"]), _by_node(report["results"])
    figures, soak = _by_node(report.get("figures", [])), _by_node(report.get("soak", []))
    written = [entry.get("id") or entry.get("use") for entry in plan.runbook.get("checks", [])]
    left_out = [check for check in written if check not in plan.checks]
    found = []
    for node in (node for node in report["nodes"] if node not in plan.partners):
        tests = [result for result in results[node] if _is_test(plan, result)]
        found.append(
            {
                "node": node,
                **report["nodes"][node],
                "contents": next(iter(contents[node]), None),
                "ran": [result for result in tests if result["status"] not in ("skip", "unknown")],
                "not_run": [result for result in tests if result["status"] in ("skip", "unknown")],
                "left_out": left_out,
                "metrics": _metrics(figures[node]),
                "plots": _plots(soak[node]),
            }
        )
    return found


def skipped_tests(run: Run, plan: RecordedPlan) -> list[str]:
    """A line for each reason, such as a missing tool, on the nodes that were put under load."""
    loaded = {row["node"] for row in run.rows_of("contents")}.difference(plan.partners)
    nodes = defaultdict(list)
    for result in run.results:
        if result.node in loaded and result.status is Status.SKIP and plan.checks[result.check].burns_in:
            nodes[result.check, result.summary].append(str(result.node))
    return [f"{check} did not run on {fold(names)}: {reason}" for (check, reason), names in nodes.items()]


def _by_node(section: Sequence[Any]) -> dict[str, list[Any]]:
    rows = defaultdict(list)
    for row in section:
        rows[row["node"]].append(row)
    return rows


def _is_test(plan: RecordedPlan, result: ResultRow) -> bool:
    """Of the passive checks, only those that found something are worth a line."""
    check = plan.checks.get(result["check"])
    return bool(check and check.burns_in) or result["status"] not in ("pass", "skip")


def _metrics(figures: Sequence[Figure]) -> list[list[Figure]]:
    by_metric = defaultdict(list)
    for figure in figures:
        by_metric[figure["check"], figure["metric"]].append(figure)
    return list(by_metric.values())


def _plots(soak: Sequence[SoakSeries]) -> dict[str, dict[str, list[Point]]]:
    """By title, a line for each subject, over minutes."""
    plots: dict[str, dict[str, list[Point]]] = defaultdict(dict)
    for row in soak:
        line: list[Point] = [(n * row["interval"] / 60, value) for n, value in enumerate(row["values"])]
        plots[f"{row['metric']}, {row['unit']}"][row["subject"]] = line
    return dict(plots)
