"""What checks conclude, and the findings that group it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import Enum
from functools import cached_property
from typing import Any

from rackvet.model.parts import Component, Group

NO_CODE = "problem"  # of a warning or failure whose check gave no code
NO_EVIDENCE = "no-evidence"  # the same for an unknown
BLOCKED = "blocked"  # of a skip that another check's problem caused


class Status(str, Enum):
    """Listed from the least to the most serious."""

    SKIP = "skip"
    PASS = "pass"
    WARN = "warn"
    UNKNOWN = "unknown"
    FAIL = "fail"

    @property
    def rank(self) -> int:
        return _RANKS[self]

    @cached_property
    def is_problem(self) -> bool:
        return self not in (Status.SKIP, Status.PASS)


_RANKS = {status: rank for rank, status in enumerate(Status)}
USUAL_CODES = {Status.WARN: NO_CODE, Status.FAIL: NO_CODE, Status.UNKNOWN: NO_EVIDENCE}


def worst(statuses: Iterable[Status]) -> Status:
    return max(statuses, key=_RANKS.__getitem__, default=Status.SKIP)


class Action(str, Enum):
    WATCH = "watch"
    CHECK_APPLICATION = "check-application"
    FIX_CONFIG = "fix-config"
    RESTART_SERVICE = "restart-service"
    RESET_GPU = "reset-gpu"
    REBOOT = "reboot"
    INSPECT_HARDWARE = "inspect-hardware"
    REPLACE_HARDWARE = "replace-hardware"
    CHECK_FABRIC = "check-fabric"


@dataclass(frozen=True)
class CommonCause:
    """What it means when many nodes report the same thing: their results fold under one cluster finding."""

    summary: str
    action: Action
    advice: str
    min_nodes: int
    min_share: float = 0.0  # of the nodes that the check did not skip
    node_status: Status | None = None  # replaces the nodes' own status, where the cause clears them of blame
    usual: bool = False  # likelier than a fault of the node even if only one is seen, so the gate drains nothing for it
    code: str | None = field(default=None, compare=False)
    group: Group | None = None  # what the finding is about, such as a switch; the engine fills in its nodes


class Change(str, Enum):
    NEW = "new"
    WORSE = "worse"
    ONGOING = "ongoing"
    CLEARED = "cleared"


def is_worth_telling(change: str | None, returns: int) -> bool:
    """A problem that comes and goes is told at its first return, and then only if it gets worse."""
    if change == Change.CLEARED:
        return not returns
    return change == Change.WORSE or (change != Change.ONGOING and returns < 2)


@dataclass(frozen=True)
class SilencedPart:
    node: str | None
    check: str
    subject: str | None
    part: str


@dataclass(frozen=True)
class Silence:
    nodes: str
    check: str  # a glob
    until: datetime
    reason: str
    author: str
    parts: tuple[SilencedPart, ...] = ()  # those that were at fault when it was made


@dataclass(frozen=True)
class Result:
    status: Status
    summary: str
    subject: str | None = None
    observed: Any = None
    expected: Any = None
    action: Action | None = None
    advice: str = ""
    command: str = ""  # the next one to type; here and in `advice`, {node} stands for an affected node
    part: str | None = None  # a UUID or serial that follows the part when it moves
    explains: tuple[str, ...] = ()  # globs of the checks whose trouble on this node is likely a symptom of this
    see_also: tuple[str, ...] = ()  # checks whose result for this node is shown with the finding, even if it is a pass
    common_cause: CommonCause | None = None
    # The engine fills in the rest.
    node: str | None = None
    check: str = ""
    by_peers: bool = False  # only the comparison with other nodes shows it
    change: Change | None = None  # None where there was no history to compare with
    first_seen: datetime | None = None
    silence: Silence | None = None
    # Given by the check, and last because plugins may pass the others by position.
    code: str | None = None  # the engine puts the check's name before it: gpu.power/wrong-limit
    component: Component | None = None
    group: Group | None = None
    returns: int = 0  # how often it has come back soon after it cleared; the engine counts
    is_hearsay: bool = False  # it rests on what a job printed, which its user controls, so nothing acts on it

    @property
    def is_news(self) -> bool:
        return self.status.is_problem and not self.silence and is_worth_telling(self.change, self.returns)

    @property
    def code_or_usual(self) -> str | None:
        """A problem always has one, even in a run that was stored before there were codes."""
        usual = USUAL_CODES.get(self.status)
        return self.code or (usual and f"{self.check}/{usual}")

    @property
    def short_code(self) -> str | None:
        """Without the check's name."""
        return self.code and self.code.rpartition("/")[2]

    def on(self, node: str) -> "Result":
        """Pin a fleet check's result on one node; otherwise it is about the whole cluster."""
        return replace(self, node=node)

    def within(self, group: Group) -> "Result":
        """Make a fleet check's result one about a rack, a switch or the like. It explains only that group's nodes."""
        return replace(self, node=None, group=group)


@dataclass(frozen=True)
class Finding:
    """Equal results from one or more nodes, with the symptoms that they explain."""

    results: tuple[Result, ...]
    nodes: tuple[str, ...]
    symptoms: tuple["Finding", ...] = ()

    @property
    def lead(self) -> Result:
        return self.results[0]

    @property
    def status(self) -> Status:
        return self.lead.status

    @property
    def scope(self) -> str:
        return "node" if self.lead.node else "cluster"
