"""Links that have trained slower or narrower than their peers."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from rackvet.api import Action, CommonCause, Group, NodeView, Outcomes, Peer, Remember, Rounds, check, fail, ok, warn
from rackvet_checks.fabric.network import Member, Network, end_of, majority
from rackvet_checks.fabric.rails import infer
from rackvet_checks.fabric.survey import PROBES, Job, take_part, take_survey
from rackvet_checks.fabric.sweep import Cable, End
from rackvet_checks.infiniband.ports import RESEAT

MANY = 4  # slow links on one switch, which then is the likelier cause


class Lag(NamedTuple):
    usual: Cable
    is_sure: bool  # most of the peers are like `usual`


def judge_links(peers: Sequence[Peer[Member]]) -> Rounds:
    survey = yield from take_survey(peers, storage=True)
    network = survey.network
    slow = {cable: lag for group in _peer_groups(network) for cable, lag in _laggards(*group)}
    passed = ok(f"{len(network.cables):,} links were compared with their peers")
    yield from survey.hand_out(list(_findings(network, slow)), lambda _: passed)
    for node, member in network.members.items():  # for ib.ports, which names a dead leaf by this
        leaves = {port.name: network.name(far.guid) for port in member.ports if (far := network.across(end_of(port)))}
        yield Remember((member.own or {}) | leaves, node)


@check("fabric.links", probes=PROBES, rounds=judge_links, passive=True)
def links(node: NodeView) -> Outcomes:
    """No link of the fabric is slower or narrower than its peers, between switches too.

    Peers are the compute links of one unit, or links between the same kinds of device in one subnet. A link with fewer
    lanes [narrow] or slower lanes [slow] than most of them fails the node if it is a compute link, and otherwise warns.
    Links that are slow together, while a quarter of their unit or level is faster, only warn. Four or more on one
    switch are one finding about the switch [many-slow]. A sweep that met silence [partial] or found no switch
    [no-switch] is unknown.
    """
    yield from take_part(node, node.remembered)


def _peer_groups(network: Network) -> Iterator[tuple[list[Cable], list[Cable], bool]]:
    """Cables, those to compare them with, and whether all of those are built alike, as trunks and rails are."""
    rails = infer(network)
    units = {
        cable.near: unit
        for unit in rails.units
        for wiring in unit.hosts.values()
        for rail, cable in wiring.items()
        if unit.leaves.get(rail) not in rails.shared
    }
    leaves = {cable.far.guid for cable in network.cables if not network.is_switch(cable.near.guid)}
    groups: dict[tuple[object, ...], list[Cable]] = defaultdict(list)
    on_switch: dict[object, list[Cable]] = defaultdict(list)
    for cable in network.cables:
        near, far = network.devices[cable.near.guid], network.devices[cable.far.guid]
        subnet, adapter = network.subnets[cable.near.guid], network.adapters.get(cable.near)
        if near.is_switch:
            levels = len(leaves & {cable.near.guid, cable.far.guid})
            groups["trunk", subnet, frozenset((near.model, far.model)), levels].append(cable)
        elif unit := units.get(cable.near):
            groups["rails" if len(unit.leaves) > 2 else "unit", unit.name, near.model].append(cable)
        elif adapter:
            groups["other", subnet, adapter.rail, near.model].append(cable)
        else:
            groups["nameless", cable.far.guid, near.model].append(cable)
        on_switch["nameless", cable.far.guid, near.model].append(cable)
    return ((cables, on_switch.get(kind, cables), kind[0] in ("trunk", "rails")) for kind, cables in groups.items())


def _laggards(cables: list[Cable], compared: list[Cable], are_alike: bool) -> Iterator[tuple[Cable, Lag]]:
    counts = Counter(cable.gbps for cable in compared if cable.gbps)
    commonest = majority(counts.elements())
    faster = (rate for rate, count in counts.items() if are_alike and count >= max(2, len(compared) / 4))
    if rate := max(faster, default=commonest):
        lag = Lag(next(cable for cable in compared if cable.gbps == rate), is_sure=rate == commonest)
        yield from ((cable, lag) for cable in cables if (cable.gbps or rate) < rate)


def _findings(network: Network, slow: Mapping[Cable, Lag]) -> Iterator[Job]:
    """The engine folds what the nodes report. This folds the links that belong to no node of the run."""
    on_switch = defaultdict(list)
    for cable in (cable for cable in slow if network.host(cable.near) not in network.members):
        for end in (end for end in cable[:2] if network.is_switch(end.guid)):
            on_switch[end.guid].append(cable)
    left = dict(slow)
    for guid in sorted(on_switch, key=lambda guid: -len(on_switch[guid])):
        if len(cables := [cable for cable in on_switch[guid] if cable in left]) >= MANY:
            many, usual = _many_slow(network.name(guid)), [left.pop(cable).usual.link for cable in cables]
            seen = [f"{network.component(cable.near, cable.far).name} at {cable.link}" for cable in cables]
            result = warn(
                many.summary, code="many-slow", action=many.action, observed=seen, expected=usual[0], advice=many.advice
            )
            task = f"check the port speeds of {network.name(guid)}, then the cables: {', '.join(seen)}"
            yield Job(result.within(network.group(guid)), [End(guid, 0)], task)
    yield from (_slow(network, cable, *lag) for cable, lag in left.items())


def _many_slow(switch: str) -> CommonCause:
    return CommonCause(
        f"many links of {switch} are slow",
        Action.CHECK_FABRIC,
        "Look at the port speeds that are set on the switch, and at its temperature, before any cable.",
        MANY,
        code="many-slow",
        group=Group("switch", switch),
    )


def _slow(network: Network, cable: Cable, usual: Cable, is_sure: bool) -> Job:
    about, adapter = network.component(cable.near, cable.far), network.adapters.get(cable.near)
    result = (fail if is_sure and adapter and adapter.is_compute else warn)(
        f"the link of {about.name} is {'narrower' if cable.lanes < usual.lanes else 'slower'} than its peers",
        code="narrow" if cable.lanes < usual.lanes else "slow",
        action=Action.CHECK_FABRIC,
        component=about,
        observed=f"{cable.link}, {cable.gbps:g} Gb/s",
        expected=f"{usual.link}, {usual.gbps:g} Gb/s",
        advice=RESEAT,
        common_cause=_many_slow(network.name(cable.far.guid)),
    )
    task = f"reseat or replace the cable of {about.name}: it runs at {cable.link}, not {usual.link}"
    return Job(result, cable[:2], task)
