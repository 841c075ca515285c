"""`rackvet resume`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from rackvet.config.selection import Selection
from rackvet.engine.plan import Plan, prepare
from rackvet.model.choices import Choices
from rackvet.model.journal import Deed, Fault
from rackvet.model.node import Node
from rackvet.model.nodeset import fold
from rackvet.model.recording import Recording
from rackvet.repair.checking import alike_nodes, describe, obstacles, unchecked
from rackvet.repair.drain_ownership import DrainOwnership
from rackvet.repair.hook_record import sealed_drain
from rackvet.repair.journal_writer import Journal, Stopped
from rackvet.repair.operation import Operation
from rackvet.report.notify import notify


@dataclass(frozen=True)
class _Hold:
    faults: Sequence[Fault]
    remark: str = ""


@dataclass(frozen=True)
class _Drains:
    ownership: DrainOwnership
    not_held = "is not drained"
    still_held = "stays drained"

    def hold(self, node: str) -> _Hold | None:
        state = self.ownership.require_leave(node, self.ownership.states.get(node))
        if foreign := self.ownership.foreign(node, state):
            return _Hold((), f"; this takes over a node {foreign}")
        return _Hold(self.ownership.faults(node, state)) if state.drained else None

    def keep_out(self, node: str, why: str) -> None:
        """Or the node's health check could resume it in the middle of a load."""
        if by_hook := sealed_drain(node, self.ownership.states[node]):
            self.ownership.drain(node, f"{by_hook.summary}; {why}", "resume", ())

    def release(self, node: str, why: str, run_id: str) -> None:
        self.ownership.resume(node, why, run_id)


@dataclass(frozen=True)
class _Repairs:
    """With no scheduler, only the journal holds anything against a node."""

    journal: Journal
    not_held = "has no repair to clear"
    still_held = "is still unfit"

    def hold(self, node: str) -> _Hold | None:
        repair = self.journal.open_repairs().get(node) or self.journal.open_repairs(Deed.MAINTAIN).get(node)
        if repair or self.journal.repairs(node):
            return _Hold(repair.faults if repair else (), ", which starts its count of repairs again")
        return None

    def release(self, node: str, why: str, run_id: str) -> None:
        with self.journal.begin(node, Deed.RESUME, why, run_id, self.journal.repairs(node)) as act:
            act.outcome = "there is no scheduler, so only its count of repairs was cleared"


def resume(
    operation: Operation,
    selection: Selection,
    runbook: str | None,
    choices: Choices,
    run_plan: Callable[[Plan], Recording],
    warn: Callable[[str], None],
) -> None:
    ownership = operation.ownership()
    plan = prepare(runbook or operation.settings.repair.runbook, selection, choices, operation.settings)
    holder = _Drains(ownership) if ownership else _Repairs(operation.journal)
    faults: dict[str, list[Fault]] = {}
    in_service = []
    for chosen in (node for node in plan.nodes if node.name not in plan.partners):
        with operation.attending(chosen.name):
            if (held := holder.hold(chosen.name)) is None:
                in_service.append(chosen.name)
            else:
                faults[chosen.name] = _plan(operation, plan, chosen, held, is_default=runbook is None)
    if in_service:
        operation.say(fold(in_service), holder.not_held)
    if not operation.is_applied(bool(faults)):
        return

    if plan.is_intrusive and isinstance(holder, _Drains):
        for node in list(faults):
            with operation.attending(node):
                to_see_gone = faults.pop(node)
                holder.keep_out(node, f"under test by {plan.runbook.name}")
                faults[node] = to_see_gone
        if not faults:
            return

    # Passive checks see the other selected nodes too, as peers. A load is only for those that are to be resumed.
    nodes = tuple(node for node in plan.nodes if node.name in {*faults, *plan.partners} or not plan.is_intrusive)
    run = run_plan(replace(plan, nodes=nodes, request=None)).run
    notify(run, operation.settings, warn)  # the history now has this news as told
    if run.interrupted:
        raise KeyboardInterrupt
    for node in faults:
        with operation.attending(node):
            alike = alike_nodes(run, nodes, plan.inventory, node)
            if found := obstacles(run, plan.runbook, node, faults[node], alike=alike):
                raise Stopped(f"{holder.still_held}: {describe(found)}; see `rackvet report {run.id}`")
            holder.release(node, f"it passed {run.runbook}", run.id)
            operation.say(node, f"resumed: it passed {run.runbook} in run {run.id}")


def _plan(operation: Operation, plan: Plan, node: Node, hold: _Hold, *, is_default: bool) -> list[Fault]:
    """Returns the faults that have to be seen gone."""
    if is_default and (checks := ", ".join(unchecked(plan.steps_for(node), hold.faults))):
        raise Stopped(
            f"was drained for {checks}, which {plan.runbook.name} lacks or runs another way; name a --runbook"
        )
    operation.claim(node.name)
    operation.say(node.name, f"will run {plan.runbook.name}, and resume on a pass{hold.remark}")
    # A load cannot be run on peers that are in service, so whoever names such a runbook takes its word.
    return [replace(fault, by_peers=fault.by_peers and not plan.is_intrusive) for fault in hold.faults]
