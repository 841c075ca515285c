"""The sentences that the formats for people share. Each takes a part of the JSON report, and returns plain text."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from rackvet.model.duration import format_duration
from rackvet.model.nodeset import expand, fold
from rackvet.model.result import Action, is_worth_telling
from rackvet.model.run import are_simulated
from rackvet.report.json_report import plain
from rackvet.report.node_activity import activity
from rackvet.report.shapes import FindingRow, Report, ResultRow, Suspect

WORST_FIRST = ("fail", "unknown", "warn", "pass", "skip")
EXCLUDE = "To keep a job off the unfit nodes"
SIMULATED = "Simulated: these nodes are not real, and nothing here was measured on hardware."
_MOST_DETAILS = 5
_MOST_SCHEDULER_ROWS = 20
_ACTIVITIES = ("busy", "idle", "unlisted", "down", "draining", "drained")
_USUAL_ADVICE = {
    Action.WATCH: "Nothing has to be done now. See whether it gets worse in later runs.",
    Action.CHECK_APPLICATION: "Look for the cause in the job, not in the node.",
    Action.FIX_CONFIG: "Correct the setting or the software that this check looks at, and then check again.",
    Action.RESTART_SERVICE: "Restart the service, and read its log if it stops again.",
    Action.RESET_GPU: "Drain the node, and reset the GPU once nothing uses it.",
    Action.REBOOT: "Drain the node, and reboot it.",
    Action.INSPECT_HARDWARE: "Drain the node, and have a technician look at the part.",
    Action.REPLACE_HARDWARE: "Drain the node, and ask the vendor to replace the part.",
    Action.CHECK_FABRIC: "Check the cable, and the ports at both of its ends.",
}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{counts[status]:,} {status}" for status in WORST_FIRST if counts.get(status))


def headline(report: Report) -> str:
    parts = [tally(Counter(node["status"] for node in report["nodes"].values()))]
    if wide := sum(finding["scope"] == "cluster" for finding in report["findings"]):
        parts.append(counted(wide, "cluster finding"))
    if silenced := sum(bool(finding["silenced"]) for finding in report["findings"]):
        parts.append(f"{counted(silenced, 'finding')} silenced")
    where = "the given files" if report["kind"] == "inspect" else counted(len(report["nodes"]), "node")
    return plain(f"{report['runbook']} on {where}: {'; '.join(parts)}")


def is_news(finding: FindingRow) -> bool:
    return not finding["silenced"] and is_worth_telling(finding["change"], finding["returns"])


def standing(finding: FindingRow) -> str:
    """Whether it is new, since when it is known, or why it is silenced."""
    if silence := finding["silenced"]:
        return plain(f"silenced until {silence['until']} by {silence['author']}: {silence['reason']}")
    if finding["returns"]:
        return f"comes and goes, back {counted(finding['returns'], 'time')}"
    if finding["change"] in (None, "new"):
        return plain(finding["change"])
    return plain(f"{finding['change']}, first seen {finding['first_seen']}")


def advice(finding: FindingRow | Suspect) -> str:
    """The check's own, or else what its action means."""
    return finding["advice"] or usual_advice(finding["action"])


def usual_advice(action: str | None) -> str:
    return _USUAL_ADVICE[Action(action)] if action else ""


def next_command(report: Report, finding: FindingRow) -> str:
    """The check's own, or else the way to its evidence."""
    if finding["command"] or report["kind"] != "run" or not finding["change"]:
        return plain(finding["command"])
    node = next(iter(expand(finding["nodes"], {}) or report["nodes"]))
    return plain(f"rackvet explain {report['run_id']} {node} {finding['check']}")


def coverage(report: Report) -> str:
    counts = report["counts"]
    answered = counts["pass"] + counts["warn"] + counts["fail"]
    text = (
        f"{counted(len(report['checks']), 'check')}: {answered:,} of {sum(counts.values()):,} results from evidence, "
    )
    text += f"{counts['unknown']:,} unknown, {counts['skip']:,} skipped"
    text += "; nothing was checked" if counts["skip"] == sum(counts.values()) else ""
    return text + ("; INTERRUPTED" if report["interrupted"] else "")


def provenance(report: Report) -> str:
    label = "replay of run" if report["kind"] == "replay" else "run"
    text = f"{label} {report['run_id']}, started {report['started']}, took {format_duration(report['duration'])}"
    return plain(text + ", on simulated nodes" * is_simulated(report))


def is_simulated(report: Report) -> bool:
    return are_simulated([node["labels"] for node in report["nodes"].values()])


def where(finding: FindingRow) -> str:
    if finding["scope"] == "node":
        return plain(finding["nodes"])
    whole = f"{group['kind']} {group['name']}" if (group := finding["group"]) else "cluster"
    return plain(f"{whole} ({finding['nodes']})" if finding["nodes"] else whole)


def details(finding: FindingRow) -> list[str]:
    """Subjects, observed and expected values; with the nodes where they differ."""
    lines = []
    for detail in finding["details"][:_MOST_DETAILS]:
        figures = [f"{name} {plain(detail[name])}" for name in ("observed", "expected") if plain(detail[name])]
        subjects = [subject for subject in detail["subjects"] if subject not in finding["summary"]]
        is_said = detail["nodes"] == finding["nodes"] or plain(subjects).startswith(f"{detail['nodes']} ")
        about = " ".join(filter(None, ("" if is_said else detail["nodes"], plain(subjects))))
        if line := ": ".join(filter(None, (plain(about), ", ".join(figures)))):
            lines.append(line)
    if (more := len(finding["details"]) - _MOST_DETAILS) > 0:
        lines.append(f"and {more:,} more")
    for note in finding["notes"]:
        nodes = f" on {note['nodes']}" if note["nodes"] != finding["nodes"] else ""
        lines.append(plain(f"{note['check']}{nodes}: {note['summary']}"))
    if doing := finding.get("activity"):
        parts = (name if len(doing) == 1 else f"{nodes} {name}" for name, nodes in doing.items())
        lines.append(plain(f"scheduler: {', '.join(parts)}"))
    return lines


def symptoms(finding: FindingRow) -> list[FindingRow]:
    """Several that only repeat the finding become one, which names their checks."""
    every = finding["symptoms"]
    echoes = [row for row in every if (row["status"], row["summary"]) == (finding["status"], finding["summary"])]
    if len(echoes) < 2:
        return every
    checks = ", ".join(dict.fromkeys(row["check"] for row in echoes))
    return [{**finding, "check": checks, "summary": "the same"}, *(row for row in every if row not in echoes)]


def scheduler_summary(report: Report) -> str:
    assert report["scheduler"]
    name, problem, job = report["scheduler"]["name"].capitalize(), report["scheduler"]["problem"], report["job"]
    counts = Counter(state["activity"] for state in _scheduler_states(report).values())
    tallied = ", ".join(f"{counts[doing]:,} {doing}" for doing in _ACTIVITIES if counts[doing])
    text = f"{name} could not be read: {problem}" if problem else f"{name}: {tallied}"
    if job:
        window = f"from {job['started']} to {job['ended']}" if job["ended"] else f"since {job['started']}"
        text += f"; job {job['id']} is {job['state']}, on {job['nodes']} {window}"
    return plain(text)


def scheduler_rows(report: Report) -> list[tuple[str, str]]:
    """Node sets, each with what it was doing and, if it is out of service, who took it out and why."""
    alike: dict[str, list[str]] = defaultdict(list)
    for node, state in sorted(_scheduler_states(report).items(), key=lambda row: _ACTIVITIES.index(row[1]["activity"])):
        who = "".join(f" {word} {state[word]}" for word in ("by", "since") if state.get(word))
        alike[state["activity"] + who + (f": {state['reason']}" if state.get("reason") else "")].append(node)
    rows = [(plain(fold(nodes)), plain(doing)) for doing, nodes in alike.items()][:_MOST_SCHEDULER_ROWS]
    if rest := [node for nodes in list(alike.values())[_MOST_SCHEDULER_ROWS:] for node in nodes]:
        rows.append((plain(fold(rest)), "out of service too (--format json gives the reasons)"))
    return rows


def _scheduler_states(report: Report) -> dict[str, dict[str, Any]]:
    if not report["scheduler"] or report["scheduler"]["problem"]:
        return {}
    return {name: node.get("scheduler", {"activity": activity(None)}) for name, node in report["nodes"].items()}


def skipped_everywhere(report: Report) -> str:
    """The one line for all that is not declared or does not apply."""
    statuses = defaultdict(set)
    for result in report["results"]:
        statuses[result["check"]].add(result["status"])
    skipped = [check for check, found in statuses.items() if found == {"skip"}]
    if not skipped:
        return ""
    names = ", ".join(skipped[:12]) + (f" and {len(skipped) - 12} more" if len(skipped) > 12 else "")
    return plain(f"Skipped on every node: {names} (--format json gives the reasons)")


def statement(result: ResultRow) -> str:
    """One result on one line."""
    figures = ", ".join(f"{name} {plain(result[name])}" for name in ("observed", "expected") if plain(result[name]))
    return plain(": ".join(filter(None, (result["subject"], result["summary"]))) + (f" ({figures})" if figures else ""))
