"""Node names as operators write them: `dgx[01-16],dgx20` or `@group`."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from rackvet.model.errors import ConfigError, suggest

MAX_NODES = 65536
NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.:-]{0,252}")
_GROUP = re.compile(r"@([^\s,!&^]*)")


class UnknownGroup(ConfigError):
    def __init__(self, group: str, groups: Iterable[str]) -> None:
        hint = suggest(group, groups) if groups else "; groups come from an inventory (-i) or the scheduler"
        super().__init__(f"there is no group {group!r}{hint}")
        self.group = group


def valid_name(name: str, what: str = "node name") -> str:
    """Names end up in argument lists and in commands that people paste."""
    if not NAME.fullmatch(name):
        raise ConfigError(f"{name[:80]!r} is not a valid {what}: use letters, digits, _ . and -, with no - in front")
    return name


def expand(nodeset: str, groups: Mapping[str, Sequence[str]]) -> list[str]:
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException  # the gate can do without these
    from ClusterShell.NodeUtils import GroupResolver, GroupSource
    from ClusterShell.RangeSet import RangeSetException

    pattern = re.sub(r" ?([,!&^]) ?| ", lambda gap: gap[1] or ",", " ".join(nodeset.split())).strip(",")
    if _size(pattern) > MAX_NODES:
        raise ConfigError(f"the node set {nodeset[:80]!r} is over the limit of {MAX_NODES:,} nodes")
    if re.search(r"\w@", pattern):
        raise ConfigError(f"{nodeset[:80]!r} is not a node set; set the user in ssh_config, or as ansible_user")
    named = groups_in(pattern)
    for group in named:
        if group not in groups:
            raise UnknownGroup(group, groups)
    resolver = RESOLVER_NOGROUP
    if groups and (named or "*" in pattern or "?" in pattern):
        members = {group: ",".join(groups[group]) for group in (*named, "all") if group in groups}
        resolver = GroupResolver(GroupSource("rackvet", members, members.get("all")))
    try:
        return [valid_name(name) for name in NodeSet(pattern, resolver=resolver)] if pattern else []
    except (NodeSetException, RangeSetException, ValueError) as error:
        raise ConfigError(
            f"{nodeset[:80]!r} is not a node set ({error!s:.100}); write it like dgx[01-16],dgx20"
        ) from None


def parse_names(written: object) -> list[str]:
    """For a check's parameter, which knows no inventory and so no groups."""
    sets = written if isinstance(written, list | tuple) else [written]
    nodeset = ",".join(one for one in sets if isinstance(one, str))
    if not all(isinstance(one, str) for one in sets) or re.search("[@*?]", nodeset):
        raise ValueError("name the nodes themselves, as in dgx[01-16],dgx20, with no group or wildcard")
    try:
        return expand(nodeset, {})
    except ConfigError as error:
        raise ValueError(str(error)) from None


@lru_cache(maxsize=256)
def members(nodeset: str) -> frozenset[str]:
    """Of a set that rackvet folded itself, and so names no group."""
    return frozenset(expand(nodeset, {}))


def groups_in(nodeset: str) -> list[str]:
    return _GROUP.findall(nodeset)


def check_syntax(nodeset: str) -> None:
    """For when the inventory is not known yet."""
    expand(nodeset, dict.fromkeys(["all", *groups_in(nodeset)], ()))


def _size(pattern: str) -> int:
    """An upper bound, found without expanding anything."""

    def range_size(ranges: str) -> int:
        # A bound may be negative. Leading zeros are dropped, so that cutting a long number leaves it huge.
        parts = (re.sub(r"(?<!\d)0+(?=\d)", "", part) for part in ranges.split(","))
        bounds = (re.findall(r"((?<!\d)-?\d{1,30})\d*", part) or ["0"] for part in parts)
        return sum(abs(int(numbers[:2][-1]) - int(numbers[0])) + 1 for numbers in bounds)

    terms = re.findall(r"(?:\[[^\[\]]*\]|[^,!&^])+", pattern)
    return sum(math.prod(map(range_size, re.findall(r"\[([^\[\]]*)\]", term))) for term in terms)


def fold(names: Iterable[str]) -> str:
    return _folded(tuple(names))


@lru_cache(maxsize=64)  # a fault of the whole fleet folds the same names for each of its symptoms
def _folded(names: tuple[str, ...]) -> str:
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet

    return str(NodeSet.fromlist(names, resolver=RESOLVER_NOGROUP))


@lru_cache(maxsize=MAX_NODES)
def natural_key(name: str) -> tuple[str | int, ...]:
    """Sorts dgx2 before dgx10."""
    parts = re.split(r"(\d{1,30})", name)
    return tuple(int(part) if position % 2 else part for position, part in enumerate(parts))
