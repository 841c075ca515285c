"""The sweeps joined with what the nodes say of their own ports, and the names that people use."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeVar

from rackvet.api import Component, Group
from rackvet_checks.fabric.sweep import Cable, Device, End, Sweep, is_aggregation_node
from rackvet_checks.sources.ib_sysfs import Port

T = TypeVar("T")

_ADAPTER = re.compile(r"([\w.-]+) +(HCA-(\d+)|[a-z]\w*)")
_UNNAMED_HOSTS = ("localhost", "(none)")
_MANAGED = re.compile(r"MF0;(.+):[\w-]+(/[LS]\d+)?/U\d+")


@dataclass(frozen=True)
class Member:
    """What a node of the run says of itself."""

    ports: Sequence[Port] = ()
    compute: frozenset[str] = frozenset()  # the names of those that carry the GPUs' traffic
    counted: bool = False  # its profile says how many of those there are, so each has to be up
    has_tools: bool = True
    now: float | None = None
    uptime: float | None = None
    saved: Sweep | None = None  # a file, in place of a node
    own: Any = None  # what one check adds


class Adapter(NamedTuple):
    host: str
    device: str  # as the node or the description has it
    rail: str  # the same for the same slot of every node
    is_compute: bool | None  # None for a host that is not in the run


def majority(values: Iterable[T]) -> T | None:
    """The value that more than half have, and at least two."""
    counts = Counter(values)
    value, votes = counts.most_common(1)[0] if counts else (None, 0)
    return value if votes >= 2 and 2 * votes > counts.total() else None


@lru_cache(maxsize=1024)
def in_order(name: str) -> tuple[str, ...]:
    return tuple(part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name))


def family(host: str) -> str:
    """The same for hosts whose names differ only in their numbers."""
    return re.sub(r"\d+", "", host.partition(".")[0])


def end_of(port: Port) -> End:
    return End(int((port.guid or "0").replace(":", ""), 16), port.number)


@dataclass
class Network:
    members: Mapping[str, Member]
    devices: dict[int, Device] = field(default_factory=dict)
    cables: list[Cable] = field(default_factory=list)
    links: dict[End, Cable] = field(default_factory=dict)  # by either end
    subnets: dict[int, int] = field(default_factory=dict)  # a number for each, by a device's GUID
    former_names: Mapping[int, str] = field(default_factory=dict)  # of switches that an earlier sweep saw

    def add(self, sweep: Sweep) -> None:
        self.subnets |= dict.fromkeys(sweep.devices, len(self.subnets))
        self.devices |= sweep.devices
        for cable in sweep.cables.values():
            if cable.near not in self.links and not is_aggregation_node(self.devices[cable.near.guid]):
                self.cables.append(cable)
                self.links[cable.near] = self.links[cable.far] = cable

    def is_switch(self, guid: int) -> bool:
        return self.devices[guid].is_switch if guid in self.devices else guid in self.former_names

    def across(self, end: End) -> End | None:
        cable = self.links.get(end)
        return cable and (cable.far if cable.near == end else cable.near)

    @cached_property
    def adapters(self) -> dict[End, Adapter]:
        """By the GUIDs that the nodes report, with their ports that are down, and otherwise by description."""
        found = dict(self._reported())
        storage = {a.rail for a in found.values() if not a.is_compute} - {
            a.rail for a in found.values() if a.is_compute
        }
        nodes = {name.partition(".")[0].lower(): name for name in self.members}
        taken = {(adapter.host, adapter.device) for adapter in found.values()}
        described = defaultdict(list)
        for end in (cable.near for cable in self.cables if not self.is_switch(cable.near.guid)):
            named = end not in found and _ADAPTER.fullmatch(self.devices[end.guid].description)
            if named and (short := named[1].partition(".")[0]) not in _UNNAMED_HOSTS:
                suffix = f":{end.port}" if end.port > 1 else ""
                rail = (f"mlx5_{int(named[3]) - 1}" if named[3] else named[2]) + suffix
                host = nodes.get(short.lower(), named[1])
                described[Adapter(host, named[2] + suffix, rail, False if rail in storage else None)].append(end)
        # Two adapters with one description are hosts that share a default name.
        unique = {
            ends[0]: one for one, ends in described.items() if len(ends) == 1 and (one.host, one.rail) not in taken
        }
        return unique | found

    def _reported(self) -> Iterable[tuple[End, Adapter]]:
        """Names shift when a card is lost, so a rail is named as most nodes name the card in that slot."""
        names: dict[object, list[str]] = defaultdict(list)
        slots = {}
        layouts = {n: frozenset(p.address for p in m.ports if p.name in m.compute) for n, m in self.members.items()}
        commonest = [layout for layout, _ in Counter(layouts.values()).most_common(8)]
        for node, member in self.members.items():
            layout = next((usual for usual in commonest if layouts[node] <= usual), layouts[node])
            for port in member.ports:
                slots[node, port.name] = (layout, port.address or port.name, port.number)
                names[slots[node, port.name]].append(port.name)
        rails = {slot: majority(found) for slot, found in names.items()}
        for node, member in self.members.items():
            for port in (port for port in member.ports if port.guid):
                rail = rails[slots[node, port.name]] or port.name
                yield end_of(port), Adapter(node, port.name, rail, port.name in member.compute)

    @cached_property
    def switch_names(self) -> dict[int, str]:
        """Unmanaged switches all have one description, so those get their GUID too."""
        names = {guid: device.description for guid, device in self.devices.items() if device.is_switch}
        names = {
            guid: "".join(m.groups("")) if (m := _MANAGED.fullmatch(name)) else name for guid, name in names.items()
        }
        uses = Counter(names.values())
        return {
            guid: name if name and uses[name] == 1 else f"{name} {guid:#018x}".strip() for guid, name in names.items()
        }

    @cached_property
    def hosts_on(self) -> dict[int, list[str]]:
        hosts = defaultdict(list)
        for cable in self.cables:
            if adapter := self.adapters.get(cable.near):
                hosts[cable.far.guid].append(adapter.host)
        return dict(hosts)

    def name(self, guid: int) -> str:
        return self.switch_names.get(guid) or self.former_names.get(guid) or f"adapter {guid:#018x}"

    def has_cages(self, guid: int) -> bool:
        """A Quantum-2 switch has 64 ports in 32 cages, and one more inside."""
        return guid in self.devices and self.devices[guid].ports in (64, 65)

    def label(self, end: End) -> str:
        """As it is printed on the front panel."""
        return f"{(end.port + 1) // 2}/{2 - end.port % 2}" if self.has_cages(end.guid) else str(end.port)

    def place(self, end: End) -> str:
        if adapter := self.adapters.get(end):
            return f"{adapter.host} {adapter.device}"
        has_port = end.port and (self.is_switch(end.guid) or end.port > 1)
        return self.name(end.guid) + (f" port {self.label(end)}" if has_port else "")

    def host(self, end: End) -> str | None:
        return self.adapters[end].host if end in self.adapters else None

    def component(self, near: End, far: End) -> Component:
        return Component("cable", f"{self.place(near)} to {self.place(far)}", address=f"{near.guid:#018x}/{near.port}")

    def group(self, guid: int) -> Group:
        nodes = sorted({host for host in self.hosts_on.get(guid, ()) if host in self.members})
        return Group("switch", self.name(guid), tuple(nodes))
