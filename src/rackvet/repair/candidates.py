"""From a run to the nodes that may be acted on."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timezone

from rackvet.model.changes import apply_silences
from rackvet.model.journal import Fault
from rackvet.model.nodeset import fold
from rackvet.model.recording import RecordedPlan, Recording
from rackvet.model.result import Finding, Result, Status
from rackvet.model.run import Run
from rackvet.repair.rules import needs_technician
from rackvet.store.database import Database
from rackvet.store.silences import active_silences


@dataclass(frozen=True)
class Candidate:
    node: str
    recording: Recording
    results: tuple[Result, ...]  # its own problems, the worst first, without their symptoms

    @property
    def faults(self) -> list[Fault]:
        return list(dict.fromkeys(fault_of(self.recording, result) for result in self.results))

    @property
    def summary(self) -> str:
        return summarise(self.results)


def fault_of(recording: Recording, result: Result) -> Fault:
    check = recording.plan.check_on(str(result.node), result.check)
    return replace(
        Fault.of(result),
        params=json.dumps(check.params) if check else None,
        for_technician=needs_technician(check_name(recording.plan, result.check), result),
    )


def check_name(plan: RecordedPlan, check_id: str) -> str:
    """The check's own name. An older run has it only in its runbook's entry."""
    if (recorded := plan.checks.get(check_id)) and recorded.name:
        return recorded.name
    uses = (entry.get("use") for entry in plan.runbook.get("checks", ()) if entry.get("id") == check_id)
    return str(next(uses, None) or check_id).strip().lower()


def summarise(results: Sequence[Result]) -> str:
    first, *others = dict.fromkeys(f"{result.check}: {result.summary}" for result in results)
    return first + (f", and {len(others)} more" if others else "")


def silenced_now(run: Run, database: Database) -> Run:
    """A silence counts even if it was set after the run."""
    silences = active_silences(database, datetime.now(timezone.utc))
    return apply_silences(run, list(silences.values()), even_triage=True)


def objection(finding: Finding) -> str | None:
    """Why no action may follow from it."""
    if group := finding.lead.group:
        return f"it is about the {group.kind} {group.name}, not a node"
    if finding.scope == "cluster":
        return "it is about the cluster, not a node"
    if finding.lead.is_hearsay:
        return "it rests on the job's output alone"
    if finding.status is Status.UNKNOWN:
        return "an unknown says nothing about the node"
    return "it is silenced" if finding.lead.silence else None


def own_problems(run: Run, node: str) -> list[Result]:
    return [r for finding in run.findings if not objection(finding) for r in finding.results if r.node == node]


def is_off_limits(run: Run, node: str, faults: Collection[Fault]) -> bool:
    """Whether this run shows one of the node's earlier faults to be the cluster's, or silenced."""
    checks = {fault.check for fault in faults}
    return any(
        objection(finding) and finding.status is not Status.UNKNOWN
        for finding in run.findings
        if node in finding.nodes and checks & {shown.lead.check for shown in (finding, *finding.symptoms)}
    )


def passed_over(run: Run, nodes: Collection[str]) -> Iterator[tuple[str, Finding, str]]:
    """The findings that are worse than a warning and get no action: where, what and why."""
    for finding in run.findings:
        reached = {*finding.nodes, *(node for r in finding.results if r.group for node in r.group.nodes)}
        affected = reached.intersection(nodes)
        if (why := objection(finding)) and finding.status is not Status.WARN and (affected or not reached):
            yield fold(affected) or "cluster", finding, why
