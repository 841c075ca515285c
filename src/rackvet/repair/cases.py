"""From a run to the nodes that may be acted on."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone

from rackvet.model.changes import apply_silences
from rackvet.model.journal import Fault
from rackvet.model.nodeset import fold
from rackvet.model.recording import Recording
from rackvet.model.result import Finding, Result, Status
from rackvet.model.run import Run
from rackvet.store.database import Database
from rackvet.store.silences import active_silences


@dataclass(frozen=True)
class Case:
    node: str
    recording: Recording
    results: tuple[Result, ...]  # its own problems, the worst first, without their symptoms

    @property
    def faults(self) -> list[Fault]:
        return list(dict.fromkeys(map(Fault.of, self.results)))

    @property
    def summary(self) -> str:
        return summarise(self.results)


def summarise(results: Sequence[Result]) -> str:
    first, *others = dict.fromkeys(f"{result.check}: {result.summary}" for result in results)
    return first + (f", and {len(others)} more" if others else "")


def silenced_now(run: Run, database: Database) -> Run:
    """A silence counts even if it was set after the run."""
    return apply_silences(run, list(active_silences(database, datetime.now(timezone.utc)).values()))


def objection(finding: Finding) -> str | None:
    """Why no action may follow from it."""
    if finding.scope == "cluster":
        return "it is about the cluster, not a node"
    if finding.status is Status.UNKNOWN:
        return "an unknown says nothing about the node"
    return "it is silenced" if finding.lead.silence else None


def own_problems(run: Run, node: str) -> list[Result]:
    return [r for finding in run.findings if not objection(finding) for r in finding.results if r.node == node]


def passed_over(run: Run, nodes: Collection[str]) -> Iterator[tuple[str, Finding, str]]:
    """The findings that are worse than a warning and get no action: where, what and why."""
    for finding in run.findings:
        affected = [node for node in finding.nodes if node in nodes]
        if (why := objection(finding)) and finding.status is not Status.WARN and (affected or not finding.nodes):
            yield fold(affected) or "cluster", finding, why
