"""The rail-optimised plan, inferred by majority: adapter k of every node of a unit goes to that unit's leaf k."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations

from rackvet_checks.fabric.network import Network, family, in_order, majority
from rackvet_checks.fabric.sweep import Cable, End

Wiring = dict[str, Cable]  # one host's cables, by rail
CONVENTION = 0.75  # the share that has to follow a rule before the rest is blamed for breaking it


@dataclass
class Unit:
    """Hosts that share their leaf switches."""

    name: str
    switches: set[int]
    hosts: dict[str, Wiring]
    leaves: dict[str, int] = field(default_factory=dict)  # by rail, where a majority tells
    split: dict[str, set[int]] = field(default_factory=dict)  # by rail, where none does


@dataclass
class Rails:
    network: Network
    units: list[Unit]
    ports: Mapping[str, int]  # each host's port number, in a fabric whose hosts use one number on all their leaves

    def wanted(self, unit: Unit, host: str, rail: str) -> End | None:
        """Where this cable belongs. Port 0 stands for any port."""
        leaf = unit.leaves.get(rail)
        return None if leaf is None else End(leaf, 0 if leaf in self.shared else self.ports.get(host, 0))

    @cached_property
    def shared(self) -> set[int]:
        """Leaves that serve several units, as those of storage do. They are built otherwise than a unit's own."""
        uses = Counter(leaf for unit in self.units if len(unit.hosts) > 2 for leaf in set(unit.leaves.values()))
        return {leaf for leaf, count in uses.items() if count > 1}

    @property
    def compared(self) -> dict[str, Wiring]:
        """The hosts that had others to be held against."""
        return {h: w for unit in self.units if len(unit.hosts) > 1 and unit.leaves for h, w in unit.hosts.items()}

    def misplaced(self) -> dict[End, End]:
        """By an adapter's end, where its cable belongs."""
        wrong_leaf, wrong_port = {}, {}
        for unit in self.units:
            for rail, leaf in unit.leaves.items():
                cables = {host: wiring[rail] for host, wiring in unit.hosts.items() if rail in wiring}
                company = Counter(cable.far.guid for cable in cables.values())
                for host, (near, far, *_) in cables.items():
                    wanted = self.wanted(unit, host, rail)
                    assert wanted
                    # Many on another unit's leaf are a design whose rails have leaves of different sizes.
                    is_design = far.guid not in unit.switches and company[far.guid] > max(2, len(cables) // 4)
                    if far.guid != leaf and not is_design:
                        wrong_leaf[near] = wanted
                    elif far.guid == leaf and wanted.port not in (0, far.port):
                        wrong_port[near] = wanted
        # A spare port of the right leaf is a common repair, so a port counts only if another stray cable has its place.
        strays = wrong_leaf | wrong_port
        return wrong_leaf | {near: end for near, end in wrong_port.items() if self.network.across(end) in strays}


def infer(network: Network) -> Rails:
    hosts: dict[str, Wiring] = defaultdict(dict)
    for cable in network.cables:
        adapter = network.adapters.get(cable.near)
        if adapter and adapter.is_compute is not False and network.is_switch(cable.far.guid):
            hosts[adapter.host][adapter.rail] = cable
    cliques = _cliques(hosts)
    homes: dict[int, dict[str, Wiring]] = defaultdict(dict)
    home = 0
    for host in sorted(hosts, key=in_order):
        votes = Counter(cliques[cable.far.guid] for cable in hosts[host].values())
        # A host with half of its cables in each of two units stays with the host before it.
        home = home if votes[home] == max(votes.values()) else votes.most_common(1)[0][0]
        homes[home][host] = hosts[host]
    switches = defaultdict(set)
    for switch, clique in cliques.items():
        switches[clique].add(switch)

    usual = {clique: _usual_rails(members) for clique, members in homes.items()}
    known = set().union(*(rails for clique, rails in usual.items() if len(homes[clique]) > 2))
    units: list[Unit] = []
    for clique, members in homes.items():
        # A management host has few of the rails, and one whose adapters were renumbered has strange ones.
        rails = usual[clique]
        alike = {
            h: w for h, w in members.items() if 2 * len(rails & w.keys()) > len(rails) and w.keys() <= known | rails
        }
        if alike:
            unit = _voted(Unit(f"unit {len(units) + 1}", switches[clique], alike), rails)
            unit.hosts = {h: w for h in members if (w := alike.get(h) or _odd_member(unit, h, members[h]))}
            units.append(unit)
    return Rails(network, units, dict(_port_numbers(units)))


def _odd_member(unit: Unit, host: str, wiring: Wiring) -> Wiring:
    """The rails of a node that has a card to spare, or has lost most of its cables. Another host has none."""
    on_rails = {rail: cable for rail, cable in wiring.items() if rail in unit.leaves}
    has_every_leaf = len(unit.leaves) > 2 and {c.far.guid for c in on_rails.values()} == set(unit.leaves.values())
    is_in_place = len(wiring) > 1 and all(unit.leaves.get(rail) == c.far.guid for rail, c in wiring.items())
    may_be_a_part = any(wiring.keys().isdisjoint(other) for other in unit.hosts.values())  # under another name
    is_cut_off = is_in_place and not may_be_a_part and family(host) in map(family, unit.hosts)
    return on_rails if has_every_leaf or is_cut_off else {}


def _cliques(hosts: Mapping[str, Wiring]) -> dict[int, int]:
    """For each leaf, one leaf that stands for its unit. Two belong together if they share most of their hosts."""
    sizes: Counter[int] = Counter()
    shared: Counter[tuple[int, int]] = Counter()
    for wiring in hosts.values():
        leaves = sorted({cable.far.guid for cable in wiring.values()})
        sizes.update(leaves)
        shared.update(combinations(leaves, 2))
    parents = {leaf: leaf for leaf in sizes}

    def root(leaf: int) -> int:
        while parents[leaf] != leaf:
            leaf = parents[leaf]
        return leaf

    for (one, other), count in shared.items():
        if 2 * count > max(sizes[one], sizes[other]):
            parents[root(other)] = root(one)
    return {leaf: root(leaf) for leaf in sizes}


def _usual_rails(hosts: Mapping[str, Wiring]) -> set[str]:
    counts = Counter(rail for wiring in hosts.values() for rail in wiring)
    return {rail for rail, count in counts.items() if 2 * count > max(counts.values())}


def _voted(unit: Unit, rails: set[str]) -> Unit:
    """A unit that is not wired by rails gets no plan."""
    following = total = 0
    for rail in sorted(rails, key=in_order):
        votes = [wiring[rail].far.guid for wiring in unit.hosts.values() if rail in wiring]
        leaf = votes[0] if len(set(votes)) == 1 else majority(votes)
        if leaf is not None:
            unit.leaves[rail] = leaf
        elif set(votes) <= unit.switches:
            unit.split[rail] = set(votes)
        following += max(Counter(votes).values(), default=0)
        total += len(votes)
    has_a_leaf_a_rail = len(set(unit.leaves.values())) == len(rails) > 2
    if following < CONVENTION * total and not has_a_leaf_a_rail:
        unit.leaves, unit.split = {}, {}
    return unit


def _port_numbers(units: list[Unit]) -> Iterator[tuple[str, int]]:
    numbers = {
        host: [cable.far.port for rail, cable in wiring.items() if cable.far.guid == unit.leaves.get(rail)]
        or [cable.far.port for cable in wiring.values() if unit.leaves]
        for unit in units
        for host, wiring in unit.hosts.items()
    }
    usual = {host: majority(ports) for host, ports in numbers.items()}
    following = sum(numbers[host].count(port) for host, port in usual.items() if port)
    if following >= CONVENTION * sum(map(len, numbers.values())):
        yield from ((host, port) for host, port in usual.items() if port)
