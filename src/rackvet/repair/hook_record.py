"""What a Slurm hook leaves in the scheduler, and how that enters a journal.

A node shares no folder with the head node, so the drain's reason says all that another rackvet has to know. The node's
Comment keeps its last few drains, for a head node that looks only after they have ended.
"""

import re
import time
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from enum import Enum

from rackvet.config.settings import Settings
from rackvet.model.journal import HOOK_RUN, Deed, Ending, Entry, Fault
from rackvet.model.result import Status
from rackvet.model.scheduling import NodeState
from rackvet.scheduler import SchedulerError, one_line
from rackvet.scheduler.slurm import Slurm
from rackvet.store.database import Database, StoreError
from rackvet.store.journal_table import add_missing

PREFIX = "rackvet:"
BARE_REASONS = ("Prolog error", "Epilog error")  # Slurm's own, for a hook that only exits 1
SLURM_SECONDS = 5.0
_LONGEST_SUMMARY = 120
_DRAINS_KEPT = 4
_CLAIM_SECONDS = 120  # a hook has been killed by then

_SEALED = re.compile(
    rf"{PREFIX} (.*) \(hook (\S+) (\d{{1,10}}) (\S+) (clears|stays|flaps) [0-9a-f]{{8}}\)(?: until (\d{{1,10}}))?"
)
_CLAIM = re.compile(rf"{PREFIX} about to drain at (\d{{1,10}})")
_UNSEALED = re.compile(rf"{PREFIX} ([\w.-]+): (?!.*\((?:run|hook) ).*")  # from a script that calls scontrol itself


class Outlook(str, Enum):
    CLEARS = "clears"  # the health check resumes the node once it is well
    STAYS = "stays"
    FLAPS = "flaps"


@dataclass(frozen=True)
class HookDrain:
    node: str
    hook: str
    began: int
    summary: str
    faults: tuple[Fault, ...]
    outlook: Outlook
    ended: int | None = None

    @classmethod
    def read(cls, node: str, text: str) -> "HookDrain | None":
        """None unless it is word for word what a hook wrote for this node: an edited reason is its editor's."""
        if not (found := _SEALED.fullmatch(text)):
            return None
        faults = tuple(_fault(word.rstrip("!"), word.endswith("!")) for word in found[4].split(","))
        ended = int(found[6]) if found[6] else None
        drain = cls(node, found[2], int(found[3]), found[1], faults, Outlook(found[5]), ended)
        return drain if str(drain) == text else None

    @property
    def run_id(self) -> str:
        return f"{HOOK_RUN}{self.began}"

    @property
    def reason(self) -> str:
        summary = one_line(one_line(self.summary).replace("|", "/")[:_LONGEST_SUMMARY])
        checks = ",".join(dict.fromkeys(fault.check + "!" * fault.for_technician for fault in self.faults))
        text = f"{PREFIX} {summary} (hook {self.hook} {self.began} {checks} {self.outlook.value}"
        return f"{text} {zlib.crc32(f'{self.node} {text}'.encode()):08x})"

    def __str__(self) -> str:
        return self.reason + (f" until {self.ended}" if self.ended else "")

    def entries(self) -> Iterator[Entry]:
        who = f"{self.hook}@{self.node}"
        yield _entry(self.node, Deed.DRAIN, who, self.began, self.reason, self.run_id, self.faults)
        if self.ended:
            who = f"health-check@{self.node}"
            yield _entry(self.node, Deed.RESUME, who, self.ended, "it was well again", self.run_id)


@dataclass(frozen=True)
class Trail:
    """A node's Comment."""

    drains: tuple[HookDrain, ...] = ()
    claimed: int | None = None  # when its hook asked for a place under the cap

    @classmethod
    def read(cls, node: str, state: NodeState) -> "Trail | None":
        """None where the site uses the Comment for something else."""
        trail = cls()
        for item in state.comment.split(" | ") if state.comment else ():
            if claim := _CLAIM.fullmatch(item):
                trail = replace(trail, claimed=int(claim[1]))
            elif drain := HookDrain.read(node, item):
                trail = trail.with_drain(drain)
            else:
                return None
        return trail

    @property
    def is_claiming(self) -> bool:
        return self.claimed is not None and abs(time.time() - self.claimed) < _CLAIM_SECONDS

    def with_drain(self, drain: HookDrain) -> "Trail":
        others = (other for other in self.drains if other.began != drain.began)
        return replace(self, drains=(*others, drain)[-_DRAINS_KEPT:])

    def __str__(self) -> str:
        claim = [f"{PREFIX} about to drain at {self.claimed}"] if self.claimed else []
        return " | ".join([*map(str, self.drains), *claim])


def sealed_drain(node: str, state: NodeState) -> HookDrain | None:
    """The node's present drain, if `gate --hook` made it. One that had ended and is set again does not count."""
    drain = HookDrain.read(node, state.given_reason) if state.drained else None
    trail = Trail.read(node, state) or Trail()
    is_over = drain and any(past.ended for past in (drain, *trail.drains) if past.began == drain.began)
    return None if is_over else drain


def hook_drain(node: str, state: NodeState) -> Entry | None:
    """The node's present drain, if any hook made it, as a journal would have it."""
    if drain := sealed_drain(node, state):
        return next(drain.entries())
    reason = state.given_reason
    unsealed = _UNSEALED.fullmatch(reason) if state.by == "root" else None
    if not (state.drained and state.since and (unsealed or reason in BARE_REASONS)):
        return None
    faults = [_fault(unsealed[1], False)] if unsealed else []
    return _entry(node, Deed.DRAIN, f"hook@{node}", state.since, reason, f"{HOOK_RUN}{state.since:.0f}", faults)


def record(database: Database, states: Mapping[str, NodeState]) -> None:
    """Adds to the journal what these states tell of the hooks, and it lacks."""
    told = []
    for node, state in states.items():
        trail = Trail.read(node, state) or Trail()
        told += [
            *(entry for drain in trail.drains for entry in drain.entries()),
            *filter(None, [hook_drain(node, state)]),
        ]

    def missing(journal: Sequence[Entry]) -> list[Entry]:
        known = {(e.node, e.deed, e.run_id) for e in journal if e.ending is not Ending.FAILED}
        new = list({key: e for e in told if (key := (e.node, e.deed, e.run_id)) not in known}.values())
        return [*new, *_ended_by_others([*journal, *new], states)]

    try:
        add_missing(database, missing)
    except StoreError as error:
        database.warn(f"what the hooks have drained was not added to the journal: {error}")


def catch_up(database: Database, settings: Settings) -> None:
    """For a command that shows the journal. It does without a Slurm that is down."""
    if settings.scheduler == "slurm":
        try:
            record(database, Slurm(SLURM_SECONDS).states())
        except SchedulerError as error:
            database.warn(f"the hooks' latest drains may be missing: {error}")


def _ended_by_others(journal: Sequence[Entry], states: Mapping[str, NodeState]) -> Iterator[Entry]:
    """Nothing says when such a node came back, so it is dated now."""
    changes = defaultdict(list)
    for entry in journal:
        if entry.deed in (Deed.DRAIN, Deed.RESUME) and entry.ending is Ending.DONE:
            changes[entry.node].append(entry)
    for node, entries in changes.items():
        last = max(entries, key=lambda entry: (entry.started, entry.deed is Deed.RESUME))
        is_open = not any((entry.deed, entry.run_id) == (Deed.RESUME, last.run_id) for entry in entries)
        if last.by_hook and is_open and node in states and not states[node].drained:
            yield _entry(node, Deed.RESUME, "someone", time.time(), "it was found back in service", last.run_id)


def _fault(check: str, for_technician: bool) -> Fault:
    return Fault(check, None, Status.FAIL, for_technician=for_technician)


def _entry(node: str, deed: Deed, who: str, when: float, why: str, run_id: str, faults: Sequence[Fault] = ()) -> Entry:
    moment = datetime.fromtimestamp(when, timezone.utc)
    return Entry(node, deed, who, moment, why, run_id, tuple(faults), ending=Ending.DONE, ended=moment)
