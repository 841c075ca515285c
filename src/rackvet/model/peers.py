"""Comparing a value with the other nodes of the same profile."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rackvet.model.check import Peer
from rackvet.model.result import Action, Result, Status


@dataclass(frozen=True)
class PeerValue:
    """The fact that `compare_with_peers` takes: a value, and what to say if this node is the odd one."""

    subject: str
    value: str | int
    advice: str = ""
    status: Status = Status.WARN
    action: Action = Action.FIX_CONFIG
    command: str = ""


def compare_with_peers(peers: Sequence[Peer[PeerValue]]) -> Iterator[Result]:
    """A fleet function: blames the nodes that differ from the commonest value in their profile. A tie blames nobody."""
    tallies: dict[tuple[str, str], dict[str | int, list[Peer[PeerValue]]]] = defaultdict(lambda: defaultdict(list))
    for peer in peers:
        tallies[peer.profile, peer.fact.subject][peer.fact.value].append(peer)

    for (profile, subject), by_value in tallies.items():
        commonest, *others = sorted(by_value.values(), key=lambda camp: (-len(camp), str(camp[0].fact.value)))
        usual = commonest[0].fact
        if others and len(others[0]) == len(commonest):
            camps = {str(camp[0].fact.value): [peer.node for peer in camp] for camp in (commonest, *others)}
            split = ", ".join(f"{value} on {len(nodes)}" for value, nodes in list(camps.items())[:4])
            summary = f"{subject} differs across the {profile} nodes, with no majority: {split}"
            yield Result(Status.WARN, summary, f"{profile} {subject}", camps, None, usual.action, usual.advice)
            continue
        for peer in (peer for camp in others for peer in camp):
            odd = peer.fact
            summary = f"{subject} is {odd.value}; most {profile} nodes have {usual.value}"
            result = Result(odd.status, summary, subject, odd.value, usual.value, odd.action, odd.advice, odd.command)
            yield result.on(peer.node)
