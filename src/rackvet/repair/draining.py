"""`rackvet drain`."""

from collections.abc import Sequence

from rackvet.model.result import Status
from rackvet.repair.candidates import Case, own_problems
from rackvet.repair.drain_ownership import Custody
from rackvet.repair.operation import Desk
from rackvet.store.journal_table import recovered_since


def drain(desk: Desk, run: str, include: Sequence[str], max_nodes: int | None) -> None:
    recording = desk.open(run)
    with desk.counting():
        custody = desk.required_custody()
        recovered = recovered_since(desk.database, recording.run)
        cases = []
        for node in desk.chosen(recording, include):
            if failures := tuple(r for r in own_problems(recording.run, node) if r.status is Status.FAIL):
                case = Case(node, recording, failures)
                with desk.attending(node):
                    if node in recovered:
                        desk.say(node, f"{case.summary}; no action, since the node has passed since that run")
                    elif _plan(desk, custody, case):
                        cases.append(case)
        if desk.may_go_on({case.node for case in cases}, custody.held(), len(custody.states), max_nodes):
            for case in cases:
                with desk.attending(case.node):
                    desk.claim(case.node)
                    reason = custody.drain(case.node, case.summary, recording.run.id, case.faults)
                    desk.say(case.node, f"drained: {reason}")


def _plan(desk: Desk, custody: Custody, case: Case) -> bool:
    node = case.node
    state = custody.require_leave(node, custody.states.get(node))
    if custody.holds_for(node, state, case.faults):
        desk.say(node, f"is already drained: {state.reason}")
        return False
    foreign = custody.foreign(node, state)
    desk.say(node, f"{case.summary}; will drain" + (f", and take over a node {foreign}" if foreign else ""))
    return True
