"""`rackvet resume`."""

from collections.abc import Callable
from dataclasses import replace

from rackvet.config.selection import Selection
from rackvet.engine.plan import Plan, prepare
from rackvet.model.choices import Choices
from rackvet.model.journal import Fault
from rackvet.model.nodeset import fold
from rackvet.model.recording import Recording
from rackvet.repair.checking import AUDIT, describe, obstacles, unchecked
from rackvet.repair.drain_ownership import DrainOwnership
from rackvet.repair.journal_writer import Stopped
from rackvet.repair.operation import Operation
from rackvet.report.notify import notify


def resume(
    operation: Operation,
    selection: Selection,
    runbook: str | None,
    choices: Choices,
    run_plan: Callable[[Plan], Recording],
    warn: Callable[[str], None],
) -> None:
    ownership = operation.required_ownership()
    plan = prepare(runbook or AUDIT, selection, choices, operation.settings)
    faults: dict[str, list[Fault]] = {}
    in_service = []
    for node in (node.name for node in plan.nodes if node.name not in plan.partners):
        with operation.attending(node):
            state = ownership.require_leave(node, ownership.states.get(node))
            if state.drained or ownership.foreign(node, state):
                faults[node] = _plan(operation, ownership, plan, node, is_default=runbook is None)
            else:
                in_service.append(node)
    if in_service:
        operation.say(fold(in_service), "is not drained")
    if not operation.is_applied(bool(faults)):
        return

    # Passive checks see the other selected nodes too, as peers. A load is only for those that are to be resumed.
    nodes = tuple(node for node in plan.nodes if node.name in {*faults, *plan.partners} or not plan.is_intrusive)
    run = run_plan(replace(plan, nodes=nodes, request=None)).run
    notify(run, operation.settings, warn)  # the history now has this news as told
    if run.interrupted:
        raise KeyboardInterrupt
    for node in faults:
        with operation.attending(node):
            if found := obstacles(run, plan.runbook, node, faults[node]):
                raise Stopped(f"stays drained: {describe(found)}; see `rackvet report {run.id}`")
            ownership.resume(node, f"it passed {run.runbook}", run.id)
            operation.say(node, f"resumed: it passed {run.runbook} in run {run.id}")


def _plan(operation: Operation, ownership: DrainOwnership, plan: Plan, node: str, *, is_default: bool) -> list[Fault]:
    """Returns what the node was drained for."""
    faults = list(ownership.faults(node, ownership.states[node]))
    if is_default and (checks := ", ".join(unchecked(plan.steps, faults))):
        raise Stopped(f"was drained for {checks}, which the audit lacks or runs another way; name a --runbook")
    operation.claim(node)
    foreign = ownership.foreign(node, ownership.states[node])
    taking = f"; this takes over a node {foreign}" if foreign else ""
    operation.say(node, f"will run {plan.runbook.name}, and resume on a pass{taking}")
    # A load cannot be run on peers that are in service, so whoever names such a runbook takes its word.
    return [replace(fault, by_peers=False) for fault in faults] if plan.is_intrusive else faults
