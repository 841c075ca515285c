"""Whether every cable is where it belongs."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rackvet.api import Blind, Duration, Exhibit, NodeView, Outcomes, Peer, Remember, Result, Rounds, check, ok, skip
from rackvet_checks.fabric import missing
from rackvet_checks.fabric.misplaced import moved, moves, ties, unplanned
from rackvet_checks.fabric.network import Member, Network, in_order
from rackvet_checks.fabric.plan import PLAN, Matched, match, wires
from rackvet_checks.fabric.rails import Rails, infer
from rackvet_checks.fabric.recall import Earlier
from rackvet_checks.fabric.survey import PROBES, Job, ask, from_controller, take_part, take_survey
from rackvet_checks.fabric.sweep import End


def judge_cabling(peers: Sequence[Peer[Member]], remembered: Any, plan: str | None, forget_after: float) -> Rounds:
    survey = yield from take_survey(peers, storage=bool(plan))
    network = survey.network
    earlier = Earlier(remembered, survey.now - forget_after)
    network.former_names = earlier.names
    rows = (yield from ask(peers[0].node, from_controller(PLAN, plan))) if plan else peers[0].fact.own
    planned, bad_plan = _matched(rows if network.cables else None, network)

    rails = infer(network)
    wanted = _wanted(rails, planned)
    jobs = [*moves(network, wanted), *moved(network, earlier, {*wanted, *planned.cables, *planned.cables.values()})]
    jobs += unplanned(network, planned) if planned.cables else ties(rails)
    if not survey.trouble:
        jobs += _absences(rails, planned, earlier.lost(network), wanted)
    if network.cables:
        yield Remember(earlier.updated(network, wanted, survey.now))
        yield Exhibit("fabric_units", list(_drawing(rails)))
    if not survey.trouble:
        yield Exhibit("wiring", sorted(wires(network), key=lambda wire: [*map(in_order, wire.values())]))

    yield from survey.hand_out(jobs, _verdicts(rails, planned, survey.file), bad_plan)


@check("fabric.cabling", probes=[*PROBES, PLAN], rounds=judge_cabling, passive=True)
def cabling(node: NodeView, *, plan: str | None = None, forget_after: Duration = 7 * 86400) -> Outcomes:
    """Every cable of the InfiniBand fabric is where it belongs.

    One node sweeps each subnet. The rail-optimised plan is inferred by majority, and `plan`, a CSV file on the
    controller, overrides it. A plan that cannot be used is unknown [bad-plan], and so is a sweep that met silence
    [partial] or found no switch [no-switch].

    Warns for a cable on the wrong switch [misplaced], two that trade places [swapped], or only their ports on one
    switch [wrong-port], a unit too small to tell [no-majority], and a cable that has moved since the last sweep
    [moved]. Fails a node whose compute port has no link [down], unless its leaf has gone, which is one failure for the
    switch [leaf-down]. With no node to confirm it, an absent cable [missing], leaf [no-leaf] or other switch
    [switch-gone] warns. So does a switch with fewer uplinks than its peers, or than it had within `forget_after`
    [few-uplinks].
    A host that sits where the plan has an unknown one warns too [unplanned].
    """
    yield from take_part(node, node.read(PLAN) if node.has(PLAN) else None)


def _verdicts(rails: Rails, planned: Matched, file: str | None) -> Callable[[str], Result]:
    """A node passes only if its own cables were held against something."""
    compared = rails.compared
    hosts = {*compared, *map(rails.network.host, planned.cables)}
    passed = f"{sum(map(len, compared.values())):,} cables were compared with the rails"
    if planned.cables:
        passed = f"{len(planned.cables):,} cables were compared with the plan"
    if unmatched := len(planned.absent) + planned.strangers:
        passed += f"; {unmatched:,} of its rows name a device that the sweep does not"
    no_plan = skip("no other host shares its leaves rail by rail, so it takes a plan to judge the cables")
    return lambda node: ok(passed) if node in hosts or (node == file and hosts) else no_plan


def _matched(rows: Any, network: Network) -> tuple[Matched, Blind | None]:
    if isinstance(rows, Blind):
        return Matched(), Blind(str(rows), rows.advice or "Correct the plan, or its path.", code="bad-plan")
    try:
        return match(rows, network) if rows else Matched(), None
    except Blind as blind:
        return Matched(), blind


def _wanted(rails: Rails, planned: Matched) -> dict[End, End]:
    """By the end that stays, where the other belongs. The rails decide only for what the plan leaves out."""
    network = rails.network
    wanted = {near: far for near, far in rails.misplaced().items() if near not in planned.cables}
    for near, far in planned.cables.items():
        now, back = network.across(near), network.across(far)
        # Of a cable between switches, the end that is on the planned pair of switches stays.
        fits_better = (
            back and network.is_switch(near.guid) and (not now or (now.guid != far.guid and back.guid == near.guid))
        )
        if now != far and fits_better:
            wanted[far] = near
        elif now and now != far:
            wanted[near] = far
    # Two swapped cables between switches look so from both sides, and one side's moves mend both.
    for near in list(wanted):
        if near in wanted and (other := network.across(near)) in wanted:
            del wanted[other]
    return wanted


def _absences(rails: Rails, planned: Matched, lost: dict[End, End], wanted: dict[End, End]) -> Iterator[Job]:
    network = rails.network
    empty = {near: far for near, far in planned.cables.items() if near not in network.links and far not in wanted}
    down = list(missing.down_ports(rails, lost | empty))
    yield from down
    yield from missing.lost_switches(network, lost | empty, down)
    told = {job.ends[0] for job in down}
    untold = {near: far for near, far in empty.items() if near not in told}
    yield from missing.unplugged(network, untold, planned.absent)
    if not any(not network.is_switch(near.guid) for near in planned.cables):
        gone = {network.host(near) for near, far in lost.items() if far.guid not in network.devices}
        yield from (job for job in missing.absent_cables(rails, down) if job.ends or gone <= {None})
    if not any(network.is_switch(near.guid) for near in planned.cables):
        yield from missing.short_switches(rails, lost)


def _drawing(rails: Rails) -> Iterator[dict[str, Any]]:
    network = rails.network
    units = [unit for unit in rails.units if unit.leaves]
    compute = {adapter.rail for adapter in network.adapters.values() if adapter.is_compute}
    every = sorted(compute.union(*(unit.leaves for unit in units)), key=in_order)
    for unit in units:
        leaves = {rail: network.name(unit.leaves[rail]) if rail in unit.leaves else None for rail in every}
        yield {"name": unit.name, "hosts": list(unit.hosts), "leaves": leaves}
