"""Finding the slow ports of one rail by testing in pairs, in a number of rounds that does not grow with the cluster.

Each node sends once and receives once round a ring. A port is two ends, one that sends and one that receives, and a
fast test clears both of its ends. The ends that are left are tested again, against cleared ones where there are any.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

MOST_RETESTS = 6  # rounds; two are the rule, and more only where few ports are good
MOST_TRIES = 5  # for one end


class Pair(NamedTuple):
    sender: str
    receiver: str


class End(NamedTuple):
    node: str
    sends: bool

    def pair_with(self, other: str) -> Pair:
        return Pair(self.node, other) if self.sends else Pair(other, self.node)


class Test(NamedTuple):
    partner: str
    gbps: float  # 0 if it broke off


def ring_rounds(nodes: Sequence[str]) -> list[list[Pair]]:
    """Two rounds, or three for an odd count, since a node is in one pair at a time."""
    ring = [Pair(*pair) for pair in zip(nodes, [*nodes[1:], nodes[0]], strict=True)]
    even = len(ring) // 2 * 2
    return [pairs for pairs in (ring[0:even:2], ring[1:even:2], ring[even:]) if pairs]


class Rail:
    """What the tests so far say of one rail."""

    def __init__(self, nodes: Sequence[str]) -> None:
        self.ends = dict.fromkeys(End(node, sends) for node in nodes for sends in (True, False))
        self.tests: dict[End, list[Test]] = defaultdict(list)
        self.least = 0.0  # a figure under this is slow

    def add(self, pair: Pair, gbps: float) -> None:
        self.tests[End(pair.sender, True)].append(Test(pair.receiver, gbps))
        self.tests[End(pair.receiver, False)].append(Test(pair.sender, gbps))

    def drop(self, node: str) -> None:
        self.ends = {end: None for end in self.ends if end.node != node}

    def best(self, end: End) -> float:
        return max((test.gbps for test in self.tests[end]), default=0)

    def is_fast(self, gbps: float) -> bool:
        return gbps > 0 and gbps >= self.least

    def is_cleared(self, end: End) -> bool:
        return self.is_fast(self.best(end))

    def is_bad(self, end: End) -> bool:
        """Slow with two partners, and twice with known-good ones: once may be noise, and a partner may be bad."""
        with_good = [test for test in self.tests[end] if self.is_cleared(End(test.partner, not end.sends))]
        return not self.is_cleared(end) and len(self.partners(end)) > 1 and len(with_good) > 1

    def partners(self, end: End) -> set[str]:
        return {test.partner for test in self.tests[end]}

    def bad_paths(self) -> Iterator[tuple[Pair, list[float]]]:
        """Pairs that were never fast together although both ends are good, so that what lies between them is not."""
        for end in self.ends:
            for partner in sorted(self.partners(end)) if end.sends and self.is_cleared(end) else ():
                figures = [test.gbps for test in self.tests[end] if test.partner == partner]
                if End(partner, False) in self.ends and self.is_cleared(End(partner, False)):
                    yield from [] if self.is_fast(max(figures)) else [(end.pair_with(partner), figures)]

    def retests(self) -> list[Pair]:
        """The next round, with no node in two pairs."""
        suspects = [end for end in self.ends if not (self.is_cleared(end) or self.is_bad(end))]
        suspects = sorted(
            (end for end in suspects if len(self.tests[end]) < MOST_TRIES), key=lambda e: len(self.tests[e])
        )
        cleared = [end for end in self.ends if self.is_cleared(end)]
        pairs: list[Pair] = []
        busy: set[str] = set()

        def take(candidates: Iterator[Pair]) -> None:
            if pair := next((pair for pair in candidates if busy.isdisjoint(pair)), None):
                pairs.append(pair)
                busy.update(pair)

        for others, only_new in ((cleared, True), (suspects, True), (cleared, False)):
            for end in suspects:
                tried = {end.node, *(self.partners(end) if only_new else ())}
                if end.node not in busy:
                    take(end.pair_with(o.node) for o in others if o.sends != end.sends and o.node not in tried)
        for pair, figures in self.bad_paths():
            if len(figures) == 1:  # once may be other traffic
                take(iter([pair]))
        return pairs
