"""The report for a terminal, a pipe or cron's mail."""

import textwrap
from collections.abc import Iterator

import click

from rackvet.report import triage_wording, wording
from rackvet.report.inspection_wording import account
from rackvet.report.json_report import plain
from rackvet.report.shapes import FindingRow, Report, Suspect

_COLOURS = {"fail": "red", "unknown": "magenta", "warn": "yellow", "pass": "green", "skip": "bright_black"}
_MARKS = {"fail": "F", "unknown": "?", "warn": "w", "pass": ".", "skip": "-"}
_INDENT = " " * 8
_ROW = 64
_ROLE_COLOURS = {"first": "red", "fault": "red", "shared": "yellow"}
_MOST_MOMENTS = 12


def render(report: Report, width: int | None = None, *, only_news: bool = False) -> str:
    """With a terminal's `width`, in colour and wrapped. Without, each statement is one plain line, for grep."""
    lines = _triage(report, width) if "suspects" in report else _audit(report, width, only_news)
    for heading, told in account(report).items():
        lines += ["", click.style(f"{heading}:", bold=True)]
        lines += [part for line in told for part in _wrapped(line, width, hanging="  ")]
    if report["exclude"]:
        lines += ["", f"{wording.EXCLUDE}:", click.style(plain(report["exclude"]), fg="cyan")]
    text = "\n".join(lines) + "\n"
    return text if width else click.unstyle(text)


def _audit(report: Report, width: int | None, only_news: bool) -> list[str]:
    lines = [
        badge(report["verdict"]) + click.style(wording.headline(report), bold=True),
        _INDENT + wording.coverage(report),
        _INDENT + click.style(wording.provenance(report), dim=True),
    ]
    if len(report["nodes"]) > 1:
        lines += ["", *_node_map(report)]
    if report["scheduler"] and not only_news:
        lines += ["", wording.scheduler_summary(report)]
        lines += [f"{_INDENT}{nodes} {doing}" for nodes, doing in wording.scheduler_rows(report)]
    findings = [finding for finding in report["findings"] if wording.is_news(finding) or not only_news]
    for finding in findings:
        lines += ["", *_finding(report, finding, width)]
    if not report["findings"]:
        lines += ["", "No findings."]
    if cleared := [finding for finding in report["cleared"] if wording.is_news(finding) or not only_news]:
        lines += ["", *(click.style("CLEARED ", fg="green", bold=True) + _title(found) for found in cleared)]
    if known := len(report["findings"]) - len(findings):
        lines += ["", f"{wording.counted(known, 'finding')} ongoing or silenced: rackvet report {report['run_id']}"]
    if not only_news and (skipped := wording.skipped_everywhere(report)):
        lines += ["", click.style(skipped, dim=True)]
    return lines


def _triage(report: Report, width: int | None) -> list[str]:
    """The answer first, then why, and last the line to paste."""
    word, status = triage_wording.badge(report)
    label = click.style(word.ljust(len(_INDENT)), fg=_COLOURS[status], bold=True)
    lines = [label + click.style(triage_wording.conclusion(report), bold=True)]
    lines += (f"{_INDENT}| {line}" for line in triage_wording.proof(report))
    for sentence in triage_wording.sentences(report):
        lines += _wrapped(sentence, width)
    for note in (triage_wording.scope(report), wording.provenance(report)):
        lines.append(_INDENT + click.style(note, dim=True))
    if len(report["nodes"]) > 1:
        lines += ["", *_node_map(report)]
    for rank, suspect in enumerate(report["suspects"][: triage_wording.MOST_SUSPECTS], 1):
        lines += ["", *_suspect(rank, suspect, width)]
    if further := triage_wording.further_suspects(report):
        lines += ["", further]
    if triage_wording.has_timeline(report):
        lines += ["", click.style(triage_wording.window(report), bold=True), *_timeline(report)]
    for finding in triage_wording.other_findings(report):
        lines += ["", *_finding(report, finding, width)]
    return lines


def _suspect(rank: int, suspect: Suspect, width: int | None) -> Iterator[str]:
    title = click.style(triage_wording.name(suspect), bold=True)
    yield click.style(f"#{rank}".ljust(len(_INDENT)), fg="red", bold=True) + f"{title}  {plain(suspect['reason'])}"
    for line in triage_wording.evidence(suspect):
        yield from _wrapped(line, width, hanging="  ")
    yield from _remedy(suspect, width)
    yield from map(_command, suspect["commands"])


def _timeline(report: Report) -> Iterator[str]:
    moments = triage_wording.moments(report, _MOST_MOMENTS)
    cells = [(moment.time, triage_wording.ROLES[moment.role], moment.nodes) for moment in moments]
    widths = [min(max(map(len, column)), 24) for column in zip(*cells, strict=True)]
    for moment, row in zip(moments, cells, strict=True):
        line = "  ".join((*map(str.ljust, row, widths), moment.text))
        colour = _ROLE_COLOURS.get(moment.role)
        yield _INDENT + click.style(line, fg=colour, bold=moment.role == "first", dim=moment.role == "context")
    if corrections := triage_wording.corrections(report):
        yield _INDENT + click.style(corrections, dim=True)


def badge(status: str) -> str:
    return click.style(status.upper().ljust(len(_INDENT)), fg=_COLOURS[status], bold=True)


def _mark(status: str) -> str:
    return click.style(_MARKS[status], fg=_COLOURS[status], bold=status != "pass")


def _node_map(report: Report) -> Iterator[str]:
    names = list(report["nodes"])
    marks = [_mark(node["status"]) for node in report["nodes"].values()]
    label = max(len(_INDENT) - 1, *map(len, names[::_ROW]))
    for start in range(0, len(names), _ROW):
        end = min(start + _ROW, len(names))
        eights = ("".join(marks[first : min(first + 8, end)]) for first in range(start, end, 8))
        yield f"{plain(names[start]):<{label}} {' '.join(eights)} {plain(names[end - 1])}"
    present = {node["status"] for node in report["nodes"].values()}
    yield " " * (label + 1) + "  ".join(f"{_mark(s)} {s}" for s in wording.WORST_FIRST if s in present)


def _title(finding: FindingRow) -> str:
    return f"{click.style(wording.where(finding), bold=True)}  {plain(finding['check'])}: {plain(finding['summary'])}"


def _wrapped(text: str, width: int | None, indent: str = _INDENT, hanging: str = "") -> list[str]:
    options = {"break_long_words": False, "break_on_hyphens": False}
    return textwrap.wrap(text, width or 10**6, initial_indent=indent, subsequent_indent=indent + hanging, **options)  # type: ignore[arg-type]


def _finding(report: Report, finding: FindingRow, width: int | None) -> Iterator[str]:
    standing = wording.standing(finding)
    tag = click.style(f"  [{standing}]", dim=not wording.is_news(finding)) if standing else ""
    yield badge(finding["status"]) + _title(finding) + tag
    for line in wording.details(finding):
        yield from _wrapped(line, width, hanging="  ")
    if finding["symptoms"]:
        yield f"{_INDENT}likely cause of:"
    for symptom in wording.symptoms(finding):
        nodes = f" on {wording.where(symptom)}" if symptom["nodes"] != finding["nodes"] else ""
        line = plain(f"- {symptom['check']} ({symptom['status']}){nodes}: {symptom['summary']}")
        yield from _wrapped(line, width, f"{_INDENT}  ", "  ")
    yield from _remedy(finding, width)
    if command := wording.next_command(report, finding):
        yield _command(command)


def _remedy(finding: FindingRow | Suspect, width: int | None) -> Iterator[str]:
    if action := finding["action"]:
        first, *rest = _wrapped(plain(f"{action}: {wording.advice(finding)}"), width)
        yield from (first.replace(action, click.style(action, fg="cyan", bold=True), 1), *rest)


def _command(command: str) -> str:
    return _INDENT + click.style(f"$ {plain(command)}", fg="cyan")
