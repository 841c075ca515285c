"""Of a burn-in: what was measured on each node, and what was not."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from rackvet.model.exhibits import Figure, SoakSeries
from rackvet.model.nodeset import fold, members
from rackvet.model.recording import RecordedPlan
from rackvet.model.result import Status, worst
from rackvet.model.run import Run
from rackvet.report.plots import Point
from rackvet.report.shapes import Report, ResultRow
from rackvet.report.wording import counted


def certificates(report: Report, plan: RecordedPlan) -> list[dict[str, Any]]:
    """One for each node that was to be burnt in, if the run listed any node's contents."""
    if not report.get("contents"):
        return []
    contents, results = _by_node(report["contents"]), _by_node(report["results"])
    figures, soak = _by_node(report.get("figures", [])), _by_node(report.get("soak", []))
    written = [entry.get("id") or entry.get("use") for entry in plan.runbook.get("checks", [])]
    left_out = [check for check in written if check not in plan.checks]
    wide = [result for result in results[None] if result["status"] not in ("pass", "skip")]
    found = []
    for node in (node for node in report["nodes"] if node not in plan.partners):
        concerning = [*results[node], *(r for r in wide if not r["group"] or node in members(r["group"]["nodes"]))]
        tests = [result for result in concerning if _is_test(plan, result)]
        not_run = [result for result in tests if result["status"] in ("skip", "unknown")]
        listed = next(iter(contents[node]), None)
        status = worst(Status(result["status"]) for result in concerning).value
        found.append(
            {
                "node": node,
                "profile": report["nodes"][node]["profile"],
                "status": status,
                "conclusion": _conclusion(tests, len(left_out)) if listed else "was not put under load",
                "contents": listed,
                "serial": listed and listed.get("serial"),
                "ran": [result for result in tests if result not in not_run],
                "not_run": not_run,
                "left_out": left_out,
                "skipped": _by_reason([result for result in concerning if not _is_test(plan, result)]),
                "metrics": _metrics(figures[node]),
                "plots": _plots(soak[node]),
            }
        )
    return found


def _conclusion(tests: Sequence[ResultRow], left_out: int) -> str:
    counts = Counter(result["status"] for result in tests)
    if counts["fail"] or counts["unknown"]:
        return "is not accepted"
    missed = counts["skip"] + left_out
    if counts["warn"]:
        return f"failed no test, but has {counted(counts['warn'], 'warning')}" + f"; {missed} did not run" * bool(
            missed
        )
    return f"passed the tests that ran; {missed} did not" if missed else "passed every test"


def limit_of(figures: Sequence[Figure]) -> tuple[float | None, str]:
    """The one value that these figures had to reach, and where it comes from."""
    floor = figures[0]["floor"]
    if "least" not in figures[0]:  # an older run stored only the floor
        return floor, "the floor; the peers' limit was not stored"
    least = max(figure["least"] for figure in figures)
    if least > (floor or 0):
        return least, "set by its peers" + (f", over the floor of {floor:,.1f}" if floor else "")
    return floor, "the floor" if floor else "nothing: it has no floor, and no peers to hold it to"


def _by_reason(passive: Sequence[ResultRow]) -> dict[str, list[str]]:
    skipped = defaultdict(list)
    for result in passive:
        if result["status"] == "skip":
            skipped[result["summary"]].append(result["check"])
    return dict(skipped)


def skipped_tests(run: Run, plan: RecordedPlan) -> list[str]:
    """A line for each reason, such as a missing tool, on the nodes that were put under load."""
    loaded = {row["node"] for row in run.rows_of("contents")}.difference(plan.partners)
    passed = {(result.node, result.check) for result in run.results if result.status is Status.PASS}
    nodes = defaultdict(list)
    for result in run.results:
        if result.node in loaded and result.status is Status.SKIP and plan.checks[result.check].burns_in:
            how = "ran only in part" if (result.node, result.check) in passed else "did not run"
            nodes[f"{result.check} {how}", result.summary].append(str(result.node))
    return [f"{what} on {fold(names)}: {reason}" for (what, reason), names in nodes.items()]


def _by_node(section: Sequence[Any]) -> dict[str | None, list[Any]]:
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
