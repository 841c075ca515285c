"""Which NVL72 rack a node is a tray of, and which NVLink domain it has joined."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

from rackvet.api import Group, NodeView, Peer, Result
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI, Gpu

T = TypeVar("T")

RACK = "rack"  # the label, and the kind of the group
MANY_TRAYS = 3  # fewer can have the same trouble by chance
_RACK_GPU = re.compile(r"\bGB[23]00\b")


class Domain(NamedTuple):
    """GPUs reach each other over NVLink only if both parts match. A clique's id alone says nothing across racks."""

    cluster_uuid: str
    clique: str

    def __str__(self) -> str:
        return f"clique {self.clique} of {self.cluster_uuid}"


@dataclass(frozen=True)
class Tray:
    chassis_serial: str | None  # of the rack
    slot: int | None
    index: int | None
    domain: Domain | None  # that of most of its GPUs; None if none has joined one

    @property
    def rack(self) -> str | None:
        return self.chassis_serial or (self.domain.cluster_uuid if self.domain else None)


def commonest(values: Iterable[T | None]) -> T | None:
    """Of those that are not None. In a tie, the first."""
    counts = Counter(value for value in values if value is not None)
    return counts.most_common(1)[0][0] if counts else None


def _unless_zeros(identifier: str | None) -> str | None:
    return identifier if identifier and identifier.strip("0-") else None


def has_joined(gpu: Gpu) -> bool:
    return (gpu.fabric.state, gpu.fabric.status) == ("Completed", "Success")


def domain_of(gpu: Gpu) -> Domain | None:
    uuid, clique = _unless_zeros(gpu.fabric.cluster_uuid), gpu.fabric.clique
    return Domain(uuid, clique) if uuid and clique and has_joined(gpu) else None


def rack_gpus(node: NodeView) -> list[Gpu]:
    """An 8-GPU board has a fabric too, but no slot in a rack, and its UUID means nothing."""
    smi = node.get(NVIDIA_SMI)
    gpus = smi.present if smi else ()
    # A GPU that needs a reset may not tell its fabric's state.
    in_a_fabric = [gpu for gpu in gpus if gpu.fabric.state or gpu.recovery_action not in (None, "None")]
    return [
        gpu
        for gpu in in_a_fabric
        if _RACK_GPU.search(gpu.name or "") or (gpu.fabric.slot and _unless_zeros(gpu.fabric.chassis_serial))
    ]


def tray_of(node: NodeView) -> Tray | None:
    """None on any other machine, and where nvidia-smi could not be read."""
    if not (gpus := rack_gpus(node)):
        return None
    return Tray(
        commonest(_unless_zeros(gpu.fabric.chassis_serial) for gpu in gpus),
        commonest(gpu.fabric.slot for gpu in gpus),
        commonest(gpu.fabric.tray for gpu in gpus),
        commonest(map(domain_of, gpus)),
    )


class _OfATray(Protocol):
    @property
    def tray(self) -> Tray: ...


F = TypeVar("F", bound=_OfATray)


def _is_loose(trays: Sequence[Peer[F]]) -> bool:
    return len(trays) == 1 or not trays[0].fact.tray.chassis_serial


def by_rack(peers: Sequence[Peer[F]]) -> Iterator[tuple[str, list[Peer[F]]]]:
    """The trays say which belong together. Their label, which the inventory may set, only names the rack."""
    chassis = defaultdict(list)
    for peer in peers:
        chassis[peer.fact.tray.rack or peer.labels.get(RACK, "unknown")].append(peer)
    # A tray that tells no serial number, or one of its own, belongs with those that have its cluster UUID.
    racks: dict[str, list[Peer[F]]] = {}
    by_uuid: dict[str, str] = {}
    for key, trays in sorted(chassis.items(), key=lambda one: _is_loose(one[1])):
        uuid = commonest(peer.fact.tray.domain.cluster_uuid for peer in trays if peer.fact.tray.domain)
        home = by_uuid.setdefault(uuid, key) if uuid else key
        racks.setdefault(home if _is_loose(trays) else key, []).extend(trays)
    names = {key: commonest(peer.labels.get(RACK) for peer in trays) or key for key, trays in racks.items()}
    uses = Counter(names.values())
    for key, trays in racks.items():
        yield names[key] if uses[names[key]] == 1 else key, trays


def rack_group(name: str, trays: Iterable[Peer[T]]) -> Group:
    return Group(RACK, name, tuple(peer.node for peer in trays))


def nodes_of(results: Iterable[Result]) -> set[str | None]:
    return {node for result in results for node in (result.group.nodes if result.group else [result.node])}
