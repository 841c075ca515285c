"""One node's turn in a rollout. The steps themselves are in outage.py, and the order of the nodes in rollout.py."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from rackvet.collect.ansible import Ansible
from rackvet.engine.plan import Plan
from rackvet.model.journal import Deed, Ending, Entry, Fault
from rackvet.model.node import Node
from rackvet.model.recording import Recording
from rackvet.model.result import Result, Status
from rackvet.repair.candidates import fault_of
from rackvet.repair.checking import answers, boot_id, describe, look_at, obstacles, unchecked
from rackvet.repair.drain_ownership import DrainOwnership
from rackvet.repair.guards import is_controller
from rackvet.repair.journal_writer import Act, Postponed, Stopped
from rackvet.repair.operation import Operation
from rackvet.repair.outage import Outage
from rackvet.repair.rules import rules, shipped_playbook
from rackvet.repair.run_playbook import SitePlay
from rackvet.scheduler import SchedulerError

_SETTLE_LOOKS = 20
_IDLE = "maintenance needs an idle node"


@dataclass(frozen=True)
class Procedure:
    """What every node goes through."""

    playbook: Path
    extra: Mapping[str, str]
    reboot: bool
    plan: Plan  # of the runbook that verifies, for all the nodes
    wait: float
    settle: float
    warn: Callable[[str], None]

    @property
    def why(self) -> str:
        return f"maintenance: {self.playbook.stem}"


class NodeMaintenance(ExitStack):
    """The node stays locked until it is closed."""

    _act: Act  # from `begin` on

    def __init__(
        self,
        operation: Operation,
        ownership: DrainOwnership | None,
        ansible: Ansible,
        procedure: Procedure,
        node: Node,
        run_id: str,
    ) -> None:
        super().__init__()
        self.node = node.name
        self._operation = operation
        self._ownership = ownership
        self._ansible = ansible
        self._procedure = procedure
        self._node = node
        self._run_id = run_id
        self._outage = Outage(operation, ownership, ansible, node, run_id, is_repair=False)
        self._why = procedure.why
        self._faults: Sequence[Fault] = ()
        self._boot_id: str | None = None
        self._was_in_service = False
        self._played: list[Entry] = []  # by an earlier command, which was cut short
        self._give_up_at = 0.0

    def check_leave(self, unfinished: Entry | None, repair: Entry | None) -> None:
        """Raises Stopped for a node that is not this command's to take. The arguments are its open entries."""
        self._faults = [fault for entry in (unfinished, repair) if entry for fault in entry.faults]
        is_held = bool(repair)
        self._was_in_service = not (unfinished or repair)
        if self._ownership:
            state = self._ownership.require_leave(self.node, self._ownership.states.get(self.node))
            drain = self._ownership.our_drain(self.node, state)
            self._faults = drain.faults if drain else ()
            is_held = bool(drain and not (unfinished and drain.run_id == unfinished.run_id))
            self._was_in_service = not (unfinished or state.drained or self._ownership.foreign(self.node, state))
        if is_held and not self._operation.take_over:
            raise Stopped("is out of service for something else; left alone, unless you give --take-over")
        if lacking := unchecked(self._procedure.plan.steps_for(self._node), self._faults if is_held else ()):
            raise Stopped(f"was drained for {', '.join(lacking)}, which --verify lacks or runs another way; left alone")
        self._refuse_controller()

    def begin(self, unfinished: Entry | None) -> None:
        self._operation.claim(self.node, until=self)
        self._played = self._plays_since_verdict() if unfinished else []
        self._greet(patience=self._procedure.settle if self._played else 0)
        if not self._ownership:
            self._outage.require_idle(_IDLE)
        self._act = self._operation.journal.begin(self.node, Deed.MAINTAIN, self._why, self._run_id, self._faults)
        with self._act.ending_on_error():
            try:
                if reason := self._outage.drain(self._why, self._faults):
                    self._outage.say(f"drained: {reason}")
            except Stopped as stop:  # which is no verdict on the playbook
                raise Postponed(str(stop)) from None
        self._give_up_at = time.monotonic() + self._procedure.wait

    def is_free(self) -> bool:
        """A scheduler may well be restarted during a wait of hours."""
        is_late = time.monotonic() >= self._give_up_at
        with self._act.ending_on_error():
            try:
                return self._outage.is_free(give_up=is_late)
            except SchedulerError as error:
                if is_late:
                    raise
                self._outage.say(f"{error}; still waiting")
                return False

    def play(self, interrupted: threading.Event) -> None:
        """It may run beside other nodes', in a thread."""
        procedure = self._procedure
        done = sum(entry.ending is Ending.DONE for entry in self._played)
        if done < 1:
            self._outage.play(procedure.playbook, self._why, {}, site=SitePlay(procedure.extra, interrupted))
        if procedure.reboot and done < 2:
            self._outage.require_idle(_IDLE)
            self._outage.play(shipped_playbook("reboot"), self._why, {}, site=SitePlay({}, interrupted))

    def finish(self, play_error: BaseException | None) -> None:
        """Raises Stopped unless the node is back in service."""
        with self._act.ending_on_error():
            if type(play_error) is Stopped:
                self._fail(str(play_error), ())
            if play_error:
                raise play_error
            self._verify()
            self._outage.resume(f"it passed {self._procedure.plan.runbook.name} after {self._why}", self._act)

    def put_back(self) -> None:
        """For a node that was still waiting for its jobs when the rollout stopped."""
        if self._ownership and self._was_in_service:
            self._outage.jobs()  # for its check that the drain is still ours
            self._act.end(Ending.UNFINISHED, "the rollout stopped before its turn")
            self._ownership.resume(self.node, "the rollout stopped before its turn", self._run_id)
            self._outage.say("was resumed untouched")

    def _plays_since_verdict(self) -> list[Entry]:
        plays: list[Entry] = []
        is_open = False
        for entry in self._operation.journal.entries(self.node):
            if entry.deed is Deed.MAINTAIN or (entry.deed, entry.ending) == (Deed.RESUME, Ending.DONE):
                is_open = (entry.deed, entry.run_id, entry.ending) == (Deed.MAINTAIN, self._run_id, Ending.UNFINISHED)
                plays = plays if is_open else []
            elif is_open and (entry.deed, entry.why) == (Deed.PLAYBOOK, self._why):
                plays.append(entry)
        return plays

    def _greet(self, patience: float) -> None:
        """A node that is not there is not drained. One whose turn was cut short may still be booting."""
        plan = self._procedure.plan
        if not (logins := tuple(step for step in plan.steps if step.judges_the_login)):
            return
        deadline = time.monotonic() + patience
        while not answers(look := self._look(replace(plan, steps=logins)), self.node):
            if time.monotonic() >= deadline:
                raise Stopped("takes no login; left alone")
            self._outage.say("waiting for it to take a login")
            time.sleep(patience / _SETTLE_LOOKS)
        self._boot_id = boot_id(look, self.node)
        self._refuse_controller()

    def _refuse_controller(self) -> None:
        if self._procedure.reboot and is_controller(self._node, self._boot_id, self._ansible.ssh):
            raise Stopped("is the controller itself, which is never rebooted; left alone")

    def _look(self, plan: Plan) -> Recording:
        """Without the other nodes, most of which differ from it until the rollout has ended."""
        nodes = tuple(node for node in plan.nodes if node.name in {self.node, *plan.partners})
        return look_at(replace(plan, nodes=nodes, request=None), self._operation.settings, self._procedure.warn)

    def _verify(self) -> None:
        plan, looks = self._procedure.plan, list[Recording]()
        names = {step.id: step.check.name for step in plan.steps}
        # Peers cannot vouch for it now, and the runbook that is named has the last word on a check that it lacks.
        faults = [replace(fault, by_peers=False) for fault in self._faults if fault.check in names]

        def is_our_doing(result: Result) -> bool:
            return any(rule.matches(names[result.check], result) for rule in rules().mixed_versions)

        def look() -> list[Result]:
            looks[:] = [self._look(plan)]
            return obstacles(looks[0].run, plan.runbook, self.node, faults, is_our_doing)

        def has_booted() -> bool:
            """The playbook may have rebooted it, too."""
            now = boot_id(looks[0], self.node)
            return self._procedure.reboot or bool(self._boot_id and now != self._boot_id)

        if found := self._outage.verify(look, set(), has_booted=has_booted, seconds=self._procedure.settle):
            failures = [fault_of(looks[0], result) for result in found if result.node and result.status is Status.FAIL]
            self._fail(describe(found), failures)
        for result in filter(is_our_doing, looks[0].run.results):
            self._outage.say(f"{result.check}: {result.summary}; as is to be expected until the rollout has ended")

    def _fail(self, why: str, faults: Sequence[Fault]) -> None:
        self._act.add_faults(faults)
        self._outage.drain(f"unfit after {self._why}: {why}", faults)
        raise Stopped(f"is unfit{', and stays drained' if self._ownership else ''}: {why}")
