"""Comparing a value with the other nodes of the same profile."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rackvet.model.check import Peer
from rackvet.model.parts import Component
from rackvet.model.result import Action, Result, Status

FEWEST_PEERS = 2  # that it takes to outvote a node
FEW_PEERS = "few-peers"  # the code of a pass for which too few other nodes had the node's label


@dataclass(frozen=True)
class PeerValue:
    """The fact that `compare_with_peers` takes: a value, and what to say if this node is the odd one."""

    subject: str
    value: str | int
    advice: str = ""
    status: Status = Status.WARN
    action: Action = Action.FIX_CONFIG
    command: str = ""
    code: str = "differs"
    component: Component | None = None
    within: str | None = None  # a label: only nodes that have the same value of it are compared


def compare_with_peers(peers: Sequence[Peer[PeerValue]]) -> Iterator[Result]:
    """A fleet function: blames the nodes that differ from the commonest value in their cohort. A tie blames nobody."""
    tallies: dict[tuple[str, str], dict[str | int, list[Peer[PeerValue]]]] = defaultdict(lambda: defaultdict(list))
    for peer in peers:
        tallies[_cohort(peer), peer.fact.subject][peer.fact.value].append(peer)

    for (cohort, subject), by_value in tallies.items():
        commonest, *others = sorted(by_value.values(), key=lambda camp: (-len(camp), str(camp[0].fact.value)))
        usual = commonest[0].fact
        if others and len(others[0]) == len(commonest):
            camps = {str(camp[0].fact.value): [peer.node for peer in camp] for camp in (commonest, *others)}
            split = ", ".join(f"{value} on {len(nodes)}" for value, nodes in list(camps.items())[:4])
            summary = f"{subject} differs across the {cohort} nodes, with no majority: {split}"
            yield Result(
                Status.WARN, summary, f"{cohort} {subject}", camps, None, usual.action, usual.advice, code="no-majority"
            )
            continue
        if usual.within and len(commonest) <= FEWEST_PEERS and not others:
            summary = f"too few {cohort} nodes were checked to outvote one"
            yield from (Result(Status.PASS, summary, node=peer.node, code=FEW_PEERS) for peer in commonest)
        for peer in (peer for camp in others for peer in camp):
            odd = peer.fact
            summary = f"{subject} is {odd.value}; most {cohort} nodes have {usual.value}"
            result = Result(odd.status, summary, subject, odd.value, usual.value, odd.action, odd.advice, odd.command)
            yield replace(result, node=peer.node, code=odd.code, component=odd.component)


def _cohort(peer: Peer[PeerValue]) -> str:
    label = peer.fact.within
    return f"{peer.cohort} {label}={peer.labels[label]}" if label and label in peer.labels else peer.cohort
