"""The report for a ticket or a wiki."""

import re
from collections import defaultdict
from collections.abc import Iterator

from rackvet.model.nodeset import fold
from rackvet.report import triage_wording, wording
from rackvet.report.inspection_wording import account
from rackvet.report.json_report import plain
from rackvet.report.shapes import FindingRow, Report

_MOST_MOMENTS = 40


def render(report: Report) -> str:
    lines = _triage(report) if "suspects" in report else _audit(report)
    for heading, told in account(report).items():
        lines += ["", f"## {heading}", "", *(f"- {_escaped(line)}" for line in told)]
    if report["exclude"]:
        lines += ["", f"{wording.EXCLUDE}: {_code(report['exclude'])}"]
    return "\n".join(lines) + "\n"


def _audit(report: Report) -> list[str]:
    by_status = defaultdict(list)
    for name, node in report["nodes"].items():
        by_status[node["status"]].append(name)
    lines = [
        f"# {report['verdict'].upper()}: {_escaped(wording.headline(report))}",
        "",
        f"{_escaped(wording.coverage(report))}; {_escaped(wording.provenance(report))}.",
        "",
        "| Status | Nodes |",
        "| --- | --- |",
        *(f"| {status} | {_code(fold(by_status[status]))} |" for status in wording.WORST_FIRST if status in by_status),
    ]
    if report["scheduler"]:
        lines += ["", _escaped(wording.scheduler_summary(report)), ""]
        lines += [f"- {_code(nodes)} {_escaped(doing)}" for nodes, doing in wording.scheduler_rows(report)]
    for finding in report["findings"]:
        lines += _finding(report, finding)
    if not report["findings"]:
        lines += ["", "No findings."]
    if report["cleared"]:
        lines += ["", "## Cleared", "", *(f"- {_brief(finding)}" for finding in report["cleared"])]
    if skipped := wording.skipped_everywhere(report):
        lines += ["", _escaped(skipped)]
    return lines


def _triage(report: Report) -> list[str]:
    label, _ = triage_wording.badge(report)
    lines = [f"# {label}: {_escaped(triage_wording.conclusion(report))}"]
    if proof := triage_wording.proof(report):
        lines += ["", *(f"- {_code(line)}" for line in proof)]
    paragraphs = (
        *triage_wording.sentences(report),
        f"{triage_wording.scope(report)}; {wording.provenance(report)}.",
    )
    for paragraph in filter(None, paragraphs):
        lines += ["", _escaped(paragraph)]
    for rank, suspect in enumerate(report["suspects"][: triage_wording.MOST_SUSPECTS], 1):
        lines += ["", f"## {rank}. {_code(triage_wording.name(suspect))}: {_escaped(suspect['reason'])}", ""]
        lines += [f"- {_code(line)}" for line in triage_wording.evidence(suspect)]
        lines += [f"- **{suspect['action']}** {_with_code_spans(wording.advice(suspect))}".rstrip()]
        lines += [f"- Next: {_code(command)}" for command in suspect["commands"]]
    if further := triage_wording.further_suspects(report):
        lines += ["", _escaped(further)]
    if triage_wording.has_timeline(report):
        lines += ["", f"## {_escaped(triage_wording.window(report))}"]
    if report["timeline"]:
        lines += ["", "| Time | Role | Nodes | Event |", "| --- | --- | --- | --- |"]
    for time, role, nodes, text in triage_wording.moments(report, _MOST_MOMENTS):
        lines.append(f"| {' | '.join(map(_escaped, (time, triage_wording.ROLES[role], nodes, text)))} |")
    if corrections := triage_wording.corrections(report):
        lines += ["", _escaped(corrections)]
    for finding in triage_wording.other_findings(report):
        lines += _finding(report, finding)
    return lines


def _finding(report: Report, finding: FindingRow) -> Iterator[str]:
    yield ""
    yield f"## {finding['status'].upper()} {_code(wording.where(finding))}: {_escaped(finding['summary'])}"
    yield ""
    yield f"- Check: {_code(finding['check'])}; {_escaped(wording.standing(finding))}".removesuffix("; ")
    yield from (f"- {_code(line)}" for line in wording.details(finding))
    if finding["symptoms"]:
        yield "- Likely cause of:"
    for symptom in wording.symptoms(finding):
        yield f"  - {_brief(symptom)}"
    if finding["action"]:
        yield f"- **{finding['action']}** {_with_code_spans(wording.advice(finding))}"
    if command := wording.next_command(report, finding):
        yield f"- Next: {_code(command)}"


def _brief(finding: FindingRow) -> str:
    return f"{_code(finding['check'])} on {_code(wording.where(finding))}: {_escaped(finding['summary'])}"


def _escaped(text: str) -> str:
    """No markup, HTML, link or mention. A word joiner keeps @name and :// from being recognised."""
    escaped = re.sub(r"[\\`*_\[\]|~#]", r"\\\g<0>", plain(text))
    escaped = escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return escaped.replace("@", "@\u2060").replace("://", ":\u2060//")


def _code(text: str) -> str:
    text = plain(text)
    if re.search("[<@]", text):  # some readers look for tags and mentions inside code too
        return _escaped(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _with_code_spans(advice: str) -> str:
    parts = re.split(r"`([^`]+)`", advice)
    return "".join(_code(part) if position % 2 else _escaped(part) for position, part in enumerate(parts))
