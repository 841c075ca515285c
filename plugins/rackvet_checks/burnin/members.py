"""Which nodes take part in a test between nodes."""

import ipaddress
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from rackvet.api import Action, Blind, Fact, NodeView, Peer, Result, ToolMissing, skip, unknown, warn
from rackvet_checks.common.gpus import has_no_gpu
from rackvet_checks.load.running import opt_out_advice
from rackvet_checks.sources.ib_sysfs import ETHERNET, INFINIBAND, Port, compute_ports

T = TypeVar("T")

NO_PARTNER = "no other node of this model is ready for the test; name two idle ones with --var partners=NODESET"


@dataclass(frozen=True)
class Lacking:
    """The fact of a node that has to be tested, but lacks a tool."""

    reason: str


def lacking(reason: str, must_run: bool) -> Fact | Result:
    """Whether the test applies depends on the other nodes."""
    return Fact(Lacking(reason)) if must_run else skip(reason)


def unanswered(node: str, blind: Blind) -> Result:
    return unknown(str(blind), code=blind.code, advice=blind.advice).on(node)


def slow_path(summary: str, way: str, observed: str, advice: str) -> Result:
    """Of nodes that are good apart, so that it is about none of them."""
    return warn(summary, code="slow-path", action=Action.CHECK_FABRIC, subject=way, observed=observed, advice=advice)


def groups_of(
    check_name: str, peers: Sequence[Peer[T | Lacking]], likeness: Callable[[T], Hashable]
) -> Generator[Result, Any, list[dict[str, T]]]:
    """Returns the groups of equal nodes, and yields a result for each node that is in none."""
    of_model = Counter(peer.profile for peer in peers)
    alike: dict[Hashable, dict[str, T]] = defaultdict(dict)
    for peer in peers:
        if not isinstance(peer.fact, Lacking):
            alike[peer.profile, likeness(peer.fact)][peer.node] = peer.fact
        elif of_model[peer.profile] > 1:
            yield unknown(peer.fact.reason, code=ToolMissing.code, advice=opt_out_advice(check_name)).on(peer.node)
        else:
            yield skip(NO_PARTNER).on(peer.node)
    yield from (skip(NO_PARTNER).on(node) for group in alike.values() if len(group) == 1 for node in group)
    return [group for group in alike.values() if len(group) > 1]


def login_address(connection: str) -> str | None:
    """From $SSH_CONNECTION: where this login reached the node, if its peers may be able to as well."""
    try:
        address = ipaddress.IPv4Address(connection.split()[2])
    except (IndexError, ValueError):
        return None
    return None if address.is_loopback else str(address)


def ports_to_test(node: NodeView, roce: bool) -> Sequence[Port]:
    return [] if has_no_gpu(node) else compute_ports(node, ETHERNET if roce else INFINIBAND)


def port_rate(node: NodeView, ports: Sequence[Port]) -> float:
    """In Gb/s."""
    return float(node.profile["compute_rate"] or max(port.rate or 0 for port in ports))
