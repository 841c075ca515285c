"""What a scheduler says of a node and of a job. Times are seconds since the epoch."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

SILENT = "Not responding"
_ADDED_BY_SLURM = re.compile(f"( : ({SILENT}|Node unexpectedly rebooted))+$")


@dataclass(frozen=True)
class NodeState:
    state: str  # in the scheduler's own words: IDLE+DRAIN, Ready,SchedulingDisabled
    schedulable: bool = True  # can be given work now; a node that is down but not drained may come back by itself
    drained: bool = False  # drained or cordoned: gets no new work until someone resumes it. It may still be busy.
    busy: bool = False
    parked: bool = False  # the scheduler has switched it off to save power, or has a reboot of it in hand
    reason: str | None = None  # why it is drained or down
    by: str | None = None
    since: float | None = None
    resources: Mapping[str, int] = field(default_factory=dict)  # Slurm's GRES, or Kubernetes' allocatable devices
    groups: tuple[str, ...] = ()  # Slurm's partitions, or Kubernetes' node roles
    jobs: tuple[str, ...] = ()  # job ids or pods, as far as the caller may see them
    own_job: str | None = None  # which of `jobs` is the caller's own allocation
    conditions: Mapping[str, str] = field(default_factory=dict)  # Kubernetes' abnormal ones, with their messages
    unready_daemons: Mapping[str, str] = field(default_factory=dict)  # by DaemonSet, what its pod here is doing
    labels: Mapping[str, str] = field(default_factory=dict)  # Kubernetes' on the node's place and on shared devices
    comment: str | None = None  # Slurm's free text on the node

    @property
    def given_reason(self) -> str:
        """Without what Slurm adds to it when the node goes away."""
        return _ADDED_BY_SLURM.sub("", self.reason or "")


@dataclass(frozen=True)
class ClusterState:
    """One reading of the scheduler, taken at the start of a run and stored with it."""

    scheduler: str  # slurm or kubernetes
    nodes: Mapping[str, NodeState] = field(default_factory=dict)
    problem: str | None = None  # why it could not be read; `nodes` is then empty

    @property
    def groups(self) -> dict[str, list[str]]:
        groups = {"all": list(self.nodes)} if self.nodes else {}
        for name, state in self.nodes.items():
            for group in set(state.groups) - {"all"}:
                groups.setdefault(group, []).append(name)
        return groups

    def of(self, names: Iterable[str]) -> "ClusterState":
        return replace(self, nodes={name: self.nodes[name] for name in names if name in self.nodes})


@dataclass(frozen=True)
class SchedulerJob:
    """A job that has started. The components of a heterogeneous job count as one job."""

    id: str
    state: str  # RUNNING, FAILED, NODE_FAIL...
    nodes: tuple[str, ...]
    started: float
    ended: float | None = None
    gpus: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # indexes by node, where the scheduler says
    number: str | None = None  # Slurm's plain number: an array task's own, or a heterogeneous job's first
    components: Mapping[str, int] = field(default_factory=dict)  # by node, in a heterogeneous job
    restarts: int = 0  # how often it was requeued
    is_earlier_attempt: bool = False  # all of this is about an attempt that failed, and not the latest
    outputs: tuple[str, ...] = ()  # globs of the files that it prints to, where the scheduler still knows them
    owner: int | None = None  # its user's id
