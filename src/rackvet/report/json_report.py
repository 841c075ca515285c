"""A run as the JSON report, from which every other format is drawn."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence
from datetime import datetime, timezone
from typing import Any, cast

from rackvet.model.exhibits import SHAPES, fits
from rackvet.model.findings import group_findings
from rackvet.model.nodeset import fold
from rackvet.model.parts import Group
from rackvet.model.result import Finding, Result, Silence, Status
from rackvet.model.run import Run
from rackvet.model.scheduling import NodeState, SchedulerJob
from rackvet.report.node_activity import activities, activity, command_for, exclusion, silent_nodes
from rackvet.report.shapes import Detail, FindingRow, JobRow, NodeRow, Report, ResultRow, Sections
from rackvet.report.suspects import suspects_of

# Controls, the overrides of writing direction, and what is not a character at all.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def report_of(run: Run) -> Report:
    counts = Counter(result.status for result in run.results)
    report: Report = {
        "schema": 1,
        "run_id": run.id,
        "kind": run.kind,
        "runbook": run.runbook,
        "started": timestamp(run.started),
        "duration": run.duration,
        "verdict": run.verdict.value,
        "interrupted": run.interrupted,
        "checks": list(run.checks),
        "counts": {status.value: counts[status] for status in Status},
        "nodes": {node: _node(run, node) for node in run.profiles},
        "scheduler": {"name": run.cluster.scheduler, "problem": run.cluster.problem} if run.cluster else None,
        "job": _job(run.job) if run.job else None,
        "exclude": exclusion(run),
        "findings": findings_of(run),
        "cleared": cleared_of(run.cleared),
        "results": [result_of(result) for result in run.results],
    }
    return cast(Report, {**report, **_sections(run)})


def _sections(run: Run) -> Sections:
    rows: dict[str, Any] = {name: run.rows_of(name) for name in SHAPES if name in run.exhibits and name != "suspects"}
    if len(rows.get("window", ())) != 2:
        rows.pop("window", None)
    rows.pop("ending", None)
    if run.ending:
        rows["ending"] = run.ending
    if run.is_triage:
        rows = {"suspects": suspects_of(run), "timeline": [], **rows}
    return cast(Sections, rows)


def as_json(report: Report, run: Run) -> str:
    """With the plugins' own rows. Those whose name is taken get `plugin_` before it."""
    document: dict[str, Any] = dict(report)
    for name, rows in run.exhibits.items():
        is_taken = name in Report.__required_keys__ or (run.is_triage and name in ("ending", "suspects", "timeline"))
        if not is_taken:
            document[name] = rows
        elif foreign := [row for row in rows if not (name in SHAPES and fits(name, row))]:
            document[f"plugin_{name}"] = foreign
    return json.dumps(document, indent=1, default=str) + "\n"


def findings_of(run: Run) -> list[FindingRow]:
    wanted = {check for result in run.results for check in result.see_also}
    beside = {(result.node, result.check): result for result in run.results if result.check in wanted}
    silent = silent_nodes(run)
    return [
        {
            **_finding(finding, beside, silent, is_named=run.kind != "inspect"),
            "activity": activities(run, finding.nodes),
        }
        for finding in run.findings
    ]


def cleared_of(results: Sequence[Result]) -> list[FindingRow]:
    return [_finding(finding, {}, ()) for finding in group_findings(results, {n: n for n in range(len(results))})]


def silence_of(silence: Silence) -> dict[str, Any]:
    return {
        "nodes": silence.nodes,
        "check": silence.check,
        "until": timestamp(silence.until),
        "reason": silence.reason,
        "author": silence.author,
    }


def timestamp(moment: datetime) -> str:
    return f"{moment:%Y-%m-%dT%H:%M:%SZ}"


def result_of(result: Result) -> ResultRow:
    return {
        "node": result.node,
        "check": result.check,
        "status": result.status.value,
        "subject": result.subject,
        "summary": result.summary,
        "observed": result.observed,
        "expected": result.expected,
        "action": result.action.value if result.action else None,
        "silenced": bool(result.silence),
        "code": result.code_or_usual,
        "component": dict(vars(result.component)) if result.component else None,
        "group": _group(result.group),
    }


def _group(group: Group | None) -> dict[str, str] | None:
    return {"kind": group.kind, "name": group.name, "nodes": fold(group.nodes)} if group else None


def _node(run: Run, name: str) -> NodeRow:
    labels = dict(run.labels.get(name, {}))
    node: NodeRow = {"status": run.statuses[name].value, "profile": run.profiles[name], "labels": labels}
    state = run.cluster.nodes.get(name) if run.cluster else None
    return {**node, "scheduler": _state(state)} if state else node


def _state(state: NodeState) -> dict[str, Any]:
    why = {"reason": state.reason, "by": state.by, "since": _moment(state.since)}
    return {"activity": activity(state), "state": state.state, **why, "jobs": list(state.jobs)}


def _job(job: SchedulerJob) -> JobRow:
    started, ended = _moment(job.started), _moment(job.ended)
    return {"id": job.id, "state": job.state, "nodes": fold(job.nodes), "started": started, "ended": ended}


def _moment(seconds: float | None) -> str | None:
    return None if seconds is None else timestamp(datetime.fromtimestamp(seconds, timezone.utc))


def _finding(
    finding: Finding,
    beside: Mapping[tuple[str | None, str], Result],
    silent: Container[str | None],
    *,
    is_named: bool = True,
) -> FindingRow:
    lead = finding.lead
    example = min(finding.nodes, key=lambda node: node in silent) if finding.nodes and is_named else "NODE"
    related = [beside[r.node, check] for r in finding.results for check in r.see_also if (r.node, check) in beside]
    notes = defaultdict(list)
    for result in related:
        if result.status is not Status.SKIP:
            notes[result.check, result.summary].append(str(result.node))
    return {
        "check": lead.check,
        "code": lead.code_or_usual,
        "status": lead.status.value,
        "scope": finding.scope,
        "group": _group(lead.group),
        "nodes": fold(finding.nodes),
        "summary": lead.summary,
        "action": lead.action.value if lead.action else None,
        "advice": lead.advice.replace("{node}", example),
        "command": command_for(lead, example, silent),
        "change": lead.change.value if lead.change else None,
        "returns": lead.returns,
        "first_seen": min((timestamp(r.first_seen) for r in finding.results if r.first_seen), default=None),
        "silenced": silence_of(lead.silence) if lead.silence else None,
        "details": _details(finding.results),
        "notes": [{"check": check, "summary": text, "nodes": fold(nodes)} for (check, text), nodes in notes.items()],
        "symptoms": [_finding(symptom, beside, silent, is_named=is_named) for symptom in finding.symptoms],
    }


def _details(results: Sequence[Result]) -> list[Detail]:
    """One for each different pair of observed and expected, with the nodes and subjects that have it."""
    by_node: dict[tuple[str | None, str], list[Result]] = defaultdict(list)
    for result in results:
        by_node[result.node, repr((result.observed, result.expected))].append(result)
    alike = defaultdict(list)
    for (_, values), found in by_node.items():
        alike[values, tuple(dict.fromkeys(result.subject for result in found if result.subject))].append(found[0])
    return [
        {
            "nodes": fold(result.node for result in found if result.node),
            "subjects": list(subjects),
            "observed": found[0].observed,
            "expected": found[0].expected,
        }
        for (_, subjects), found in alike.items()
    ]


def plain(value: object) -> str:
    """One line that no terminal or file format takes for anything but text."""
    if isinstance(value, list | tuple):
        return ", ".join(map(plain, value))
    if isinstance(value, dict):
        return "; ".join(f"{plain(key)}: {plain(item)}" for key, item in value.items())
    text = "" if value is None else str(value)
    return _UNPRINTABLE.sub(lambda found: " " if found[0] in "\n\t" else json.dumps(found[0])[1:-1], text)


def plain_lines(text: str) -> str:
    return "\n".join(plain(line.expandtabs()) for line in text.replace("\r\n", "\n").rstrip("\n").split("\n"))
