"""One node's repair: confirm, drain, wait, fix, verify, resume."""

import time
from collections.abc import Mapping, Set
from dataclasses import replace

from rackvet.model.journal import Deed, Ending, Entry, Fault
from rackvet.model.recording import Recording
from rackvet.model.result import Result, Status
from rackvet.repair.candidates import Candidate, own_problems, silenced_now, summarise
from rackvet.repair.checking import Examiner, answers, boot_id, describe, obstacles
from rackvet.repair.drain_ownership import DrainOwnership
from rackvet.repair.guards import is_controller
from rackvet.repair.journal_writer import Act, Postponed, Stopped
from rackvet.repair.operation import Operation
from rackvet.repair.remedies import Remedy, Treatment, prescribe
from rackvet.repair.rules import action_of, rules, shipped_playbook
from rackvet.repair.run_playbook import run_playbook
from rackvet.repair.vendor import write_summary
from rackvet.store.journal_table import load_journal

SETTLE_SECONDS = 600.0
CONFIRMED_SECONDS = 60.0  # how long a confirmation holds while other nodes have their turn


class NodeRepair:
    _act: Act  # from `begin` on

    def __init__(
        self,
        operation: Operation,
        ownership: DrainOwnership | None,
        examiner: Examiner,
        candidate: Candidate,
        allowed: Set[str],
        unfinished: Entry | None,
    ) -> None:
        self.node = candidate.node
        self._operation = operation
        self._ownership = ownership
        self._examiner = examiner
        self._candidate = candidate
        self._allowed = allowed
        self._unfinished = unfinished
        self._run_id = candidate.recording.run.id
        self._has_waited = False
        self._confirmed_at = 0.0
        self._is_ours = self._is_to_drain = False
        self._earlier_faults = unfinished.faults if unfinished else ()
        if ownership:
            state = ownership.require_leave(self.node, ownership.states.get(self.node))
            self._is_ours = bool(ownership.our_drain(self.node, state))
            self._is_to_drain = not ownership.holds_for(self.node, state, candidate.faults)
            self._earlier_faults += ownership.faults(self.node, state)
        self._diagnose(candidate, candidate.recording)

    def outline(self) -> list[str]:
        """Empty if there is nothing to do."""
        treatment, ownership = self._treatment, self._ownership
        steps = []
        if ownership and self._is_to_drain:
            foreign = ownership.foreign(self.node, ownership.states[self.node])
            steps.append(f"take over a node {foreign}" if foreign else "drain")
        if treatment.remedies:
            steps.append("wait for its jobs to end" if ownership else "check that it is idle")
        if treatment.remedies or self._is_to_escalate():
            steps += [f"run {remedy.name}" for remedy in (*treatment.evidence, *treatment.remedies)]
        if self._is_to_escalate():
            steps.append("write a summary for the vendor")
        if treatment.remedies or self._unfinished:
            steps += ["check it again", *(["resume on a pass"] if ownership else [])]
        return ["confirm the fault", *steps] if steps else []

    def why_left(self) -> str:
        escalated = (f"{r.check} needs {action_of(r)}" for r in self._treatment.escalated)
        return "; ".join(dict.fromkeys([*escalated, *self._treatment.left]))

    def begin(self) -> bool:
        """Confirms the fault, and drains the node. False if the fault has gone, and nothing else is owed."""
        if not (self._unfinished or self._confirm() or self._is_ours):
            self._say("the fault has gone, so nothing was done")
            return False
        faults = [
            *self._candidate.faults,
            *(fault for fault in self._earlier_faults if fault not in self._candidate.faults),
        ]
        self._act = self._operation.journal.begin(self.node, Deed.REPAIR, self._candidate.summary, self._run_id, faults)
        with self._act.ending_on_error():
            if self._ownership and self._is_to_drain:
                self._say(f"drained: {self._ownership.drain(self.node, self._candidate.summary, self._run_id, faults)}")
            if self._unfinished:  # it is unverified, so it was drained whatever can be seen of it
                self._confirm()
        return True

    def finish(self, *, give_up: bool) -> bool:
        """False while the node has jobs."""
        with self._act.ending_on_error():
            if self._treatment.remedies and (jobs := self._jobs()):
                if give_up:
                    raise Postponed(f"still runs {jobs}; it stays drained, and the next repair takes it up")
                if not self._has_waited:
                    self._say(f"waiting for {jobs} to end")
                self._has_waited = True
                return False
            if self._has_waited or time.monotonic() - self._confirmed_at > CONFIRMED_SECONDS:
                self._confirm()
            self._treat()
            self._verify()
        self._act.end(Ending.DONE, "it passed its checks")
        return True

    def _diagnose(self, candidate: Candidate, look: Recording) -> None:
        self._answers = answers(look, self.node)
        node = self._examiner.nodes[self.node]
        is_here = is_controller(node, boot_id(look, self.node), self._examiner.ansible.ssh)
        self._treatment = prescribe(
            candidate.results, self._examiner.steps, self._operation.journal, self._allowed, is_here
        )
        if not self._answers:
            self._treatment.evidence.clear()

    def _confirm(self) -> bool:
        """From here on, the treatment is for what was seen now."""
        look = self._examiner.confirm(self._candidate)
        self._confirmed_at = time.monotonic()
        problems = own_problems(silenced_now(look.run, self._operation.database), self.node)
        kinds = {(result.check, result.status) for result in self._candidate.results}
        if results := tuple(r for r in problems if (r.check, r.status) in kinds):
            self._diagnose(replace(self._candidate, results=results), look)
            self._say("the fault is still there")
        elif unclear := obstacles(look.run, self._examiner.runbook, self.node, self._candidate.faults):
            raise Postponed(f"left as it is, since the fault could not be confirmed: {describe(unclear)}")
        else:
            self._treatment = Treatment()
        return bool(results)

    def _jobs(self) -> str | None:
        """Also makes sure that the node is still drained, and by rackvet."""
        if not self._ownership:
            return None
        state = self._ownership.read(self.node)
        if not self._ownership.our_drain(self.node, state):
            now = self._ownership.foreign(self.node, state) or "resumed by someone else"
            raise Postponed(f"was {now} meanwhile; left alone")
        self._ownership.require_unparked(state)
        return (f"job {', '.join(state.jobs[:8])}" if state.jobs else "a job") if state.busy else None

    def _treat(self) -> None:
        treatment = self._treatment
        for collector in treatment.evidence if treatment.remedies or self._is_to_escalate() else ():
            if treatment.remedies:
                self._require_idle()
            else:
                self._jobs()  # for its check that the drain is still ours
            try:
                self._play(collector)
            except Stopped as stop:
                self._say(f"{stop}; going on without it")
        for remedy in treatment.remedies:
            self._require_idle()
            self._play(remedy)
        if self._is_to_escalate():
            self._escalate()
        if not treatment.remedies and (left := self.why_left()):
            raise Stopped(f"{'stays drained' if self._ownership else 'is not repaired'}: {left}")

    def _require_idle(self) -> None:
        """Before each playbook, since work may have started during the last."""
        if jobs := self._jobs():
            raise Postponed(f"runs {jobs} again; it stays drained, and the next repair takes it up")
        if not self._ownership and self._answers:
            try:
                self._play(Remedy(shipped_playbook(rules().idle_check)))
            except Stopped as stop:
                raise Postponed(f"may be at work, so it was not repaired: {stop}") from None

    def _play(self, remedy: Remedy) -> None:
        node = self._examiner.nodes[self.node]
        variables: Mapping[str, object] = {
            **remedy.variables,
            "rackvet_only_if_off": not (self._ownership or self._answers),
            **({} if self._operation.settings.sudo else {"ansible_become": False}),
        }
        bmc = node.bmc if remedy.restart == "power-cycle" else None
        why, faults = summarise(remedy.results or self._candidate.results), map(Fault.of, remedy.results)

        def on_task(task: str) -> None:
            self._say(f"{remedy.name}: {task}")

        with self._operation.journal.begin(self.node, Deed.PLAYBOOK, why, self._run_id, faults, remedy.name):
            run_playbook(self._examiner.ansible, remedy.playbook, node, variables, bmc, on_task)

    def _is_to_escalate(self) -> bool:
        """Once for each fault, and again if it outlives a resume or the journal's memory."""
        told = self._operation.journal.escalated(self.node)
        return any(Fault.of(result) not in told for result in self._treatment.escalated)

    def _escalate(self) -> None:
        operation, results = self._operation, self._treatment.escalated
        why = f"{action_of(results[0])}: {summarise(results)}"
        faults = [Fault.of(result) for result in results]
        with operation.journal.begin(self.node, Deed.ESCALATE, why, self._run_id, faults) as act:
            folder, entries = operation.database.path.with_name("vendor"), load_journal(operation.database, [self.node])
            act.outcome = str(write_summary(folder, self._candidate.recording, results, entries))
        self._say(f"{results[0].advice.replace('{node}', self.node)} The summary for the vendor: {act.outcome}")
        self._give_reason(why, faults)

    def _verify(self) -> None:
        self._say("checking it again")
        found = self._obstacles_once_settled()
        stays = "stays drained" if self._ownership else "is not verified"
        if failures := [
            r for r in found if r.node and (r.status is Status.FAIL or Fault.of(r) in self._candidate.faults)
        ]:
            faults = replace(self._candidate, results=tuple(failures)).faults
            self._act.add_faults(faults)
            self._give_reason(f"still unfit after repair: {summarise(failures)}", faults)
            raise Stopped(f"is still unfit{', and stays drained' if self._ownership else ''}: {summarise(failures)}")
        if found:
            raise Postponed(f"{stays} until a later repair can tell that it is fit: {describe(found)}")
        if self._ownership:
            self._ownership.resume(self.node, "it passed its checks after a repair", self._run_id)
        self._say("it passes its checks, and was resumed" if self._ownership else "it passes its checks")

    def _obstacles_once_settled(self) -> list[Result]:
        """After a boot, links and services take minutes to come up, so what is new gets time to pass."""
        has_booted = any(remedy.restart for remedy in self._treatment.remedies)
        deadline = time.monotonic() + SETTLE_SECONDS * has_booted
        known = {
            Fault.of(r) for r in self._candidate.recording.run.results if r.node == self.node and r.status.is_problem
        }
        while True:
            found = self._examiner.verify(self._candidate, self._earlier_faults)
            if not found or known & set(map(Fault.of, found)) or time.monotonic() >= deadline:
                return found
            self._say(f"waiting for it to settle: {describe(found)}")
            time.sleep(SETTLE_SECONDS / 20)

    def _give_reason(self, summary: str, faults: list[Fault]) -> None:
        if self._ownership:
            self._ownership.drain(self.node, summary, self._run_id, faults)

    def _say(self, text: str) -> None:
        self._operation.say(self.node, text)
