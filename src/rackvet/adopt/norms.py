"""What most nodes of a profile have in common, and which nodes differ.

A row of the survey is one node's answer on one `topic`. Its `items` map a label to a piece of configuration, and the
pieces of a topic merge into one value. Its `kind` says where that value belongs:

    declared  the parameter named `topic` of `check`, which the shipped runbooks set from a variable of that name
    pinned    the same, but only offered, since it fails the nodes at the next upgrade
    profile   keys of the node's profile
    host      inventory variables of that node alone
    remark    nowhere
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rackvet.model.nodeset import fold

Row = Mapping[str, Any]


@dataclass(frozen=True)
class Difference:
    nodes: str
    label: str
    has: Any  # None where the nodes lack it
    usual: Any  # None where most lack it
    is_split: bool = False  # no value has a majority


@dataclass(frozen=True)
class Norm:
    profile: str
    kind: str
    check: str
    topic: str
    items: dict[str, Any] = field(default_factory=dict)
    differences: list[Difference] = field(default_factory=list)

    @property
    def value(self) -> Any:
        return merged(self.items.values())


def find_norms(rows: Iterable[Row]) -> list[Norm]:
    """Only the nodes that answered on a topic vote on it, and a norm takes more than half of them."""
    answers: dict[tuple[str, str, str, str], list[Row]] = defaultdict(list)
    for row in rows:
        if row["kind"] != "host":
            answers[row["profile"], row["kind"], row["check"], row["topic"]].append(row)
    return [_vote(Norm(*place), voters) for place, voters in answers.items()]


def _vote(norm: Norm, voters: Sequence[Row]) -> Norm:
    for label in dict.fromkeys(label for row in voters for label in row["items"]):
        camps = defaultdict(list)
        for row in voters:
            camps[json.dumps(row["items"].get(label))].append(row["node"])
        winner = next((value for value, nodes in camps.items() if 2 * len(nodes) > len(voters)), None)
        usual = json.loads(winner or "null")
        if usual is not None:
            norm.items[label] = usual
        for value, nodes in camps.items():
            if value != winner:
                norm.differences.append(Difference(fold(nodes), label, json.loads(value), usual, winner is None))
    return norm


def merged(pieces: Iterable[Any]) -> Any:
    """Lists are joined and mappings merged, at any depth. None if there is no piece."""
    whole = None
    for piece in pieces:
        if isinstance(whole, list):
            whole = whole + piece
        elif isinstance(whole, dict):
            whole = whole | {key: merged([whole.get(key), value]) for key, value in piece.items()}
        else:
            whole = piece
    return whole
