"""One run of a runbook, judged."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

from rackvet.model.exhibits import fitting_rows
from rackvet.model.findings import find_causes, group_findings
from rackvet.model.parts import Measure
from rackvet.model.result import Finding, Result, Status, worst
from rackvet.model.scheduling import ClusterState, SchedulerJob

# Runs and runbooks from before the key `shows` got their sections by their names.
_SHOWN_WITHOUT_THE_KEY = {"triage": ("suspects", "exclude"), "preflight": ("exclude",)}
_EXIT_CODES = {"node": 1, "fabric": 1, "undecided": 3}  # by the cause of a job's ending


def are_simulated(labels: Sequence[Mapping[str, str]]) -> bool:
    """By the label that the demo's inventory gives each of its nodes."""
    return bool(labels) and all(own.get("simulated") == "yes" for own in labels)


@dataclass(frozen=True)
class Run:
    id: str
    runbook: str
    started: datetime
    duration: float
    profiles: Mapping[str, str]  # by node, in display order
    checks: tuple[str, ...]
    results: tuple[Result, ...]
    kind: str = "run"  # or inspect, replay or bundle, which did not look at a node from here
    interrupted: bool = False
    cleared: tuple[Result, ...] = ()  # as they were last seen
    exhibits: Mapping[str, list[Any]] = field(default_factory=dict)
    cluster: ClusterState | None = None  # what the scheduler said of these nodes at the start
    job: SchedulerJob | None = None
    labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # by node, for those that have any
    measurements: tuple[Measure, ...] = ()  # one for each part; the store keeps them apart from the run
    shows: tuple[str, ...] | None = None  # the special sections that its runbook asked for

    @cached_property
    def findings(self) -> list[Finding]:
        return group_findings(self.results, find_causes(self.results))

    @cached_property
    def statuses(self) -> dict[str, Status]:
        """A node on which every check was skipped has the status skip."""
        by_node = defaultdict(set)
        for result in self.results:
            by_node[result.node].add(result.status)
        return {node: worst(by_node[node]) for node in self.profiles}

    @cached_property
    def verdict(self) -> Status:
        """A silenced problem counts as a warning here, and not at all for the exit code."""
        status = worst({Status.WARN if result.silence else result.status for result in self.results})
        return Status.UNKNOWN if status is Status.SKIP else status

    def rows_of(self, name: str) -> list[Any]:
        """The rows of a built-in section, without any that a plugin gave in another shape."""
        return fitting_rows(name, self.exhibits.get(name, []))

    @cached_property
    def sections(self) -> frozenset[str]:
        """Those that the runbook asked for, and those for which the checks gave rows."""
        asked = _SHOWN_WITHOUT_THE_KEY.get(self.runbook, ()) if self.shows is None else self.shows
        has_suspects = self.exhibits.get("suspects") == [] or self.rows_of("suspects")
        given = {"suspects": has_suspects, "exclude": has_suspects or self.job, "certificate": self.rows_of("contents")}
        return frozenset({*asked, *(section for section, rows in given.items() if rows)})

    @property
    def is_simulated(self) -> bool:
        return are_simulated([self.labels.get(node, {}) for node in self.profiles])

    @property
    def is_triage(self) -> bool:
        return "suspects" in self.sections

    @cached_property
    def ending(self) -> dict[str, Any] | None:
        """Why a triage's job ended."""
        return next(iter(self.rows_of("ending")), None) if self.is_triage else None

    @property
    def has_news(self) -> bool:
        return any(result.is_news for result in (*self.cleared, *(finding.lead for finding in self.findings)))

    def exit_code(self, *, strict: bool = False) -> int:
        if self.interrupted:
            return 130
        warns = any(result.status is Status.WARN and not result.silence for result in self.results)
        has_other_fault = "recognised" in self.exhibits and self.verdict is Status.FAIL  # `inspect` read more than logs
        if self.ending and self.ending["from_output"] and not has_other_fault:
            return _EXIT_CODES.get(self.ending["cause"], int(strict and warns))
        if self.verdict is Status.FAIL or (strict and warns):
            return 1
        return 3 if self.verdict is Status.UNKNOWN else 0
