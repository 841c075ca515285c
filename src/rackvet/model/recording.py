"""A run with all that it takes to explain it, or to judge it again."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from rackvet.model.node import Node, Profile
from rackvet.model.parts import Measure
from rackvet.model.probe import Evidence
from rackvet.model.result import Silence, Status
from rackvet.model.run import Run
from rackvet.model.trends import Trend

CLUSTER = "*"  # in place of a node's name, for what is remembered of the whole cluster


def cluster_memory(check: str) -> str:
    """The key under which one node's record keeps that memory, for a replay."""
    return f"cluster {check}"


def own_memory(check: str) -> str:
    """The key for what this runbook's own last run remembered, where another runbook has moved it since."""
    return f"own {check}"


@dataclass
class NodeRecord:
    """All the inputs of judging one node."""

    now: float | None = None
    memories: Mapping[str, Any] = field(default_factory=dict)  # by check id, from earlier runs
    evidence: dict[str, Evidence] = field(default_factory=dict)  # by probe key
    past: dict[str, list[Trend]] = field(default_factory=dict)  # by check id, from earlier runs


@dataclass(frozen=True)
class RecordedCheck:
    rule: str
    params: Mapping[str, Any]
    probes: tuple[str, ...]
    burns_in: bool = False
    name: str = ""  # the check's own, where the runbook gave it another id

    @property
    def set_params(self) -> dict[str, Any]:
        return {name: value for name, value in self.params.items() if value not in (None, "", [], {})}


@dataclass(frozen=True)
class RecordedVariant:
    """What differed for nodes that had variables of their own."""

    nodes: tuple[str, ...]
    cohort: str
    values: Mapping[str, Any]
    checks: Mapping[str, RecordedCheck]


@dataclass(frozen=True)
class RecordedPlan:
    """The resolved plan. It holds nothing of how to log in to a node or a BMC."""

    runbook: Mapping[str, Any]
    checks: Mapping[str, RecordedCheck]
    commands: Mapping[str, str]  # by probe key
    profiles: Mapping[str, Profile]
    set_profiles: Mapping[str, str]  # by node, where it was not left to detection
    groups: Mapping[str, str]  # as node sets
    silences: tuple[Silence, ...] = ()
    partners: tuple[str, ...] = ()
    labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # the inventory's, by node
    variants: tuple[RecordedVariant, ...] = ()

    def check_on(self, node: str | None, check: str) -> RecordedCheck | None:
        """With the parameters and probes that it had on this node."""
        own = (variant.checks.get(check) for variant in self.variants if node in variant.nodes)
        return next(own, None) or self.checks.get(check)

    def as_it_was(self, node: Node) -> Node:
        """With the labels and variables that it had in this run."""
        own = next(
            (variant for variant in self.variants if node.name in variant.nodes), RecordedVariant((), "", {}, {})
        )
        return replace(node, labels=self.labels.get(node.name, {}), variables=own.values, cohort=own.cohort)


@dataclass(frozen=True)
class RunSummary:
    id: str
    runbook: str
    started: datetime
    duration: float
    verdict: Status
    nodes: str
    counts: Mapping[str, int]  # of nodes, by status
    interrupted: bool = False


@dataclass(frozen=True)
class Recording:
    run: Run
    plan: RecordedPlan
    record: Callable[[str], NodeRecord]  # unpacks one node's evidence; all of it at once may not fit in memory
    trend: Sequence[RunSummary] = ()  # the same runbook's recent runs up to this one, oldest first
    stored_measurements: Callable[[], Sequence[Measure]] = tuple  # the store keeps them apart from the run
