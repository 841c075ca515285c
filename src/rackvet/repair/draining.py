"""`rackvet drain`."""

from collections.abc import Iterator, Sequence

from rackvet.model.recording import Recording
from rackvet.model.result import Status
from rackvet.repair.candidates import Candidate, own_problems, summarise
from rackvet.repair.drain_ownership import DrainOwnership
from rackvet.repair.hook_record import hook_drain
from rackvet.repair.operation import Operation
from rackvet.repair.recovery import recovered


def drain(operation: Operation, run: str, include: Sequence[str]) -> None:
    recording = operation.open(run)
    with operation.counting():
        ownership = operation.required_ownership()
        candidates = []
        for candidate in _still_failing(operation, recording, operation.chosen(recording, include)):
            with operation.attending(candidate.node):
                if _plan(operation, ownership, candidate):
                    candidates.append(candidate)
        if operation.may_go_on({candidate.node for candidate in candidates}, ownership.held(), len(ownership.states)):
            for candidate in candidates:
                with operation.attending(candidate.node):
                    operation.claim(candidate.node)
                    reason = ownership.drain(candidate.node, candidate.summary, recording.run.id, candidate.faults)
                    operation.say(candidate.node, f"drained: {reason}")


def _still_failing(operation: Operation, recording: Recording, nodes: Sequence[str]) -> Iterator[Candidate]:
    failures = {node: [r for r in own_problems(recording.run, node) if r.status is Status.FAIL] for node in nodes}
    gone = recovered(operation.database, recording, [result for found in failures.values() for result in found])
    for node, found in failures.items():
        if standing := tuple(result for result in found if result not in gone):
            yield Candidate(node, recording, standing)
        elif found:
            operation.say(node, f"{summarise(found)}; no action, as the same check has passed since that run")


def _plan(operation: Operation, ownership: DrainOwnership, candidate: Candidate) -> bool:
    node = candidate.node
    state = ownership.require_leave(node, ownership.states.get(node))
    by_hook = hook_drain(node, state)  # a new reason would keep the health check from resuming the node
    is_known = by_hook and {fault.check for fault in candidate.faults} <= {fault.check for fault in by_hook.faults}
    if is_known or ownership.holds_for(node, state, candidate.faults):
        operation.say(node, f"is already drained: {state.reason}")
        return False
    foreign = ownership.foreign(node, state)
    operation.say(node, f"{candidate.summary}; will drain" + (f", and take over a node {foreign}" if foreign else ""))
    return True
