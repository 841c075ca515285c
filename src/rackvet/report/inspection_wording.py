"""What `rackvet inspect` made of its files, in the words that every format uses."""

from collections import defaultdict

from rackvet.model.nodeset import fold
from rackvet.report.json_report import plain
from rackvet.report.shapes import Report

_MOST_LINES = 20


def account(report: Report) -> dict[str, list[str]]:
    """Lines under headings; nothing for any other kind of run."""
    if "recognised" not in report:
        return {}
    lists = {
        "Recognised": _recognised(report),
        "Not recognised": [f"{row['file']}: {row['what']}" for row in report.get("unrecognised", [])],
        "Passed": _passed(report),
        "Not settled": _unsettled(report),
    }
    return {heading: _limited(lines) for heading, lines in lists.items() if lines}


def _limited(lines: list[str]) -> list[str]:
    more = [f"and {len(lines) - _MOST_LINES:,} more, which the JSON report lists"] if lines[_MOST_LINES:] else []
    return [*map(plain, lines[:_MOST_LINES]), *more]


def _recognised(report: Report) -> list[str]:
    outputs: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for row in report.get("recognised", []):
        outputs[row["file"], "" if row["nodes"] == "inspected" else f", of {row['nodes']}"][row["output"]] = None
    return [f"{file}{nodes}: {'; '.join(names)}" for (file, nodes), names in outputs.items()]


def _passed(report: Report) -> list[str]:
    is_one = len(report["nodes"]) == 1
    nodes = defaultdict(list)
    for result in report["results"]:
        if result["status"] == "pass":
            figure = result["observed"] if is_one and isinstance(result["observed"], str) else ""
            more = "" if figure in result["summary"] else f" ({figure})"
            nodes[f"{result['check']}: {result['summary']}{more}"].append(result["node"] or "")
    return [line if is_one else f"{line} [{fold(filter(None, names))}]" for line, names in nodes.items()]


def _unsettled(report: Report) -> list[str]:
    rows = report.get("unsettled", [])
    lines = [
        f"{', '.join(row['checks'])}: give the whole output of `{row['command']}`"
        for row in rows
        if row["given_in_part"]
    ]
    if absent := [f"`{row['command']}`" for row in rows if not row["given_in_part"]]:
        lines.append(f"the rest of the node: give the output of {', '.join(absent)}, or use `rackvet run audit`")
    return lines
