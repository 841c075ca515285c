"""`rackvet repair`: the plan, and the order in which its nodes are worked on."""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path

from rackvet.model.errors import ConfigError
from rackvet.model.journal import Entry, Fault
from rackvet.model.recording import Recording
from rackvet.model.result import Status
from rackvet.repair.candidates import Candidate, is_off_limits, own_problems
from rackvet.repair.checking import Examiner
from rackvet.repair.drain_ownership import DrainOwnership
from rackvet.repair.held_nodes import HeldNodes
from rackvet.repair.journal_writer import Stopped
from rackvet.repair.node_repair import NodeRepair
from rackvet.repair.operation import Operation
from rackvet.repair.outage import finish_in_turn
from rackvet.repair.remedies import choices_for
from rackvet.store.runs import load_run


@dataclass(frozen=True)
class RepairOrder:
    run: str
    include: Sequence[str]
    inventory: Path | None
    local: bool
    allowed: Set[str]
    strict: bool
    wait: float


def repair(operation: Operation, order: RepairOrder, warn: Callable[[str], None]) -> None:
    recording = operation.open(order.run)
    with operation.counting():
        ownership = operation.ownership()
        planner = _Planner(operation, ownership, order, recording, warn)
        repairs = []
        for node in operation.chosen(recording, order.include, planner.held.unfinished.keys()):
            with operation.attending(node):
                if planned := planner.plan(node):
                    repairs.append(planned)
        wanted = {job.node for job in repairs}
        if not operation.may_go_on(wanted, planner.held.nodes(), planner.cluster_size()):
            return
        waiting = []
        for job in repairs:
            with operation.attending(job.node):
                operation.claim(job.node)
                if job.begin():
                    waiting.append(job)
    finish_in_turn(operation, waiting, order.wait)


class _Planner:
    def __init__(
        self,
        operation: Operation,
        ownership: DrainOwnership | None,
        order: RepairOrder,
        recording: Recording,
        warn: Callable[[str], None],
    ) -> None:
        self._operation = operation
        self._ownership = ownership
        self._order = order
        self._recording = recording
        self._warn = warn
        self._examiners: dict[str, Examiner] = {}
        self.held = HeldNodes(operation, ownership, recording.run)

    def cluster_size(self) -> int:
        if self._ownership:
            return len(self._ownership.states)
        return max([len(self._recording.run.profiles), *(len(e.inventory.hosts) for e in self._examiners.values())])

    def plan(self, node: str) -> NodeRepair | None:
        candidate = self._candidate(node)
        if not candidate:
            return None
        self._leave_to_technician(candidate)
        unfinished = self.held.unfinished.get(node)
        job = NodeRepair(
            self._operation, self._ownership, self._examiner(candidate), candidate, self._order.allowed, unfinished
        )
        steps = job.outline()
        if not steps:
            raise Stopped(f"{candidate.summary}; nothing more to do: {job.why_left()}")
        self._operation.say(node, ("an earlier repair was not finished: " if unfinished else "") + candidate.summary)
        self._operation.say(" " * len(node), f"will {', '.join(steps)}")
        if left := job.why_left():
            self._operation.say(" " * len(node), left)
        return job

    def _leave_to_technician(self, candidate: Candidate) -> None:
        """They may have switched it off to work on it, and a boot hides some faults from the checks."""
        same = {
            *candidate.faults,
            *(replace(fault, subject=None) for fault in candidate.faults),
        }  # a hook names no part
        checks = sorted({fault.check for fault in self.held.for_technician(candidate.node) if fault not in same})
        if checks and not self._operation.take_over:
            waits = f"it waits for a technician since {', '.join(checks)} failed"
            raise Stopped(f"{candidate.summary}; {waits}, and is left alone unless you give --take-over")

    def _candidate(self, node: str) -> Candidate | None:
        candidate = Candidate(node, self._recording, tuple(own_problems(self._recording.run, node)))
        warnings = [
            r
            for r in candidate.results
            if r.status is Status.WARN and choices_for(self._examiner(candidate).steps[r.check], r)
        ]
        failures = [result for result in candidate.results if result.status is Status.FAIL]
        if results := failures + (warnings if self._order.strict else []):
            return replace(candidate, results=tuple(results))
        if (entry := self.held.unfinished.get(node)) and not is_off_limits(self._recording.run, node, entry.faults):
            return self._earlier_candidate(entry)
        if warnings:
            self._operation.say(
                node, f"{replace(candidate, results=tuple(warnings)).summary}; a warning, which --strict repairs"
            )
        return None

    def _earlier_candidate(self, entry: Entry) -> Candidate:
        """Its run may be gone, or have nodes that are. That must not hold up the other repairs."""
        try:
            recording = load_run(self._operation.database, entry.run_id)
            results = (r for r in own_problems(recording.run, entry.node) if Fault.of(r) in entry.faults)
            candidate = Candidate(entry.node, recording, tuple(results))
            self._examiner(candidate)
        except ConfigError as error:
            raise Stopped(f"has an unfinished repair that cannot be taken up: {error}; use `rackvet resume`") from None
        return candidate

    def _examiner(self, candidate: Candidate) -> Examiner:
        run_id, order = candidate.recording.run.id, self._order
        if run_id not in self._examiners:
            self._examiners[run_id] = Examiner(
                candidate.recording, order.inventory, order.local, self._operation.settings, self._warn
            )
        return self._examiners[run_id]
