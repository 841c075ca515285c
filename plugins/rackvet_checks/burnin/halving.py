"""Finding the bad nodes of a group by halving it, and then pairing those that are left with good ones."""

from collections.abc import Generator
from itertools import combinations

from rackvet_checks.burnin.nccl_trial import Group, Trial

MOST_RETESTS = 6  # rounds, after the halving

Search = Generator[list[Group], None, None]  # yields the groups to try next, which share no node


def bisect(nodes: Group, trials: dict[Group, Trial]) -> Search:
    """A group that could not be tried is missing from `trials`, and its search ends there."""
    groups, left = [nodes], list[Group]()
    while groups:
        yield groups
        bad = [group for group in groups if group in trials and trials[group].trouble]
        left += [group for group in bad if len(group) < 4]
        groups = [half for g in bad if len(g) >= 4 for half in (g[: len(g) // 2], g[len(g) // 2 :])]
    tried: set[frozenset[str]] = {frozenset(group) for group in trials}
    for _ in range(MOST_RETESTS):
        good = cleared(trials)
        suspects = [node for group in left for node in group if node not in good and not blamed(node, trials)]
        wanted = [(node, partner) for node in suspects for partner in good] if good else combinations(suspects, 2)
        pairs: list[Group] = []
        busy: set[str] = set()
        for pair in wanted:
            if busy.isdisjoint(pair) and frozenset(pair) not in tried:
                pairs.append(pair)
                busy.update(pair)
                tried.add(frozenset(pair))
        if not pairs:
            return
        yield pairs


def cleared(trials: dict[Group, Trial]) -> dict[str, Group]:
    """Each node that was in a good group, with the first such."""
    return {node: group for group, trial in reversed(trials.items()) if not trial.trouble for node in group}


def blamed(node: str, trials: dict[Group, Trial]) -> Group | None:
    """A bad pair of this node and a known-good one."""
    good = cleared(trials)
    pairs = (group for group in trials if len(group) == 2 and node in group and node not in good)
    return next((pair for pair in pairs if any(other in good for other in pair)), None)
