"""Cables and switches that should be there and are not. Only a whole sweep can show these."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from rackvet.api import Action, Component, Group, fail, warn
from rackvet_checks.fabric.network import Network, end_of, in_order, majority
from rackvet_checks.fabric.rails import Rails, Unit
from rackvet_checks.fabric.survey import Job
from rackvet_checks.fabric.sweep import End
from rackvet_checks.infiniband.ports import RESEAT, dead_leaf

_POWER = "Check its power, its fans and its log before you touch a cable."


def _absent_rails(rails: Rails) -> Iterator[tuple[Unit, str]]:
    """Rails that a unit lacks, though another has them and all of this unit's too."""
    kinds = {frozenset(unit.leaves) for unit in rails.units if len(unit.hosts) > 1}
    # Two units may each have lost another leaf of their four or eight.
    kinds |= {one | other for one in kinds for other in kinds if len(one | other) in (4, 8)}
    for unit in (unit for unit in rails.units if len(unit.leaves) > 1):
        fuller = [kind for kind in kinds if kind > unit.leaves.keys() and 2 * len(unit.leaves) > len(kind)]
        for rail in sorted(max(fuller, key=len, default=frozenset()) - unit.leaves.keys(), key=in_order):
            # A few of a dead leaf's cables may have been moved to its neighbours.
            used = [wiring[rail].far.guid for wiring in unit.hosts.values() if rail in wiring]
            if 2 * len(used) < len(unit.hosts) and set(used) <= set(unit.leaves.values()):
                yield unit, rail


def down_ports(rails: Rails, expected: Mapping[End, End]) -> Iterator[Job]:
    """Ports that the nodes themselves call down. Those of a leaf that has gone are its symptoms."""
    network = rails.network
    units = {host: unit for unit in rails.units for host in unit.hosts}
    absent = {(unit.name, rail) for unit, rail in _absent_rails(rails)}
    for node, member in network.members.items():
        for port in (port for port in member.ports if port.guid and port.name in member.compute and not port.linked):
            near, unit = end_of(port), units.get(node)
            rail = network.adapters[near].rail
            far = expected.get(near)
            if unit and not (far and far.guid in network.devices):  # the remembered leaf may have been replaced
                far = rails.wanted(unit, node, rail) or far
            if not (far or member.counted or (unit and (unit.name, rail) in absent)):
                continue
            leaf = network.name(far.guid) if far else unit and f"for {rail} of {unit.name}"
            is_dead = (
                far.guid not in network.devices if far else unit and len(unit.hosts) > 1 and rail not in unit.split
            )
            what = f"the cable of {network.place(near)}" + (f" to {network.place(far)}" if far else "")
            result = fail(
                "a compute port is down" if is_dead else f"{what} has no link",
                code="down",
                action=Action.CHECK_FABRIC,
                component=network.component(near, far) if far else port.component,
                observed=port.physical_state,
                advice=RESEAT,
                common_cause=dead_leaf(leaf, min_nodes=1) if leaf and is_dead else None,
            )
            task = f"check the power of the leaf switch {leaf}" if is_dead else f"reseat or replace {what}"
            yield Job(result, [near, far] if far and not is_dead else [near], task)


def absent_cables(rails: Rails, told: Sequence[Job]) -> Iterator[Job]:
    """Those that no node has called down: the host is not in the run, or has lost the adapter."""
    network = rails.network
    placed = {host for unit in rails.units for host in unit.hosts}
    # An adapter that has no name, or the name of no unit's host, may be the one that seems to be missing.
    strangers = {
        (far.guid, network.adapters[near].rail if near in network.adapters else None)
        for near, far, *_ in network.cables
        if not network.is_switch(near.guid) and network.host(near) not in placed
    }
    down = {network.adapters[job.ends[0]][::2] for job in told}
    for unit in rails.units:
        for host, wiring in unit.hosts.items():
            for rail in (rail for rail in unit.leaves if rail not in wiring and (host, rail) not in down):
                far = rails.wanted(unit, host, rail)
                assert far
                may_be_there = not strangers.isdisjoint({(far.guid, rail), (far.guid, None)})
                if not may_be_there or (far.port and far not in network.links):
                    yield _missing(f"{host} {rail}", network.place(far), [next(iter(wiring.values())).near, far])
    for unit, rail in _absent_rails(rails):
        if not any((host, rail) in down for host in unit.hosts):
            first, *others = unit.hosts
            span = " to ".join([first, *others[-1:]])
            summary = f"{unit.name} ({span}) has no leaf switch for {rail}, as other units do"
            group = Group("switch", f"for {rail} of {unit.name}", tuple(h for h in unit.hosts if h in network.members))
            result = warn(
                summary, code="no-leaf", action=Action.CHECK_FABRIC, advice=f"If it should have one: {_POWER}"
            )
            yield Job(result.within(group), (), f"check the power of the leaf switch {group.name}")


def _missing(near: str, far: str, ends: Sequence[End]) -> Job:
    result = warn(
        f"the cable of {near} to {far} is missing or has no link",
        code="missing",
        action=Action.CHECK_FABRIC,
        component=Component("cable", f"{near} to {far}"),
        advice=RESEAT,
    )
    return Job(result, ends, f"reseat or replace the cable of {near} to {far}")


def unplugged(network: Network, planned: Mapping[End, End], absent: Sequence[tuple[End, str]]) -> Iterator[Job]:
    """The plan's cables whose ports are empty. A switch that the sweep lacks is one finding, with all its cables."""
    for near, far in planned.items():
        if near not in network.links and {near.guid, far.guid} <= network.devices.keys():
            yield _missing(network.place(near), network.place(far), [near, far])
    by_device = defaultdict(list)
    for end, other in absent:
        if end not in network.links and end.guid in network.devices:
            by_device[other.partition(" ")[0]].append((end, other))
    for device, cables in by_device.items():
        ends = [end for end, _ in cables]
        job = _missing(cables[0][1], network.place(ends[0]), ends)
        if len(cables) > 1:
            summary = f"{device} is in the plan with {len(cables)} cables, and none of them has a link"
            places = [network.place(end) for end in ends[:16]]
            result = replace(
                job.result, summary=summary, component=None, subject=device, observed=places, advice=_POWER
            )
            job = Job(result, (), f"check the power and the cables of {device}")
        yield job


def lost_switches(network: Network, lost: Mapping[End, End], told: Sequence[Job]) -> Iterator[Job]:
    """Switches that were cabled to these, and that no node's down port has accused."""
    accused = {cause.group.name for job in told if (cause := job.result.common_cause) and cause.group}
    pairs = [pair for cable in lost.items() for pair in (cable, cable[::-1])]
    gone = {one.guid: None for one, other in pairs if other.guid in network.devices and one.guid not in network.devices}
    for guid in (guid for guid in gone if network.is_switch(guid) and network.name(guid) not in accused):
        summary = f"the switch {network.name(guid)} has left the fabric"
        result = warn(summary, code="switch-gone", action=Action.CHECK_FABRIC, advice=_POWER)
        yield Job(result.within(network.group(guid)), [End(guid, 0)], f"check the power of {network.name(guid)}")


def short_switches(rails: Rails, lost: Mapping[End, End]) -> Iterator[Job]:
    """Switches with fewer uplinks than their peers, or than they had. A dead spine's cables do not count."""
    network = rails.network
    was = {
        one: other for cable in lost.items() if network.is_switch(cable[0].guid) for one, other in (cable, cable[::-1])
    }
    losses: dict[int, dict[int, End]] = defaultdict(dict)
    for one, other in was.items():
        losses[one.guid][one.port] = other
    told: set[End] = set()
    for uplinks in _tiers(rails):
        usual = majority(map(len, uplinks.values())) or 0
        ports = Counter(port for found in uplinks.values() for port in found)
        for guid, found in uplinks.items():
            gone = losses.get(guid, {})
            empty = {port: far for port, far in gone.items() if far.guid in network.devices and far not in told}
            if not empty and len(found) + len(gone) >= usual:
                continue
            if not empty:
                common = (
                    p for p, n in sorted(ports.items()) if 2 * n > len(uplinks) and End(guid, p) not in network.links
                )
                empty = {p: End(majority(u[p] for u in uplinks.values() if p in u) or 0, 0) for p in common}
            told |= {End(guid, port) for port in empty}
            yield _short(network, guid, len(found), max(usual, len(found) + len(gone)), empty)


def _short(network: Network, guid: int, count: int, usual: int, empty: Mapping[int, End]) -> Job:
    name = network.name(guid)
    places = [
        f"port {network.label(End(guid, port))}" + (f" to {network.place(far)}" if far.guid else "")
        for port, far in empty.items()
    ]
    where = f"; no link on {', '.join(places[:4])}{' and more' * (len(places) > 4)}" if places else ""
    result = warn(
        f"{name} has {count} of {usual} uplinks{where}",
        code="few-uplinks",
        action=Action.CHECK_FABRIC,
        component=Component("switch", name, id=f"{guid:#018x}"),
        observed=count,
        expected=usual,
        advice="Jobs that span switches get less bandwidth, and no node is at fault. " + RESEAT,
    )
    task = f"restore the uplinks of {name}: {', '.join(places) or f'{count} of {usual} have a link'}"
    return Job(result.within(network.group(guid)), [End(guid, 0)], task)


def _is_built_otherwise(counts: Sequence[int], usual: int) -> bool:
    """A unit whose leaves all agree was built so, and so was one where most agree on a far other number."""
    own = majority(counts) or usual
    return own != usual and (len(set(counts)) == 1 or 4 * abs(own - usual) >= usual)


def _tiers(rails: Rails) -> Iterator[dict[int, dict[int, int]]]:
    """Sets of peers, from the leaves up. Each has every switch's uplinks: the switch that each port leads to."""
    network = rails.network
    trunks: dict[int, dict[int, int]] = defaultdict(dict)
    hosts: Counter[int] = Counter()
    for near, far, *_ in network.cables:
        if network.is_switch(near.guid):
            trunks[near.guid][near.port], trunks[far.guid][far.port] = far.guid, near.guid
        else:
            hosts[far.guid] += 1
    units = [set(unit.leaves.values()) for unit in rails.units if len(set(unit.leaves.values())) > 2]
    shared = rails.shared & set().union(*units)
    units = [unit - shared for unit in units]
    leaves = set().union(*units)
    for leaf in leaves:  # a cable between two leaves is no uplink, unless there are no spines
        trunks[leaf] = {port: far for port, far in trunks[leaf].items() if far not in leaves} or trunks[leaf]
    usual = majority(len(trunks[leaf]) for leaf in leaves)
    apart = [unit for unit in units if not usual or _is_built_otherwise([len(trunks[leaf]) for leaf in unit], usual)]
    groups = [leaves.difference(*apart), *apart, shared]
    railed = {network.subnets[leaf] for leaf in leaves}
    others = defaultdict(set)
    for guid in (guid for guid in hosts if network.subnets[guid] not in railed and network.is_switch(guid)):
        others[network.subnets[guid]].add(guid)
    groups += [
        {guid for guid in found if 4 * hosts[guid] >= max(map(hosts.__getitem__, found))} for found in others.values()
    ]

    yield from ({leaf: trunks[leaf] for leaf in sorted(group)} for group in groups)
    below = set().union(*groups)
    spines = {far for leaf in below for far in trunks[leaf].values()} - below
    cores = {far for spine in spines for far in trunks[spine].values() if not hosts[far]} - below - spines
    tier: dict[int, dict[int, dict[int, int]]] = defaultdict(dict)
    for spine in sorted(spine for spine in spines if cores and network.devices[spine].ports):
        tier[network.subnets[spine]][spine] = {port: far for port, far in trunks[spine].items() if far in cores}
    yield from tier.values()
