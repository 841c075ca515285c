"""One node's time out of service: drain, wait, run playbooks, verify and resume. What to run is the caller's choice."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from pathlib import Path
from typing import Protocol

from rackvet.collect.ansible import Ansible
from rackvet.model.journal import Deed, Ending, Fault
from rackvet.model.node import Node
from rackvet.model.result import Result
from rackvet.repair.checking import describe
from rackvet.repair.drain_ownership import DrainOwnership
from rackvet.repair.journal_writer import Act, Postponed, Stopped
from rackvet.repair.operation import Operation
from rackvet.repair.rules import rules, shipped_playbook
from rackvet.repair.run_playbook import SitePlay, run_playbook

POLL_SECONDS = 20.0  # each poll lists the whole cluster, for each node that is waited for
SETTLE_SECONDS = 600.0


class Outage:
    """With no scheduler there is no `ownership`: nothing is drained or resumed, and the node is asked if it is idle."""

    def __init__(
        self,
        operation: Operation,
        ownership: DrainOwnership | None,
        ansible: Ansible,
        node: Node,
        run_id: str,
        *,
        is_repair: bool = True,
    ) -> None:
        self.answers = True  # whether the node took a login when it was last looked at
        self.has_waited = False
        self._operation = operation
        self._ownership = ownership
        self._ansible = ansible
        self._node = node
        self._run_id = run_id
        self._next, self._done = ("the next repair", "repaired") if is_repair else ("the same command", "maintained")

    def say(self, text: str) -> None:
        self._operation.say(self._node.name, text)

    def drain(self, summary: str, faults: Sequence[Fault]) -> str | None:
        """Also gives a drained node a new reason. Returns the reason."""
        return self._ownership.drain(self._node.name, summary, self._run_id, faults) if self._ownership else None

    def is_free(self, *, give_up: bool) -> bool:
        """False while the node has jobs."""
        if not (jobs := self.jobs()):
            return True
        if give_up:
            raise Postponed(f"still runs {jobs}; it stays drained, and {self._next} takes it up")
        if not self.has_waited:
            self.say(f"waiting for {jobs} to end")
        self.has_waited = True
        return False

    def jobs(self) -> str | None:
        """Also makes sure that the node is still drained, and by rackvet."""
        if not self._ownership:
            return None
        state = self._ownership.read(self._node.name)
        if not self._ownership.firm_drain(self._node.name, state):
            now = self._ownership.foreign(self._node.name, state) or "resumed by someone else"
            raise Postponed(f"was {now} meanwhile; left alone")
        self._ownership.require_unparked(state)
        return (f"job {', '.join(state.jobs[:8])}" if state.jobs else "a job") if state.busy else None

    def require_idle(self, why: str) -> None:
        """For before each playbook, since work may have started during the last."""
        if jobs := self.jobs():
            raise Postponed(f"runs {jobs} again; it stays drained, and {self._next} takes it up")
        if not self._ownership and self.answers:
            try:
                self.play(shipped_playbook(rules().idle_check), why, {})
            except Stopped as stop:
                raise Postponed(f"may be at work, so it was not {self._done}: {stop}") from None

    def play(
        self,
        playbook: Path,
        why: str,
        variables: Mapping[str, object],
        faults: Iterable[Fault] = (),
        *,
        with_bmc: bool = False,
        site: SitePlay | None = None,
    ) -> None:
        """If it runs to its end, it counts as a repair of `faults`."""
        node, name = self._node, playbook.stem
        given = {
            **variables,
            "rackvet_scheduler": self._operation.settings.scheduler or "none",
            "rackvet_only_if_off": not (self._ownership or self.answers),
            **({} if self._operation.settings.sudo else {"ansible_become": False}),
        }
        bmc = node.bmc if with_bmc else None
        with self._operation.journal.begin(node.name, Deed.PLAYBOOK, why, self._run_id, faults, name):
            run_playbook(self._ansible, playbook, node, given, bmc, lambda task: self.say(f"{name}: {task}"), site)

    def verify(
        self,
        look: Callable[[], list[Result]],
        known: Set[Fault],
        *,
        has_booted: Callable[[], bool],
        seconds: float | None = None,
    ) -> list[Result]:
        """What `look` finds in the way. Links and services take minutes after a boot, so what is new gets time."""
        self.say("checking it again")
        seconds = SETTLE_SECONDS if seconds is None else seconds
        deadline = time.monotonic() + seconds
        while True:
            found = look()
            if not found or known & set(map(Fault.of, found)) or not has_booted() or time.monotonic() >= deadline:
                return found
            self.say(f"waiting for it to settle: {describe(found)}")
            time.sleep(seconds / 20)

    def resume(self, why: str, turn: Act) -> None:
        """Also ends the entry of the whole repair or maintenance."""
        if self._ownership:
            self._ownership.resume(self._node.name, why, self._run_id)
        turn.end(Ending.DONE, "it passed its checks")
        self.say("it passes its checks" + (", and was resumed" if self._ownership else ""))


class Work(Protocol):
    node: str

    def finish(self, *, give_up: bool) -> bool:
        """False while the node has jobs."""


def finish_in_turn(operation: Operation, waiting: Sequence[Work], seconds: float) -> None:
    """One node at a time, whichever is free of jobs first."""
    deadline = time.monotonic() + seconds
    while waiting:
        is_late = time.monotonic() >= deadline
        busy = []
        for work in waiting:
            with operation.attending(work.node):
                if not work.finish(give_up=is_late):
                    busy.append(work)
        if waiting := busy:
            time.sleep(max(0, min(POLL_SECONDS, deadline - time.monotonic())))
