"""Cables that are in the wrong place, or in another place than last time."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from rackvet.api import Action, warn
from rackvet_checks.fabric.network import Network
from rackvet_checks.fabric.plan import Matched
from rackvet_checks.fabric.rails import Rails
from rackvet_checks.fabric.recall import Earlier
from rackvet_checks.fabric.survey import Job
from rackvet_checks.fabric.sweep import End

_OFF_RAIL = "Its traffic takes a detour through the spines, which slows jobs. Move it while no job uses the link."
_SAME_SWITCH = "It costs no speed, but whoever goes by the port number will pull the wrong cable."


def moves(network: Network, wanted: Mapping[End, End]) -> Iterator[Job]:
    """`wanted` has, by the end that stays, where the other belongs. Two that trade places are one finding."""
    now = {near: far for near in wanted if (far := network.across(near))}
    by_route = defaultdict(list)
    for near, far in now.items():
        by_route[far.guid, wanted[near].guid].append(near)
    partners: dict[End, End] = {}
    for near, far in now.items():
        fitting = [
            other
            for other in by_route.get((wanted[near].guid, far.guid), ())
            if other != near and other not in partners
            if wanted[near].port in (0, now[other].port) and wanted[other].port in (0, far.port)
        ]
        if fitting and near not in partners:
            other = min(fitting, key=lambda other: network.host(other) != network.host(near))
            partners[near], partners[other] = other, near

    targets = {near: now[partners[near]] if near in partners else wanted[near] for near in now}
    for near, far in now.items():
        together = sorted({near, partners.get(near, near)}, key=network.place)
        steps = [
            f"move the cable of {network.place(one)} from {network.place(now[one])} to {network.place(targets[one])}"
            for one in together
        ]
        summary = f"two cables are swapped: {', and '.join(steps)}" if near in partners else steps[0]
        is_harmless = far.guid == targets[near].guid
        result = warn(
            summary,
            code="wrong-port" if is_harmless else "swapped" if near in partners else "misplaced",
            action=Action.WATCH if is_harmless else Action.CHECK_FABRIC,
            component=network.component(near, far),
            advice=_SAME_SWITCH if is_harmless else _OFF_RAIL,
        )
        yield Job(result, [near, *together, *(now[one] for one in together), targets[near]], summary)


def unplanned(network: Network, planned: Matched) -> Iterator[Job]:
    """Ports that the plan gives to a device that is nowhere, and that a host with no place in the plan has taken."""
    for end, device in planned.absent:
        if (there := network.across(end)) and there in network.adapters and there not in planned.cables:
            result = warn(
                "a port leads to another host than the plan names",
                code="unplanned",
                action=Action.FIX_CONFIG,
                component=network.component(there, end),
                expected=device,
                advice="The plan's host is nowhere in the fabric. Correct its name in the plan, or the cable.",
            )
            yield Job(result, [there, end])


def ties(rails: Rails) -> Iterator[Job]:
    network = rails.network
    for unit in (unit for unit in rails.units if unit.split):
        cables = [wiring[rail] for rail in unit.split for wiring in unit.hosts.values() if rail in wiring]
        result = warn(
            f"the nodes of {unit.name} disagree on the leaves of {', '.join(unit.split)}, and no majority tells",
            code="no-majority",
            action=Action.CHECK_FABRIC,
            subject=unit.name,
            observed=[network.component(cable.near, cable.far).name for cable in cables[:16]],
            advice="Some of these cables are misplaced. Give the check a cabling plan, and it will say which.",
        )
        yield Job(result)


def moved(network: Network, earlier: Earlier, known: Collection[End]) -> Iterator[Job]:
    """Not the `known` ones, nor one that was misplaced and has been put right, nor those of a replaced switch."""
    told = {*known, *earlier.misplaced}
    for cable in earlier.cables.items():
        for stays, was in (cable, cable[::-1]):
            now = network.across(stays)
            if now in (None, was) or stays in told or not network.is_switch(was.guid):
                continue
            assert now
            if network.is_switch(now.guid) and (was.guid in network.devices or now.guid in earlier.names):
                told |= {stays, now}
                result = warn(
                    "a cable has moved since the last sweep",
                    code="moved",
                    action=Action.WATCH,
                    component=network.component(stays, now),
                    expected=network.place(was),
                    advice="If nobody meant to move it, put it back. The next sweep takes its new place as right.",
                )
                yield Job(result, [stays, now])
