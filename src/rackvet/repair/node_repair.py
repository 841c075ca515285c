"""One node's repair: which remedies it gets, and what their outcome means. The steps themselves are in outage.py."""

import time
from collections.abc import Set
from dataclasses import replace
from functools import partial

from rackvet.model.journal import Deed, Entry, Fault
from rackvet.model.recording import Recording
from rackvet.model.result import Status
from rackvet.repair.candidates import Candidate, own_problems, silenced_now, summarise
from rackvet.repair.checking import Examiner, answers, boot_id, describe, obstacles
from rackvet.repair.drain_ownership import DrainOwnership
from rackvet.repair.guards import is_controller
from rackvet.repair.journal_writer import Act, Postponed, Stopped
from rackvet.repair.operation import Operation
from rackvet.repair.outage import Outage
from rackvet.repair.remedies import POWER_CYCLE, Remedy, Treatment, prescribe
from rackvet.repair.rules import action_of
from rackvet.repair.vendor import VendorFolder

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
        self._outage = Outage(operation, ownership, examiner.ansible, examiner.nodes[self.node], self._run_id)
        self._vendor = VendorFolder(operation.database.path.with_name("vendor"), self.node)
        self._has_booted = False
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
            steps += [
                f"run {remedy.name}" + (f" ({remedy.fallback.name} if that fails)" if remedy.fallback else "")
                for remedy in (*treatment.evidence, *treatment.remedies)
            ]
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
            self._outage.say("the fault has gone, so nothing was done")
            return False
        faults = [
            *self._candidate.faults,
            *(fault for fault in self._earlier_faults if fault not in self._candidate.faults),
        ]
        self._act = self._operation.journal.begin(self.node, Deed.REPAIR, self._candidate.summary, self._run_id, faults)
        with self._act.ending_on_error():
            if self._is_to_drain:
                self._outage.say(f"drained: {self._outage.drain(self._candidate.summary, faults)}")
            if self._unfinished:  # it is unverified, so it was drained whatever can be seen of it
                self._confirm()
        return True

    def finish(self, *, give_up: bool) -> bool:
        """False while the node has jobs."""
        with self._act.ending_on_error():
            if self._treatment.remedies and not self._outage.is_free(give_up=give_up):
                return False
            if self._outage.has_waited or time.monotonic() - self._confirmed_at > CONFIRMED_SECONDS:
                self._confirm()
            self._treat()
            self._verify()
        return True

    def _diagnose(self, candidate: Candidate, look: Recording) -> None:
        self._outage.answers = answers(look, self.node)
        node = self._examiner.nodes[self.node]
        is_here = is_controller(node, boot_id(look, self.node), self._examiner.ansible.ssh)
        self._treatment = prescribe(
            candidate.results, self._examiner.steps, self._operation.journal, self._allowed, is_here
        )
        if not self._outage.answers:
            self._treatment.evidence.clear()

    def _confirm(self) -> bool:
        """From here on, the treatment is for what was seen now."""
        look = self._examiner.confirm(self._candidate)
        self._confirmed_at = time.monotonic()
        problems = own_problems(silenced_now(look.run, self._operation.database), self.node)
        kinds = {(result.check, result.status) for result in self._candidate.results}
        if results := tuple(r for r in problems if (r.check, r.status) in kinds):
            self._diagnose(replace(self._candidate, results=results), look)
            self._outage.say("the fault is still there")
        elif unclear := obstacles(look.run, self._examiner.runbook, self.node, self._candidate.faults):
            raise Postponed(f"left as it is, since the fault could not be confirmed: {describe(unclear)}")
        else:
            self._treatment = Treatment()
        return bool(results)

    def _treat(self) -> None:
        treatment = self._treatment
        for collector in treatment.evidence if treatment.remedies or self._is_to_escalate() else ():
            self._collect(collector)
        for remedy in treatment.remedies:
            if not self._has_booted:  # a restart goes last, even one that came as a fallback
                self._apply(remedy)
        if self._is_to_escalate():
            self._escalate()
        if not treatment.remedies and (left := self.why_left()):
            raise Stopped(f"{'stays drained' if self._ownership else 'is not repaired'}: {left}")

    def _collect(self, collector: Remedy) -> None:
        why = self._candidate.summary
        if self._treatment.remedies:
            self._outage.require_idle(why)
        else:
            self._outage.jobs()  # for its check that the drain is still ours
        try:
            folder = self._vendor.for_files(self._run_id)
            self._outage.play(collector.playbook, why, {**collector.variables, "bug_report_folder": str(folder)})
        except Stopped as stop:
            self._outage.say(f"{stop}; going on without it")

    def _apply(self, remedy: Remedy) -> None:
        why, faults = summarise(remedy.results), map(Fault.of, remedy.results)
        self._outage.require_idle(why)
        try:
            self._outage.play(remedy.playbook, why, remedy.variables, faults, with_bmc=remedy.restart == POWER_CYCLE)
            self._has_booted = bool(remedy.restart)
        except Stopped as stop:
            if not remedy.fallback:
                raise
            self._outage.say(f"{stop}; going on with {remedy.fallback.name}")
            self._apply(replace(remedy.fallback, results=remedy.results))

    def _is_to_escalate(self) -> bool:
        """Once for each fault, and again if it outlives a resume or the journal's memory."""
        told = self._operation.journal.escalated(self.node)
        return any(Fault.of(result) not in told for result in self._treatment.escalated)

    def _escalate(self) -> None:
        operation, results = self._operation, self._treatment.escalated
        why = f"{action_of(results[0])}: {summarise(results)}"
        faults = [Fault.of(result) for result in results]
        with operation.journal.begin(self.node, Deed.ESCALATE, why, self._run_id, faults) as act:
            act.outcome = str(
                self._vendor.write_summary(self._candidate.recording, results, operation.database, operation.settings)
            )
        self._outage.say(f"{results[0].advice.replace('{node}', self.node)} The summary for the vendor: {act.outcome}")
        self._outage.drain(why, faults)

    def _verify(self) -> None:
        before = (r for r in self._candidate.recording.run.results if r.node == self.node and r.status.is_problem)
        look = partial(self._examiner.verify, self._candidate, self._earlier_faults)
        found = self._outage.verify(look, set(map(Fault.of, before)), has_booted=lambda: self._has_booted)
        stays = "stays drained" if self._ownership else "is not verified"
        if failures := [
            r for r in found if r.node and (r.status is Status.FAIL or Fault.of(r) in self._candidate.faults)
        ]:
            faults = replace(self._candidate, results=tuple(failures)).faults
            self._act.add_faults(faults)
            self._outage.drain(f"still unfit after repair: {summarise(failures)}", faults)
            raise Stopped(f"is still unfit{', and stays drained' if self._ownership else ''}: {summarise(failures)}")
        if found:
            raise Postponed(f"{stays} until a later repair can tell that it is fit: {describe(found)}")
        self._outage.resume("it passed its checks after a repair", self._act)
