"""Which nodes rackvet holds out of service, and for what."""

from collections.abc import Sequence

from rackvet.model.journal import Deed, Ending, Entry, Fault
from rackvet.model.result import Change, Status
from rackvet.model.run import Run
from rackvet.repair.drain_ownership import DrainOwnership
from rackvet.repair.operation import Operation
from rackvet.store.node_history import load_events


class HeldNodes:
    """With no scheduler, the nodes that a repair or a rollout has left unfit stand for the drained ones."""

    def __init__(self, operation: Operation, ownership: DrainOwnership | None, run: Run | None) -> None:
        self._operation = operation
        self._ownership = ownership
        self._run = run
        self._open = operation.journal.open_repairs()
        self.unfinished = {node: entry for node, entry in self._open.items() if entry.ending is Ending.UNFINISHED}

    def nodes(self) -> set[str]:
        if self._ownership:
            return self._ownership.held()
        rollouts = self._operation.journal.open_repairs(Deed.MAINTAIN)
        maintained = {node for node, entry in rollouts.items() if not entry.faults or self._standing(entry)}
        return maintained | {node for node, entry in self._open.items() if self._standing(entry)}

    def for_technician(self, node: str) -> list[Fault]:
        escalated = {
            fault for entry in self._operation.journal.since_resume(node, Deed.ESCALATE) for fault in entry.faults
        }
        return [fault for fault in self._faults(node) if fault.for_technician or fault in escalated]

    def _faults(self, node: str) -> Sequence[Fault]:
        if not self._ownership:
            return self._standing(self._open[node]) if node in self._open else ()
        return self._ownership.faults(node, self._ownership.states[node]) if node in self._ownership.states else ()

    def _standing(self, repair: Entry) -> list[Fault]:
        """Its faults that no later run has seen to be gone."""
        later = (
            event.result for event in load_events(self._operation.database, repair.started.timestamp(), [repair.node])
        )
        cleared = {(result.check, result.subject) for result in later if result.change is Change.CLEARED}
        now = self._run.results if self._run and self._run.started > repair.started else ()
        passed = {result.check for result in now if result.node == repair.node and result.status is Status.PASS}
        return [f for f in repair.faults if f.check not in passed and (f.check, f.subject) not in cleared]
