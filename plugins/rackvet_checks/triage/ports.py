"""The compute port that takes errors, or carries nothing, while the job runs."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median

from rackvet.api import (
    Action,
    Blind,
    Exhibit,
    Fact,
    NodeView,
    Outcomes,
    Peer,
    Result,
    check,
    fail,
    ok,
    on_node,
    skip,
    warn,
)
from rackvet_checks.infiniband.counter_limits import COUNTERS
from rackvet_checks.sources.ib_sysfs import ETHERNET, IB_SYSFS, INFINIBAND, Port, compute_ports
from rackvet_checks.triage.gpu_sample import gpu_sample
from rackvet_checks.triage.host_sample import ERRORS, FLAPS, counter_sample
from rackvet_checks.triage.sample import FEWEST_PEERS, Seconds, Weight, metric, sampled_gpus, weighed

FEWEST_ERRORS = 5
BUSY_GBPS = 1
MANY_DROPS = 10


@dataclass(frozen=True)
class Traffic:
    port: Port
    gbps: float
    errors: Sequence[int]  # in each half of the sample
    flaps: int
    seconds: float
    is_needed: bool  # the job has every GPU of the node, so it should use every port


def _fault(traffic: Traffic, on_its_node: float, on_other_nodes: float) -> tuple[str, str, str, str, float] | None:
    """Code, summary, observed, advice and weight."""
    cable, lasted = COUNTERS["symbol_error"].advice, f"in {traffic.seconds:.0f} s"
    if traffic.flaps:
        observed = f"{traffic.flaps} drops or retrains {lasted}"
        return "flapping", "the port's link is flapping", observed, cable, Weight.BAD_LINK + 4
    if all(traffic.errors) and sum(traffic.errors) >= FEWEST_ERRORS:
        observed = f"{sum(traffic.errors)} errors {lasted}"
        return "errors", "the port takes a stream of errors", observed, cable, Weight.BAD_LINK
    level = min(on_its_node, on_other_nodes)
    if traffic.is_needed and traffic.port.active and level >= BUSY_GBPS and traffic.gbps < level / 10:
        advice = "The node's other ports carry its share. Check NCCL_IB_HCA, and the port's partition and routes."
        observed = f"{traffic.gbps:.1f} Gb/s, against {level:.0f} Gb/s"
        return "idle", "the port is idle while its peers are busy", observed, advice, Weight.ODD_ONE
    return None


def compare_ports(peers: Sequence[Peer[Traffic]]) -> Iterator[Result | Exhibit]:
    by_node, by_name = defaultdict(list), defaultdict(list)
    for peer in peers:
        by_node[peer.node].append(peer.fact.gbps)
        by_name[peer.fact.port.name].append(peer.fact.gbps)
    rails = {name: median(rates) if len(rates) >= FEWEST_PEERS else 0 for name, rates in by_name.items()}
    usual_drops = median(peer.fact.port.counters.get("link_downed", 0) for peer in peers)
    rates, errors = [], []
    for peer in peers:
        traffic, port = peer.fact, peer.fact.port
        command = on_node(f"sudo mlxlink -d {shlex.quote(port.device)} -c -m")
        weight = 0.0
        if fault := _fault(traffic, median(by_node[peer.node]), rails[port.name]):
            code, summary, observed, advice, weight = fault
            result = fail(
                summary,
                action=Action.CHECK_FABRIC,
                code=code,
                component=port.component,
                observed=observed,
                advice=advice,
                command=command,
            )
            yield from weighed(result, peer.node, weight)
        elif (drops := port.counters.get("link_downed", 0)) >= usual_drops + MANY_DROPS:
            yield warn(
                "the port has dropped its link far more often than its peers, though not during the sample",
                action=Action.WATCH,
                code="many-drops",
                component=port.component,
                observed=drops,
                expected=round(usual_drops),
                advice="The counter does not say when. Run the triage again, and see whether it has risen.",
                command=command,
            ).on(peer.node)
        rates.append((peer.node, port.name, traffic.gbps, weight == Weight.ODD_ONE))
        per_second = (sum(traffic.errors) + traffic.flaps) / traffic.seconds
        errors.append((peer.node, port.name, per_second, weight >= Weight.BAD_LINK))
    yield metric("Port traffic", "Gb/s", rates)
    yield metric("Port errors", "a second", errors)


@check("triage.ports", probes=[counter_sample, IB_SYSFS, gpu_sample], fleet=compare_ports)
def ports(node: NodeView, *, sample: Seconds = 10, roce: bool = False) -> Outcomes:
    """No compute port flaps, takes errors or sits idle during the `sample`.

    A port fails if its link drops or retrains [flapping], or if it takes errors in both halves of the sample [errors].
    Where the job has all of a node's GPUs, so does a port with under a tenth of the traffic of both its node's other
    ports and its namesakes on other nodes [idle]. One that has dropped its link far more often than its peers warns
    [many-drops]. Set `roce` where the compute fabric is Ethernet.
    """
    found = compute_ports(node, ETHERNET if roce else INFINIBAND)
    if not found:
        yield skip("the node has no compute ports")
        return
    counters = node.read(counter_sample(sample))
    gpus = sampled_gpus(node, sample)
    has_whole_node = bool(gpus) and all(gpu.in_job for gpu in gpus)
    unread = []
    for port in found:
        if (gbps := counters.port_gbps(port)) is not None:
            errors, flaps = counters.port_rises(port, *ERRORS), sum(counters.port_rises(port, *FLAPS))
            yield Fact(Traffic(port, gbps, errors, flaps, counters.seconds, has_whole_node))
        elif port.active:
            unread.append(port.name)
    if unread:
        raise Blind(f"the counters of {unread[0]} could not be read", "A virtual function has none; skip this check.")
    yield ok("no port stands out", observed=f"{len(found)} ports")
