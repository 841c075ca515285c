"""Links that have trained slower or narrower than their peers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rackvet.api import Action, CommonCause, Group, NodeView, Outcomes, Peer, Remember, Rounds, check, fail, warn
from rackvet_checks.fabric.network import Member, Network, end_of, majority
from rackvet_checks.fabric.rails import infer
from rackvet_checks.fabric.survey import PROBES, Job, take_part, take_survey
from rackvet_checks.fabric.sweep import Cable
from rackvet_checks.infiniband.ports import RESEAT


def judge_links(peers: Sequence[Peer[Member]]) -> Rounds:
    survey = yield from take_survey(peers, storage=True)
    network = survey.network
    jobs: list[Job] = []
    for cables, compared in _peer_groups(network):
        rate = majority(cable.gbps for cable in compared)
        usual = next((cable for cable in compared if cable.gbps == rate), None)
        jobs += (_slow(network, cable, usual) for cable in cables if usual and rate and (cable.gbps or rate) < rate)
    yield from survey.hand_out(jobs, f"{len(network.cables):,} links were compared with their peers")
    for node, member in network.members.items():  # for ib.ports, which names a dead leaf by this
        leaves = {port.name: network.name(far.guid) for port in member.ports if (far := network.across(end_of(port)))}
        yield Remember((member.own or {}) | leaves, node)


@check("fabric.links", probes=PROBES, rounds=judge_links, passive=True)
def links(node: NodeView) -> Outcomes:
    """No link of the fabric is slower or narrower than its peers, between switches too.

    Peers are the compute links of one unit, or links between the same kinds of device in one subnet. A link with fewer
    lanes [narrow] or slower lanes [slow] than most of them fails the node if it is a compute link, and otherwise warns.
    Four or more on one switch are one finding about the switch [many-slow]. A sweep that met silence [partial] or found
    no switch [no-switch] is unknown.
    """
    yield from take_part(node, node.remembered)


def _peer_groups(network: Network) -> Iterator[tuple[list[Cable], list[Cable]]]:
    """Cables, and those to compare them with."""
    units = {c.near: u.name for u in infer(network).units for wiring in u.hosts.values() for c in wiring.values()}
    leaves = {cable.far.guid for cable in network.cables if not network.is_switch(cable.near.guid)}
    groups: dict[object, list[Cable]] = defaultdict(list)
    on_switch: dict[object, list[Cable]] = defaultdict(list)
    for cable in network.cables:
        near, far = network.devices[cable.near.guid], network.devices[cable.far.guid]
        subnet, adapter = network.subnets[cable.near.guid], network.adapters.get(cable.near)
        kind: tuple[object, ...]
        if near.is_switch:
            kind = (subnet, *sorted((near.model, far.model)), len(leaves & {cable.near.guid, cable.far.guid}))
        elif adapter:
            kind = (units.get(cable.near) or (subnet, adapter.rail), near.model)
        else:
            kind = ("nameless", cable.far.guid, near.model)
        groups[kind].append(cable)
        on_switch["nameless", cable.far.guid, near.model].append(cable)
    return ((cables, on_switch.get(kind, cables)) for kind, cables in groups.items())


def _slow(network: Network, cable: Cable, usual: Cable) -> Job:
    about, adapter = network.component(cable.near, cable.far), network.adapters.get(cable.near)
    switch = network.name(cable.far.guid)
    advice = "Look at the port speeds that are set on the switch, and at its temperature, before any cable."
    many = CommonCause(f"many links of {switch} are slow", Action.CHECK_FABRIC, advice, 4, code="many-slow",
                       group=Group("switch", switch))  # fmt: skip
    result = (fail if adapter and adapter.is_compute else warn)(
        f"the link of {about.name} is {'narrower' if cable.lanes < usual.lanes else 'slower'} than its peers",
        code="narrow" if cable.lanes < usual.lanes else "slow",
        action=Action.CHECK_FABRIC,
        component=about,
        observed=f"{cable.link}, {cable.gbps:g} Gb/s",
        expected=f"{usual.link}, {usual.gbps:g} Gb/s",
        advice=RESEAT,
        common_cause=many,
    )
    return Job(
        result, cable[:2], f"reseat or replace the cable of {about.name}: it runs at {cable.link}, not {usual.link}"
    )
