"""The journal: what rackvet did to a node, written before it acts and completed afterwards."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum

from rackvet.model.result import Result, Status

HOOK_RUN = "hook-"  # begins the run id of what a Slurm hook did, which has no stored run


class Deed(str, Enum):
    DRAIN = "drain"
    REPAIR = "repair"  # all of it, from the drain to the verdict
    PLAYBOOK = "playbook"
    ESCALATE = "escalate"  # handed to a person, with a summary for the vendor
    RESUME = "resume"
    MAINTAIN = "maintain"  # one node's turn in a rollout, from the drain to the verdict


class Ending(str, Enum):
    UNFINISHED = "unfinished"  # still going, postponed or killed
    DONE = "done"
    FAILED = "failed"


@dataclass(frozen=True)
class Fault:
    """What it takes to know a problem again in another run."""

    check: str
    subject: str | None
    status: Status
    by_peers: bool = field(default=False, compare=False)
    params: str | None = field(default=None, compare=False)  # the check's, as JSON, where they are known
    for_technician: bool = field(default=False, compare=False)

    @classmethod
    def of(cls, result: Result) -> "Fault":
        return cls(result.check, result.subject, result.status, result.by_peers)


@dataclass(frozen=True)
class Entry:
    node: str
    deed: Deed
    who: str
    started: datetime
    why: str  # for a drain, exactly the reason that the scheduler was given
    run_id: str  # the run that called for it
    faults: tuple[Fault, ...] = ()
    playbook: str | None = None
    ending: Ending = Ending.UNFINISHED
    ended: datetime | None = None
    outcome: str = ""

    @property
    def by_hook(self) -> bool:
        return self.run_id.startswith(HOOK_RUN)
