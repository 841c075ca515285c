"""Comparing what whole GPUs computed. A fault that all SMs of a GPU share shows only beside other GPUs."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rackvet.api import Fact, Peer, Result, unknown
from rackvet_checks.load.payload_faults import Tested, how_often
from rackvet_checks.load.payload_output import UNITS
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI


@dataclass(frozen=True)
class Digests:
    """Of one GPU whose SMs and runs all agree."""

    kind: str  # another model, or another driver's compiler, may round differently
    by_unit: tuple[tuple[str, str], ...]
    runs: int
    failure: Result  # if it is the odd one


def digest_facts(tested: Tested) -> Iterator[Fact]:
    report, smi = tested.report, tested.node.get(NVIDIA_SMI)
    for gpu, device in enumerate(report.devices):
        units = [unit for unit in report.arithmetic if unit.gpu == gpu]
        if len(units) < len(UNITS):
            continue
        kind = f"{device.model}, {smi and smi.driver}, {report.census[0].cuda}"
        failure = tested.failed(gpu, "differs", "the GPU's results differ from those of its peers", "")
        yield Fact(Digests(kind, tuple((u.unit, u.digests[0]) for u in units), len(units[0].digests), failure))


def compare_digests(peers: Sequence[Peer[Any]]) -> Iterator[Result]:
    groups: dict[str, list[Peer[Digests]]] = defaultdict(list)
    for peer in peers:
        if isinstance(peer.fact, Digests):
            groups[peer.fact.kind].append(peer)
    for group in groups.values():
        usual, count = Counter(peer.fact.by_unit for peer in group).most_common(1)[0]
        if 2 * count <= len(group):
            yield from _undecided(group)
            continue
        for peer in (peer for peer in group if peer.fact.by_unit != usual):
            units = ", ".join(unit for unit, digest in peer.fact.by_unit if (unit, digest) not in usual)
            observed = f"every SM, in {units}; {how_often(peer.fact.runs, peer.fact.runs)}"
            yield replace(peer.fact.failure, observed=observed, expected=f"what {count} others gave").on(peer.node)


def _undecided(group: Sequence[Peer[Digests]]) -> Iterator[Result]:
    """A node whose own GPUs disagree has a bad one, whichever it is."""
    summary = "GPUs of one model gave different results, and none has the majority"
    advice = "Test them again beside more GPUs of that model, to tell which is wrong."
    by_node: dict[str, list[Digests]] = defaultdict(list)
    for peer in group:
        by_node[peer.node].append(peer.fact)
    for node, own in by_node.items():
        if len({digests.by_unit for digests in own}) > 1:
            blank: Any = {"component": None, "subject": None, "observed": None, "command": ""}
            yield replace(own[0].failure, summary=summary, advice=advice, **blank).on(node)
        else:
            yield unknown(summary, code="no-majority", advice=advice).on(node)
