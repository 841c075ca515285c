"""A rail-optimised fat tree, printed as infiniband-diags would print it.

The stand-ins run this as `python -m rackvet_sim.fabric FOLDER TOOL ROLE`, since a sweep shows every node's faults.
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rackvet_sim.cluster import Cluster
from rackvet_sim.node import FAULTY_GPU
from rackvet_sim.parts.infiniband.ports import RATES, guid_of, symbol_errors, unit_size

Port = tuple[str, int]
UPLINKS = 32
MUTE = "src/query_smp.c:197; umad (DR path slid 0; dlid 0; 0,1,33,4 Attr 0x11:0) bad status 110; Connection timed out\n"


@dataclass
class Fabric:
    guids: dict[str, int] = field(default_factory=dict)  # by description; an adapter's is "HOST DEVICE"
    switches: list[str] = field(default_factory=list)
    peers: dict[Port, Port] = field(default_factory=dict)
    links: dict[Port, str] = field(default_factory=dict)  # where it is not `usual`
    errors: dict[Port, dict[str, int]] = field(default_factory=dict)
    usual: str = "4xNDR"

    def switch(self, name: str) -> str:
        if name not in self.guids:
            self.guids[name] = 0xFC6A1C0300000000 + 64 * (len(self.switches) + 1)
            self.switches.append(name)
        return name

    def plug(self, one: Port, other: Port) -> None:
        self.peers[one], self.peers[other] = other, one

    def unplug(self, port: Port) -> Port:
        del self.peers[other := self.peers.pop(port)]
        return other

    def swap(self, one: Port, other: Port) -> None:
        first, second = self.unplug(one), self.unplug(other)
        self.plug(one, second)
        self.plug(other, first)

    def slow(self, port: Port, link: str) -> None:
        self.links[port] = self.links[self.peers[port]] = link

    def remove(self, switch: str) -> None:
        for port in [port for port in self.peers if port[0] == switch]:
            self.unplug(port)

    def ibnetdiscover(self) -> str:
        cabled: dict[str, list[int]] = {}
        for name, number in sorted(self.peers):
            cabled.setdefault(name, []).append(number)
        switches = set(self.switches)
        lids = {name: lid for lid, name in enumerate(self.guids, 1)}

        def record(name: str) -> Iterator[str]:
            guid, lid = self.guids[name], lids[name]
            yield f"\nvendid=0x2c9\ndevid={'0xd2f2' if name in switches else '0x1021'}\nsysimgguid={guid:#x}"
            if name in switches:
                yield f"switchguid={guid:#x}({guid:x})"
                yield f'Switch\t64 "S-{guid:016x}"\t\t# "{name}" base port 0 lid {lid} lmc 0'
            else:
                yield f'caguid={guid:#x}\nCa\t1 "H-{guid:016x}"\t\t# "{name}"'
            for number in cabled[name]:
                other, theirs = self.peers[name, number]
                far = self.guids[other]
                peer = f'"S-{far:016x}"[{theirs}]' if other in switches else f'"H-{far:016x}"[{theirs}]({far:x}) '
                own, lmc = ("", "") if name in switches else (f"({guid:x}) ", f"lid {lid} lmc 0 ")
                link = self.links.get((name, number), self.usual)
                yield f'[{number}]{own}\t{peer}\t\t# {lmc}"{other}" lid {lids[other]} {link}'

        names = sorted(cabled, key=lambda name: name not in switches)
        return "\n".join(["#\n# Topology file: simulated\n#", *(line for name in names for line in record(name)), ""])

    def ibqueryerrors(self) -> str:
        lines = []
        for (name, number), counts in self.errors.items():
            guid = self.guids[name]
            lines.append(f'Errors for {guid:#x} "{name}"' if name in self.switches else f'Errors for "{name}"')
            lines.append(
                f"   GUID {guid:#x} port {number}: " + " ".join(f"[{key} == {n}]" for key, n in counts.items())
            )
        bad = len(self.errors)
        lines += ["", f"## Summary: {len(self.guids)} nodes checked, {bad} bad nodes found"]
        lines += [f"##          {len(self.peers)} ports checked, {bad} ports have errors beyond threshold"]
        return "\n".join([*lines, "## Thresholds: ", "## Suppressed:", ""])


def fat_tree(hosts: Sequence[str], devices: Sequence[str], per_unit: int = 32) -> Fabric:
    """Two levels up to 64 leaves, and three beyond. A part-filled unit has all of its leaves."""
    fabric = Fabric()
    for number, host in enumerate(hosts):
        for rail, device in enumerate(devices):
            fabric.guids[f"{host} {device}"] = guid_of(number + 1, rail)
            leaf = fabric.switch(f"leaf{number // per_unit + 1}-{rail + 1}")
            fabric.plug((f"{host} {device}", 1), (leaf, number % per_unit + 1))
    leaves = list(fabric.switches)
    if len(leaves) <= 64:
        _join(fabric, leaves, "spine")
        return fabric
    for pod in range(0, len(leaves), 32):
        _join(fabric, leaves[pod : pod + 32], f"spine{pod // 32 + 1}-", count=32)
    spines = fabric.switches[len(leaves) :]
    for plane in range(32):
        _join(fabric, spines[plane::32], f"core{plane + 1}-")
    return fabric


def _join(fabric: Fabric, lower: Sequence[str], prefix: str, count: int = 0) -> None:
    count = count or next(count for count in (2, 4, 8, 16, 32) if len(lower) * UPLINKS <= 64 * count)
    for place, switch in enumerate(lower):
        for uplink in range(UPLINKS):
            upper = fabric.switch(f"{prefix}{uplink % count + 1}")
            fabric.plug((switch, 33 + uplink), (upper, place * (UPLINKS // count) + uplink // count + 1))


def _compute(cluster: Cluster) -> Fabric:
    nodes = [cluster.node(name) for name in cluster.names]
    first = nodes[0]
    devices = [hca.name for hca in first.hcas if hca.role == "compute"]
    fabric = fat_tree(cluster.names, devices, unit_size(first))
    fabric.usual = _link(first.model.compute_rate)
    for node in nodes:
        faulty = (f"{node.name} {devices[FAULTY_GPU]}", 1)
        if node.has("cables-swapped"):
            fabric.swap((f"{node.name} {devices[1]}", 1), (f"{node.name} {devices[2]}", 1))
        if node.has("ib-slow"):
            fabric.slow(faulty, _link(node.model.compute_rate // 2))
        fabric.errors[faulty] = {"SymbolErrorCounter": symbol_errors(node, FAULTY_GPU), "LinkDownedCounter": 1}
        if node.has("ib-down"):
            fabric.unplug(faulty)
    if first.has("uplink-lost"):
        fabric.unplug(("leaf1-2", 40))
    if first.has("uplink-narrow"):
        fabric.slow(("leaf1-1", 35), f"2{fabric.usual[1:]}")
    if first.has("uplink-errors"):
        fabric.errors["leaf1-3", 50] = {"PortRcvErrors": 400 + int(first.now - first.faults["uplink-errors"])}
    if first.has("leaf-dead") or first.has("leaf-mute"):
        fabric.remove(f"leaf1-{FAULTY_GPU + 1}")
    return fabric


def _storage(cluster: Cluster) -> Fabric:
    """A chain of switches."""
    fabric = Fabric(usual="4xHDR")
    hcas = [(place, hca) for place, hca in enumerate(cluster.node(cluster.names[0]).hcas) if hca.role == "storage"]
    ports = [
        (f"{name} {hca.name}", guid_of(n, place)) for n, name in enumerate(cluster.names, 1) for place, hca in hcas
    ]
    for count, (name, guid) in enumerate(ports):
        switch = f"storage{count // 60 + 1}"
        if switch not in fabric.guids:
            fabric.guids[fabric.switch(switch)] += 2**24
            if count:
                fabric.plug((fabric.switches[-2], 64), (switch, 63))
        fabric.guids[name] = guid
        fabric.plug((name, 1), (switch, count % 60 + 1))
    return fabric


def _link(rate: int) -> str:
    return RATES[rate].partition("(")[2].rstrip(")").replace("X ", "x")


def main(folder: str, tool: str, role: str) -> int:
    cluster = Cluster(Path(folder))
    fabric = _compute(cluster) if role == "compute" else _storage(cluster)
    if role == "compute" and cluster.node(cluster.names[0]).has("leaf-mute"):
        sys.stderr.write(MUTE)
    sys.stdout.write(fabric.ibnetdiscover() if tool == "ibnetdiscover" else fabric.ibqueryerrors())
    return int(tool == "ibqueryerrors" and bool(fabric.errors))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
