"""`rackvet maintain`: the plan, and the order in which the nodes take their turns.

All that it has to remember is in the journal, under a run id that the playbook and its variables give.
"""

import hashlib
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import wait
from functools import partial

from rackvet.collect.ansible import Ansible
from rackvet.collect.ssh_config import SshConfig
from rackvet.collect.workers import in_background
from rackvet.model.errors import ConfigError
from rackvet.model.journal import Deed, Ending
from rackvet.model.nodeset import fold
from rackvet.repair import outage
from rackvet.repair.held_nodes import HeldNodes
from rackvet.repair.journal_writer import Stopped
from rackvet.repair.node_maintenance import NodeMaintenance, Procedure
from rackvet.repair.operation import Operation
from rackvet.repair.run_playbook import hosts_of
from rackvet.store.locks import exclusively

_WIND_DOWN_SECONDS = 15
_HOLDS_UP = "has not passed since the playbook, so no other node is started; to go on without it, leave it out of -w"


class Rollout:
    def __init__(self, operation: Operation, procedure: Procedure, batch: int, *, again: bool) -> None:
        self._operation = operation
        self._procedure = procedure
        self._batch = batch
        plan = procedure.plan
        self._nodes = {node.name: node for node in plan.nodes if node.name not in plan.partners}
        self._ansible = Ansible(plan.inventory.source, SshConfig(operation.settings.ssh_config))
        name = _name_of(procedure)
        if operation.apply:
            refusal = f"another rackvet is rolling out {procedure.playbook.name}, so nothing was done"
            operation.enter_context(exclusively(operation.database, name, refusal))
        self._ownership = operation.ownership()
        held = self._held()
        self._open = {node: e for node, e in operation.journal.open_repairs(Deed.MAINTAIN).items() if node in held}
        self._repairs = {node: entry for node, entry in operation.journal.open_repairs().items() if node in held}
        self._id = self._run_id(name, again)
        turns = [e for e in operation.journal.entries() if (e.deed, e.run_id) == (Deed.MAINTAIN, self._id)]
        verdicts = [entry for entry in turns if entry.ending is not Ending.UNFINISHED]
        self._done = {entry.node for entry in verdicts if entry.ending is Ending.DONE} | (self._being_resumed() - held)
        unfit = {entry.node for entry in verdicts} - self._done
        self._is_proven = bool(verdicts) and verdicts[-1].ending is Ending.DONE and not unfit & self._nodes.keys()
        self._in_doubt = self._played_and_not_resumed() & self._nodes.keys() - self._done
        self._pending: list[str] = []
        self._active: list[NodeMaintenance] = []
        self._unfit: list[str] = []  # in this command

    def run(self) -> None:
        if not self._plan():
            return
        try:
            while not self._unfit:
                self._take_more()
                if not self._active:
                    break
                if free := [job for job in list(self._active) if self._is_free(job)]:
                    self._work_on(free)
                elif self._active:
                    time.sleep(outage.POLL_SECONDS)
            for job in list(self._active):
                with self._operation.attending(job.node):
                    job.put_back()
        except KeyboardInterrupt:
            held = f", and {fold(job.node for job in self._active)} stays out" if self._active else ""
            self._operation.say(None, f"Interrupted{held}. The same command goes on from here.")
            raise
        self._sum_up()

    def _run_id(self, name: str, again: bool) -> str:
        """--again starts another round, unless the last was cut short."""
        ids = (entry.run_id for entry in self._operation.journal.entries() if entry.run_id.startswith(name))
        last = max((int(run_id.rpartition("-")[2]) for run_id in ids), default=1)
        is_cut_short = any((e.run_id, e.ending) == (f"{name}-{last}", Ending.UNFINISHED) for e in self._open.values())
        return f"{name}-{last + (again and not is_cut_short)}"

    def _being_resumed(self) -> set[str]:
        """The nodes whose resume came straight after a playbook. A kill may have come before their verdict."""
        deeds = defaultdict(list)
        for entry in self._operation.journal.entries():
            if entry.run_id == self._id:
                deeds[entry.node].append(entry.deed)
        return {node for node, done in deeds.items() if done[-2:] == [Deed.PLAYBOOK, Deed.RESUME]}

    def _played_and_not_resumed(self) -> set[str]:
        """Whoever holds these nodes now, nothing has shown that the playbook did them no harm."""
        played = set()
        for entry in self._operation.journal.entries():
            if (entry.deed, entry.run_id, entry.why) == (Deed.PLAYBOOK, self._id, self._procedure.why):
                played.add(entry.node)
            elif (entry.deed, entry.ending) == (Deed.RESUME, Ending.DONE):
                played.discard(entry.node)
        return played

    def _plan(self) -> bool:
        operation, procedure = self._operation, self._procedure
        if missed := self._nodes.keys() - hosts_of(self._ansible, procedure.playbook, self._nodes, procedure.extra):
            raise ConfigError(f"no play of {procedure.playbook} is for {fold(missed)}; check its `hosts:`")
        if done := self._done & self._nodes.keys():
            operation.say(fold(done), f"has already had {procedure.playbook.name}; --again repeats it")
        for node in (node for node in self._nodes if node not in done):
            with operation.attending(node):
                self._job(node)
                self._pending.append(node)
        if out_of_reach := self._in_doubt - set(self._pending):
            operation.complain(fold(out_of_reach), _HOLDS_UP)
            return False
        if not self._pending:
            return operation.is_applied(False)

        held, first = self._held(), self._in_order()[0]
        others = held - set(self._pending)
        room = min(self._batch, max(1, self._cap() - len(others)))
        steps = ["drain", "wait for its jobs to end"] if self._ownership else ["check that it is idle"]
        steps += [
            f"run {procedure.playbook.name}",
            *["reboot"] * procedure.reboot,
            f"run {procedure.plan.runbook.name}",
        ]
        operation.say(
            fold(self._pending), f"will each {', '.join(steps)}" + ", resume on a pass" * bool(self._ownership)
        )
        canary = "" if self._is_proven else f"{first} goes first, alone, as the canary. "
        limit = f", since the cap is {self._cap()}" + f" and rackvet holds {fold(others)}" * bool(others)
        order = ", idle ones first" * bool(self._ownership)
        operation.say(None, f"{canary}Nodes go {room} at a time{order}{limit * (room < self._batch)}.")
        return operation.may_go_on({first}, held, self._cluster_size())

    def _job(self, node: str) -> NodeMaintenance:
        operation = self._operation
        job = NodeMaintenance(operation, self._ownership, self._ansible, self._procedure, self._nodes[node], self._id)
        job.check_leave(self._open.get(node), self._repairs.get(node))
        return job

    def _in_order(self) -> list[str]:
        """Those that an earlier command left out, the played before all; then the idle, and the least busy."""
        states = self._ownership.states if self._ownership else {}

        def place(node: str) -> tuple[bool, bool, bool, int]:
            left, state = self._open.get(node), states.get(node)
            is_unfit = node in self._in_doubt or bool(left and left.ending is Ending.FAILED)
            return not is_unfit, not left, bool(state and state.busy), len(state.jobs) if state else 0

        return sorted(self._pending, key=place)

    def _take_more(self) -> None:
        while self._pending and len(self._active) < (self._batch if self._is_proven else 1):
            with self._operation.counting():
                if self._ownership:
                    self._ownership.refresh()
                held = self._held()
                due = (node for node in self._in_order() if node in self._in_doubt or not self._in_doubt)
                may_go = [node for node in due if node in held or len(held) < self._cap()]
                if not may_go:
                    return
                self._pending.remove(node := may_go[0])
                self._begin(node)
            if self._unfit:
                return

    def _begin(self, node: str) -> None:
        left = self._open.get(node)
        with self._operation.attending(node):
            try:
                self._active.append(job := self._operation.enter_context(self._job(node)))
                job.begin(left)
            except Stopped:
                self._active = [job for job in self._active if job.node != node]
                raise

    def _is_free(self, job: NodeMaintenance) -> bool:
        with self._operation.attending(job.node):
            try:
                return job.is_free()
            except Stopped:
                self._release(job)
                raise
        return False

    def _work_on(self, jobs: Sequence[NodeMaintenance]) -> None:
        interrupted = threading.Event()
        plays = [in_background(partial(job.play, interrupted)) for job in jobs]
        try:
            wait(plays)
        finally:
            interrupted.set()
            wait(plays, _WIND_DOWN_SECONDS)
        for job, play in zip(jobs, plays, strict=True):
            try:
                job.finish(play.exception())
                self._done.add(job.node)
                self._in_doubt.discard(job.node)
                self._is_proven = True
            except Stopped as stop:  # whatever the cause, nothing shows that the playbook did it no harm
                self._operation.complain(job.node, str(stop))
                self._unfit.append(job.node)
            self._release(job)

    def _release(self, job: NodeMaintenance) -> None:
        self._active.remove(job)
        job.close()

    def _sum_up(self) -> None:
        done = self._done & self._nodes.keys()
        if self._unfit:
            self._operation.complain(None, f"The rollout stopped at {fold(self._unfit)}, and tries it first next time.")
        elif self._pending and (stuck := self._in_doubt - set(self._pending)):
            self._operation.complain(fold(stuck), _HOLDS_UP)
        elif self._pending:
            self._operation.complain(None, f"rackvet holds {fold(self._held())}, and the cap is {self._cap()}.")
        left = self._nodes.keys() - done
        ending = f"; not done: {fold(left)}." if left else ". Run the audit to compare them with each other."
        self._operation.say(
            None, f"{len(done)} of {len(self._nodes)} nodes have had {self._procedure.playbook.name}{ending}"
        )

    def _held(self) -> set[str]:
        return HeldNodes(self._operation, self._ownership, None).nodes()

    def _cluster_size(self) -> int:
        return len(self._ownership.states if self._ownership else {*self._procedure.plan.inventory.hosts, *self._nodes})

    def _cap(self) -> int:
        return self._operation.cap(self._cluster_size())


def _name_of(procedure: Procedure) -> str:
    """Another text or other variables make another rollout. Another --batch, --verify or -w does not."""
    try:
        text = procedure.playbook.read_bytes()
    except OSError as error:
        raise ConfigError(f"{procedure.playbook}: {error.strerror}") from None
    given = repr((procedure.playbook.name, sorted(procedure.extra.items()), procedure.reboot)).encode()
    return f"maintain-{hashlib.sha256(given + text).hexdigest()[:8]}"
