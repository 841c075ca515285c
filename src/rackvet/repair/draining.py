"""`rackvet drain`."""

from collections.abc import Sequence

from rackvet.model.result import Status
from rackvet.repair.candidates import Candidate, own_problems
from rackvet.repair.drain_ownership import DrainOwnership
from rackvet.repair.operation import Operation
from rackvet.store.journal_table import recovered_since


def drain(operation: Operation, run: str, include: Sequence[str], max_nodes: int | None) -> None:
    recording = operation.open(run)
    with operation.counting():
        ownership = operation.required_ownership()
        recovered = recovered_since(operation.database, recording.run)
        candidates = []
        for node in operation.chosen(recording, include):
            if failures := tuple(r for r in own_problems(recording.run, node) if r.status is Status.FAIL):
                candidate = Candidate(node, recording, failures)
                with operation.attending(node):
                    if node in recovered:
                        operation.say(node, f"{candidate.summary}; no action, since the node has passed since that run")
                    elif _plan(operation, ownership, candidate):
                        candidates.append(candidate)
        if operation.may_go_on(
            {candidate.node for candidate in candidates}, ownership.held(), len(ownership.states), max_nodes
        ):
            for candidate in candidates:
                with operation.attending(candidate.node):
                    operation.claim(candidate.node)
                    reason = ownership.drain(candidate.node, candidate.summary, recording.run.id, candidate.faults)
                    operation.say(candidate.node, f"drained: {reason}")


def _plan(operation: Operation, ownership: DrainOwnership, candidate: Candidate) -> bool:
    node = candidate.node
    state = ownership.require_leave(node, ownership.states.get(node))
    if ownership.holds_for(node, state, candidate.faults):
        operation.say(node, f"is already drained: {state.reason}")
        return False
    foreign = ownership.foreign(node, state)
    operation.say(node, f"{candidate.summary}; will drain" + (f", and take over a node {foreign}" if foreign else ""))
    return True
