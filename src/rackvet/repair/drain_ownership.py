"""Whose a drain is. Every change to the scheduler goes through here: read, journal, act, and read back."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple

from rackvet.model.journal import Deed, Entry, Fault
from rackvet.model.nodeset import fold
from rackvet.model.scheduling import SILENT, NodeState
from rackvet.repair.hook_record import BARE_REASONS, PREFIX, hook_drain
from rackvet.repair.journal_writer import Journal, Postponed, Stopped
from rackvet.scheduler import Scheduler, one_line

RIVAL_SECONDS = 10.0  # how long another rackvet gets to withdraw a drain that went over the cap
_LONGEST_SUMMARY = 160


class DrainOwnership:
    def __init__(
        self, scheduler: Scheduler, journal: Journal, cap_for: Callable[[int], int], *, take_over: bool
    ) -> None:
        self._scheduler = scheduler
        self._journal = journal
        self.states = scheduler.nodes()  # as the plan saw them
        self.cap = cap_for(len(self.states))
        self._may_take_over = dict(self.states) if take_over else {}

    def refresh(self) -> None:
        self.states = self._scheduler.nodes()

    def read(self, node: str) -> NodeState:
        return self._known(node, self._scheduler.nodes().get(node))

    def our_drain(self, node: str, state: NodeState) -> Entry | None:
        return self.firm_drain(node, state) or hook_drain(node, state)

    def firm_drain(self, node: str, state: NodeState) -> Entry | None:
        """One that no hook will lift. The reason has to be, word for word, one that this journal gave."""
        drains = self._journal.since_resume(node, Deed.DRAIN) if state.drained else []
        return next((entry for entry in reversed(drains) if entry.why == state.given_reason), None)

    def faults(self, node: str, state: NodeState) -> tuple[Fault, ...]:
        """What rackvet holds the node for."""
        drain = self.our_drain(node, state)
        return drain.faults if drain else ()

    def holds_for(self, node: str, state: NodeState, faults: Sequence[Fault]) -> bool:
        """Whether our drain names all of these. One that it does not name would not be checked before a resume."""
        drain = self.firm_drain(node, state)
        return bool(drain and _distinct(faults).keys() <= _distinct(drain.faults).keys())

    def held(self) -> set[str]:
        return held_by_rackvet(self.states)

    def foreign(self, node: str, state: NodeState) -> str | None:
        """Describes someone else's drain. A node that was set down with a reason counts as one."""
        if self.our_drain(node, state) or not (state.drained or state.reason not in (None, SILENT)):
            return None
        return f"{'drained' if state.drained else 'set down'} by {state.by or 'someone'}: {state.reason or 'no reason'}"

    def require_leave(self, node: str, state: NodeState | None) -> NodeState:
        """--take-over covers only the drain that the plan showed, and not one that came later."""
        state = self._known(node, state)
        self.require_unparked(state)
        shown = self._may_take_over.get(node)
        if (foreign := self.foreign(node, state)) and not (shown and self.foreign(node, shown) == foreign):
            raise Stopped(f"{foreign}; left alone" + ("" if shown else ", unless you give --take-over"))
        return state

    def require_unparked(self, state: NodeState) -> None:
        """Such a node is silent on purpose, and a resume would cancel a reboot that someone has asked for."""
        if state.parked:
            raise Postponed(f"{self._scheduler.name} has its power or a reboot in hand ({state.state}); left alone")

    def drain(self, node: str, summary: str, run_id: str, faults: Sequence[Fault]) -> str:
        """Returns the reason, which the run's id makes unique. A new reason keeps the faults of our last."""
        return self.drain_with(node, one_line(f"{PREFIX} {summary[:_LONGEST_SUMMARY]} (run {run_id})"), run_id, faults)

    def drain_with(self, node: str, reason: str, run_id: str, faults: Sequence[Fault]) -> str:
        before = self._scheduler.nodes()
        state = self.require_leave(node, before.get(node))
        held = held_by_rackvet(before)
        if node not in held and len(held) >= self.cap:
            raise Stopped(f"was not drained: rackvet now holds {fold(held)}, and the cap is {self.cap}")
        foreign = self.foreign(node, state)
        faults = list(_distinct([*self.faults(node, state), *faults]).values())
        with self._journal.begin(node, Deed.DRAIN, reason, run_id, faults) as act:
            act.outcome = f"took over a node that was {foreign}" if foreign else ""
            self._scheduler.drain(node, reason)
            if not self.our_drain(node, after := self.read(node)):
                raise Stopped(f"the drain did not hold: the node is {after.state}, reason: {after.reason or 'none'}")
            if node not in held and (rivals := self._rivals(node, held)):
                self._withdraw(node, state)
                raise Stopped(f"was put back: another rackvet drained {fold(rivals)} too, over the cap of {self.cap}")
        return reason

    def _rivals(self, node: str, held_before: set[str]) -> set[str]:
        """The drains that came with ours and took the count over the cap.

        No scheduler has a lock, so a drain stands only once a later reading is within the cap. The first node by name
        waits for the others to withdraw, or else all would.
        """
        deadline = time.monotonic() + RIVAL_SECONDS
        while len(held := held_by_rackvet(self._scheduler.nodes())) > self.cap:
            newcomers = held - held_before
            has_place = node in sorted(newcomers)[: max(0, self.cap - len(held & held_before))]
            if not has_place or time.monotonic() >= deadline:
                return newcomers - {node}
            time.sleep(RIVAL_SECONDS / 20)
        return set()

    def _withdraw(self, node: str, was: NodeState) -> None:
        if not self.our_drain(node, self.read(node)):
            return
        if self.foreign(node, was):  # it was out of service before, and stays so
            self._scheduler.drain(node, was.reason or "no reason")
        else:
            self._scheduler.resume(node)

    def resume(self, node: str, why: str, run_id: str, *, only_from: str | None = None) -> None:
        """`only_from` is the reason that the node has to have still."""
        state = self.require_leave(node, self.read(node))
        if only_from not in (None, state.given_reason):
            raise Stopped(f"its reason has changed meanwhile, to: {state.reason or 'none'}")
        foreign = self.foreign(node, state)
        with self._journal.begin(node, Deed.RESUME, why, run_id) as act:
            if not (state.drained or foreign):
                act.outcome = "it was no longer drained"
                return
            act.outcome = f"took over a node that was {foreign}" if foreign else ""
            self._scheduler.resume(node)
            if (after := self.read(node)).drained:
                raise Stopped(f"the resume did not hold: the node is {after.state}, reason: {after.reason or 'none'}")

    def _known(self, node: str, state: NodeState | None) -> NodeState:
        if state is None:
            raise Stopped(f"{self._scheduler.name} has no node named {node}, so there is no telling what runs on it")
        return state


def held_by_rackvet(states: Mapping[str, NodeState]) -> set[str]:
    """For the cap, which also counts what rackvet drained from another account, head node or hook."""
    reasons = {node: state.given_reason for node, state in states.items() if state.drained}
    return {node for node, reason in reasons.items() if reason.startswith(PREFIX) or reason in BARE_REASONS}


def _distinct(faults: Sequence[Fault]) -> dict[object, Fault]:
    return {astuple(fault): fault for fault in faults}
