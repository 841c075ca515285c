"""One NVLink failing on many trays. A link's number leads to the same switch tray from every GPU of a rack."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from rackvet.api import Action, Peer, Result, fail
from rackvet_checks.common.racks import MANY_TRAYS, Tray, by_rack, rack_group

AT_ONCE = 60  # seconds; the kernel log's clocks drift apart


@dataclass(frozen=True)
class LinkTrouble:
    tray: Tray
    links: Mapping[int, float | None]  # each with the Unix time at which it failed, if that is known


def rack_link_failures(peers: Sequence[Peer[LinkTrouble]], how: str, explains: tuple[str, ...]) -> Iterator[Result]:
    """A tray with any other bad link keeps its own finding."""
    for rack, trays in by_rack(peers):
        shared = _shared_links(trays)
        struck = [peer for peer in trays if all(peer.node in shared.get(link, ()) for link in peer.fact.links)]
        if struck:
            links = ", ".join(map(str, sorted(shared)))
            yield fail(
                f"NVLink {links} {how} on many trays of rack {rack}; the likely cause is a switch tray",
                code="rack-link",
                action=Action.CHECK_FABRIC,
                observed=f"{len(set().union(*shared.values()))} trays",
                advice="Do not replace GPUs or compute trays. Keep jobs off the rack, and run `nv show system health` "
                "on each switch tray; if all are well, have the cable cartridges checked. Once the links are back, "
                "reboot the trays whose GPUs logged an Xid.",
                explains=explains,
            ).within(rack_group(rack, struck))


def _shared_links(trays: Sequence[Peer[LinkTrouble]]) -> dict[int, set[str]]:
    """Each link that failed on many trays together, with those trays."""
    times: dict[int, dict[str, float]] = defaultdict(dict)
    for peer in trays:
        for link, when in peer.fact.links.items():
            times[link][peer.node] = when or 0
    shared: dict[int, set[str]] = defaultdict(set)
    for link, by_node in times.items():
        for start in set(by_node.values()):
            together = {node for node, when in by_node.items() if start <= when <= start + AT_ONCE}
            if len(together) >= MANY_TRAYS:
                shared[link] |= together
    return shared
