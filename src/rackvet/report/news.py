"""A run's news as one short message: what a webhook is sent, and whose title and text go to chat and mail."""

import re
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from rackvet.model.result import Status
from rackvet.model.run import Run
from rackvet.report import wording
from rackvet.report.json_report import plain, report_of
from rackvet.report.shapes import FindingRow, Report

MOST_FINDINGS = 50  # and as many cleared ones
MOST_TEXT = 1800  # characters; some chat services refuse more than 2,000
_FIELD_LENGTHS = {"check": 100, "status": 10, "scope": 10, "nodes": 2000, "summary": 300, "advice": 1000}


def message_of(run: Run, least: Status = Status.WARN, checks: Sequence[str] = ("*",)) -> dict[str, Any] | None:
    """Of the news that is at least this serious and concerns these checks. None if there is none."""
    report = report_of(run)

    def wanted(finding: FindingRow) -> bool:
        return wording.is_news(finding) and Status(finding["status"]).rank >= least.rank and _concerns(finding, checks)

    findings, cleared = list(filter(wanted, report["findings"])), list(filter(wanted, report["cleared"]))
    if not (news := findings + cleared):
        return None
    counts = Counter(finding["change"] or "found" for finding in news)  # found: there was no history to compare with
    title = f"rackvet {report['runbook']}: {', '.join(f'{count} {change}' for change, count in counts.items())}"
    return {
        **{key: report[key] for key in ("schema", "run_id", "runbook", "started", "verdict", "interrupted")},
        "title": _defused(_cut(title, 200)),
        "text": _text(report, news),
        "findings": [_brief(finding) for finding in findings[:MOST_FINDINGS]],
        "cleared": [_brief(finding) for finding in cleared[:MOST_FINDINGS]],
        "left_out": len(findings[MOST_FINDINGS:]) + len(cleared[MOST_FINDINGS:]),
    }


def _concerns(finding: FindingRow, checks: Sequence[str]) -> bool:
    """Whoever wants to hear of a symptom hears of its cause."""
    is_named = any(fnmatchcase(finding["check"].lower(), glob.lower()) for glob in checks)
    return is_named or any(_concerns(symptom, checks) for symptom in finding["symptoms"])


def _brief(finding: FindingRow) -> dict[str, Any]:
    texts = {field: _cut(finding.get(field), length) for field, length in _FIELD_LENGTHS.items()}
    return texts | {field: finding[field] for field in ("code", "change", "returns", "action", "first_seen")}


def _text(report: Report, news: list[FindingRow]) -> str:
    state = report["verdict"].upper() + (" (interrupted)" if report["interrupted"] else "")
    lines = [_defused(_cut(f"{state} {wording.headline(report)}", 200)), ""]
    for shown, finding in enumerate(news):
        line = _defused(_line(finding))
        if len("\n".join([*lines, line])) > MOST_TEXT - 100:  # leaves room for the last lines
            lines.append(f"and {len(news) - shown:,} more")
            break
        lines.append(line)
    return "\n".join([*lines, "", f"rackvet report {report['run_id']}"])


def _line(finding: FindingRow) -> str:
    what = f"{_cut(wording.where(finding), 100)} {_cut(finding['check'], 100)}: {_cut(finding['summary'], 200)}"
    if finding["change"] == "cleared":
        return f"CLEARED {what}"
    what += "; it comes and goes" if finding["returns"] else ""
    label = f"{finding['change'] or ''} {finding['status']}".strip().upper()
    return f"{label} {what}" + (f" ({finding['action']})" if finding["action"] else "")


def _cut(value: object, length: int) -> str:
    text = plain(value)
    return text if len(text) <= length else f"{text[: length - 3]}..."


def _defused(text: str) -> str:
    """Each service has its own markup, so escaping cannot work: tags get other brackets, and a word joiner breaks
    mentions, entities and links."""
    return re.sub(r"[@&]|:(?=//)|\](?=\()", "\\g<0>\u2060", text).replace("<", "\u2039").replace(">", "\u203a")
