"""`rackvet repair`: the plan, and the order in which its nodes are worked on."""

import time
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path

from rackvet.model.errors import ConfigError
from rackvet.model.journal import Entry, Fault
from rackvet.model.recording import Recording
from rackvet.model.result import Status
from rackvet.repair.candidates import Case, is_off_limits, own_problems
from rackvet.repair.checking import Examiner
from rackvet.repair.drain_ownership import Custody
from rackvet.repair.held_nodes import Holds
from rackvet.repair.journal_writer import Stopped
from rackvet.repair.node_repair import NodeRepair
from rackvet.repair.operation import Desk
from rackvet.repair.remedies import choices_for
from rackvet.store.runs import load_run

POLL_SECONDS = 20.0  # each poll lists the whole cluster, for each node that is waited for


@dataclass(frozen=True)
class RepairOrder:
    run: str
    include: Sequence[str]
    inventory: Path | None
    local: bool
    allowed: Set[str]
    strict: bool
    wait: float
    max_nodes: int | None


def repair(desk: Desk, order: RepairOrder, warn: Callable[[str], None]) -> None:
    recording = desk.open(order.run)
    with desk.counting():
        custody = desk.custody()
        planner = _Planner(desk, custody, order, recording, warn)
        repairs = []
        for node in desk.chosen(recording, order.include, planner.holds.unfinished.keys()):
            with desk.attending(node):
                if planned := planner.plan(node):
                    repairs.append(planned)
        wanted = {job.node for job in repairs}
        if not desk.may_go_on(wanted, planner.holds.nodes(), planner.cluster_size(), order.max_nodes):
            return
        waiting = []
        for job in repairs:
            with desk.attending(job.node):
                desk.claim(job.node)
                if job.begin():
                    waiting.append(job)
    _finish(desk, waiting, order.wait)


def _finish(desk: Desk, waiting: list[NodeRepair], seconds: float) -> None:
    """One node at a time, whichever is free of jobs first."""
    deadline = time.monotonic() + seconds
    while waiting:
        is_late = time.monotonic() >= deadline
        busy = []
        for job in waiting:
            with desk.attending(job.node):
                if not job.finish(give_up=is_late):
                    busy.append(job)
        if waiting := busy:
            time.sleep(max(0, min(POLL_SECONDS, deadline - time.monotonic())))


class _Planner:
    def __init__(
        self, desk: Desk, custody: Custody | None, order: RepairOrder, recording: Recording, warn: Callable[[str], None]
    ) -> None:
        self._desk = desk
        self._custody = custody
        self._order = order
        self._recording = recording
        self._warn = warn
        self._examiners: dict[str, Examiner] = {}
        self.holds = Holds(desk, custody, recording.run)

    def cluster_size(self) -> int:
        if self._custody:
            return len(self._custody.states)
        return max([len(self._recording.run.profiles), *(len(e.inventory.hosts) for e in self._examiners.values())])

    def plan(self, node: str) -> NodeRepair | None:
        case = self._case(node)
        if not case:
            return None
        self._leave_to_technician(case)
        unfinished = self.holds.unfinished.get(node)
        job = NodeRepair(self._desk, self._custody, self._examiner(case), case, self._order.allowed, unfinished)
        steps = job.outline()
        if not steps:
            raise Stopped(f"{case.summary}; nothing more to do: {job.why_left()}")
        self._desk.say(node, ("an earlier repair was not finished: " if unfinished else "") + case.summary)
        self._desk.say(" " * len(node), f"will {', '.join(steps)}")
        if left := job.why_left():
            self._desk.say(" " * len(node), left)
        return job

    def _leave_to_technician(self, case: Case) -> None:
        """They may have switched it off to work on it, and a boot hides some faults from the checks."""
        checks = sorted({fault.check for fault in self.holds.for_technician(case.node) if fault not in case.faults})
        if checks and not self._desk.take_over:
            waits = f"it waits for a technician since {', '.join(checks)} failed"
            raise Stopped(f"{case.summary}; {waits}, and is left alone unless you give --take-over")

    def _case(self, node: str) -> Case | None:
        case = Case(node, self._recording, tuple(own_problems(self._recording.run, node)))
        warnings = [
            r for r in case.results if r.status is Status.WARN and choices_for(self._examiner(case).steps[r.check], r)
        ]
        failures = [result for result in case.results if result.status is Status.FAIL]
        if results := failures + (warnings if self._order.strict else []):
            return replace(case, results=tuple(results))
        if (entry := self.holds.unfinished.get(node)) and not is_off_limits(self._recording.run, node, entry.faults):
            return self._earlier_case(entry)
        if warnings:
            self._desk.say(node, f"{replace(case, results=tuple(warnings)).summary}; a warning, which --strict repairs")
        return None

    def _earlier_case(self, entry: Entry) -> Case:
        """Its run may be gone, or have nodes that are. That must not hold up the other repairs."""
        try:
            recording = load_run(self._desk.database, entry.run_id)
            results = (r for r in own_problems(recording.run, entry.node) if Fault.of(r) in entry.faults)
            case = Case(entry.node, recording, tuple(results))
            self._examiner(case)
        except ConfigError as error:
            raise Stopped(f"has an unfinished repair that cannot be taken up: {error}; use `rackvet resume`") from None
        return case

    def _examiner(self, case: Case) -> Examiner:
        run_id, order = case.recording.run.id, self._order
        if run_id not in self._examiners:
            self._examiners[run_id] = Examiner(
                case.recording, order.inventory, order.local, self._desk.settings, self._warn
            )
        return self._examiners[run_id]
