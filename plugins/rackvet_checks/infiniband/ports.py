"""State, rate and count of the compute ports."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import multimode

from rackvet.api import (
    Action,
    Blind,
    CommonCause,
    Fact,
    Group,
    Measure,
    NodeView,
    Outcomes,
    Peer,
    Result,
    check,
    ok,
    on_node,
    skip,
    unknown,
)
from rackvet_checks.common.reporter import Reporter
from rackvet_checks.sources.ib_sysfs import (
    ETHERNET,
    IB_SYSFS,
    INFINIBAND,
    Port,
    best_ports,
    cluster_ports,
    compute_ports,
    may_be_cut,
    unread_device,
)
from rackvet_checks.sources.pci import PCI_DEVICES

RESEAT = "Reseat the cable or optics at both ends, then try another cable and another switch port."

UNCONFIGURED = CommonCause(
    "ports on many nodes wait for a subnet manager",
    Action.CHECK_FABRIC,
    "Their cables are fine. Check that the subnet manager runs and that its sweeps finish; leave the nodes alone.",
    min_nodes=3,
    usual=True,
    code="many-unconfigured",
)
CUT_OFF = CommonCause(
    "many nodes have lost most of their compute links",
    Action.CHECK_FABRIC,
    "Check the power and state of the leaf switches that these nodes share before you touch a node.",
    min_nodes=3,
    code="cut-off",
)
SLOW_FLEET = CommonCause(
    "compute ports are slow on most nodes",
    Action.CHECK_FABRIC,
    "Look at the port speed set on the switches. If the fabric is meant to run so, set compute_rate in the profile.",
    min_nodes=3,
    min_share=0.6,
    code="many-slow",
)


def dead_leaf(name: str, min_nodes: int = 3) -> CommonCause:
    return CommonCause(
        f"the leaf switch {name} is down, or has lost the links of many nodes",
        Action.CHECK_FABRIC,
        "Check the switch's power, fans and log before you touch a cable. Its nodes are not at fault.",
        min_nodes=min_nodes,
        code="leaf-down",
        group=Group("switch", name),
    )


@dataclass(frozen=True)
class Cabling:
    gpus: int
    ports: Sequence[Port]
    leaves: Mapping[str, str]


def compare_cabling(peers: Sequence[Peer[Cabling]]) -> Iterator[Result]:
    """Where the profile gives no count, nodes with as many GPUs stand in for it. A tie goes to the lower figure."""
    kinds = defaultdict(list)
    for peer in peers:
        kinds[peer.profile, peer.fact.gpus or -len(peer.fact.ports)].append(peer)  # a login node is nobody's model
    for alike in kinds.values():
        linked = [[port for port in peer.fact.ports if port.linked] for peer in alike]
        count = min(multimode(len(ports) for ports in linked))
        rate = min(multimode(min((port.rate or 0 for port in ports), default=0) for ports in linked))
        for peer in alike:
            ports = peer.fact.ports
            problems = [
                *_missing(ports, count),
                *_down(best_ports(ports, count), peer.fact.leaves),
                *_slow(ports, rate),
            ]
            if len(alike) < 3 and not problems:
                problems += [*_probably_down(ports), *_far_slower(ports)]
            yield from (problem.on(peer.node) for problem in problems)


@check("ib.ports", probes=[IB_SYSFS, PCI_DEVICES], fleet=compare_cabling, recalls="fabric.links")
def ports(node: NodeView, *, roce: bool = False) -> Outcomes:
    """The compute ports are all there, active and at full rate.

    The count and rate are the profile's compute_ports and compute_rate; without a count, those of the nodes with as
    many GPUs. Compute ports are told from storage ports by their cards, so device names may differ from the usual ones.
    Storage, Ethernet and NVLink-management ports, and the smiN devices of XDR adapters, are not judged.

    Fails for a port that is absent [missing], has no link [down], waits for a subnet manager [unconfigured] or runs
    below its rate [slow]. With no count or rate to go by, one port down among working ones [probably-down], a link on
    one lane [one-lane] or one at a tenth of the others' rate [far-slower] warns. The same trouble on three or more
    nodes points at the fabric: [rail-down], [cut-off], [many-unconfigured], [many-slow]. Ports in Ethernet mode are
    unknown [ethernet-mode] unless `roce` is set. Once `rackvet run fabric` has seen the cables, ports that are down on
    one leaf are a finding about it [leaf-down].
    """
    count, rate = node.profile["compute_ports"], node.profile["compute_rate"]
    if count == 0:
        yield skip("the profile has no compute ports")
        return
    layer = ETHERNET if roce else INFINIBAND
    found = compute_ports(node, layer)
    yield from _measures(node.read(IB_SYSFS), found)
    usual = count or (8 if node.now is None and not found else 0)
    if usual and not roce and 2 * len(found) <= usual <= len(cluster_ports(node.read(IB_SYSFS), ETHERNET)):
        advice = "If the compute fabric is RoCE, give this check `roce: true`. Otherwise see LINK_TYPE_P1 in mlxconfig."
        yield unknown(
            "the compute ports are in Ethernet mode", code="ethernet-mode", advice=advice, command=on_node("ibstat")
        )
        return

    yield from _unconfigured(found)
    yield from _slow(found, rate or 0)
    is_cut = may_be_cut(node, count or 0)
    if count:
        yield from () if is_cut else _missing(found, count)
        yield from _down(found, node.remembered or {})
    elif is_cut or (node.now is None and not any(port.linked for port in found)):
        waiting = (port for port in found if port.physical_state == "Polling")
        yield from (_about(port).warn("probably-down", "a port has no link", RESEAT) for port in waiting)
    else:
        yield Fact(Cabling(sum(device.is_gpu for device in node.get(PCI_DEVICES) or ()), found, node.remembered or {}))
    active = [port for port in found if port.active]
    for port in active:
        if port.rate is None:
            yield unknown("a compute port's rate could not be read", component=port.component, command=_ibstat(port))
        elif port.lanes == 1 and not (rate or roce):
            yield _about(port).warn("one-lane", "a link runs on one lane", RESEAT)
    if device := unread_device(node):
        raise Blind(f"the listing breaks off at {device}", "Give all of ibstat's output. If it ends so, read dmesg.")
    if is_cut and len(found) < (count or 0):
        raise Blind(f"the listing shows {len(found)} of {count} compute ports", "Give all of ibstat's output.")
    yield ok(f"{len(active)} compute ports are active") if active else skip(f"no {layer} port is in use")


def _measures(every: Sequence[Port], compute: Sequence[Port]) -> Iterator[Measure]:
    for port in every:
        yield Measure(port.adapter, {"firmware": port.firmware, "board_id": port.board_id})
    for port in compute:
        yield Measure(port.component, {"state": port.state, "rate_gbps": port.rate if port.linked else 0})


def _missing(found: Sequence[Port], count: int) -> Iterator[Result]:
    if len(found) < count:
        advice = (
            "A card has left the PCI bus, is in the wrong link mode, or its driver did not start; see "
            "`dmesg | grep mlx5`. If a power cycle does not bring it back, call the vendor."
        )
        # nvlink.topology sees a GPU with no HCA beside it.
        show = on_node("lspci -d 15b3:; ibstat")
        bus = Reporter(Action.INSPECT_HARDWARE, command=show, explains=("nvlink.topology",))
        yield bus.shortfall("missing", len(found), count, "compute ports are present", advice)


def _down(found: Sequence[Port], leaves: Mapping[str, str]) -> Iterator[Result]:
    down = [port for port in found if not port.linked]
    for port in down:
        rail = CommonCause(
            f"{port.name} is down on many nodes: the likely cause is that rail's leaf switch",
            Action.CHECK_FABRIC,
            "Find the switch that these ports share with `iblinkinfo`, and check its power and logs before any cable.",
            min_nodes=3,
            min_share=0.02,
            code="rail-down",
        )
        cause = dead_leaf(leaves[port.name]) if port.name in leaves else rail
        disabled = port.physical_state == "Disabled"
        yield _about(port).fail(
            "down",
            "a compute port is down",
            "It is switched off or has no module: see `mlxlink -d DEVICE`." if disabled else RESEAT,
            observed=port.physical_state,
            expected="LinkUp",
            explains=("ib.counters",),
            common_cause=cause if len(down) <= max(1, len(found) // 2) else CUT_OFF,
        )


def _probably_down(found: Sequence[Port]) -> Iterator[Result]:
    """With neither a count nor peers: one port a GPU makes four or eight, and a site rarely leaves out a few."""
    down = [port for port in found if not port.linked]
    if len(found) in (4, 8) and 2 * len(down) < len(found):
        for port in down:
            advice = f"If it is unused, set compute_ports in the profile. Otherwise: {RESEAT.lower()}"
            yield _about(port).warn("probably-down", "a port is down while most are up", advice)


def _far_slower(found: Sequence[Port]) -> Iterator[Result]:
    """With no peers. A link that fails to train falls back to SDR, which no site would choose beside its fast ones."""
    fastest = max((port.rate or 0 for port in found if port.active), default=0)
    for port in found:
        if port.active and port.rate and port.lanes != 1 and 10 * port.rate <= fastest:
            summary = "a port is far slower than the node's others"
            yield _about(port).warn("far-slower", summary, RESEAT, observed=f"{port.rate:g} Gb/s")


def _unconfigured(found: Sequence[Port]) -> Iterator[Result]:
    summary = "a compute port has a link, but no subnet manager has brought it up"
    advice = (
        "The cable is fine. Look for this port's GUID in the subnet manager's log, and check that its switch is "
        "joined to the rest of the fabric."
    )
    for port in found:
        if port.linked and not port.active:
            yield _about(port).fail(
                "unconfigured", summary, advice, observed=port.state, expected="ACTIVE", common_cause=UNCONFIGURED
            )


def _slow(found: Sequence[Port], rate: float) -> Iterator[Result]:
    summary = "a compute port runs below its rate"
    advice = f"A collective runs at the pace of its slowest link. {RESEAT}"
    for port in found:
        if port.active and port.rate is not None and port.rate < rate:
            seen, wanted = f"{port.rate:g} Gb/s", f"{rate:g} Gb/s"
            yield _about(port).fail("slow", summary, advice, observed=seen, expected=wanted, common_cause=SLOW_FLEET)


def _about(port: Port) -> Reporter:
    return Reporter(Action.CHECK_FABRIC, component=port.component, command=_ibstat(port))


def _ibstat(port: Port) -> str:
    return on_node(f"ibstat {shlex.quote(port.device)} {port.number}")
