"""What a result or a measurement is about: one part, or a group of nodes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

Reading = str | int | float | bool
NODE_KIND = "node"  # begins the names of the measurements of a node itself


@dataclass(frozen=True)
class Component:
    """A part, such as a GPU, a port, a drive, a switch or a cable."""

    kind: str  # one lower-case word, which begins the names of its measurements: gpu.serial
    name: str  # as an operator calls it: GPU 3
    id: str | None = None  # a UUID or GUID that follows the part when it moves; several GPUs can share a serial
    serial: str | None = None
    address: str | None = None  # where it sits, such as on the PCI bus; a lost part is known again by this
    index: int | None = None


@dataclass(frozen=True)
class Group:
    """Something that several nodes depend on, such as a rack, a switch or a link."""

    kind: str
    name: str
    nodes: tuple[str, ...] = ()  # those that its trouble affects


class Measure(NamedTuple):
    """Yielded by a check: values of a part, or with None of the node itself, to be stored whether or not it is healthy.

    A name ends with its unit, as in `power_limit_watts`. A value of None is left out.
    """

    component: Component | None
    values: Mapping[str, Reading | None]
    node: str | None = None

    def on(self, node: str) -> "Measure":
        """Pin what a fleet or rounds function measured on one node."""
        return self._replace(node=node)


@dataclass(frozen=True)
class Label:
    """Yielded by a check: a label that the evidence gives the node, such as its rack. The inventory's wins over it."""

    name: str
    value: str


def by_part(measures: Iterable[Measure]) -> tuple[Measure, ...]:
    """One for each part, with all that the checks said of it."""
    together = defaultdict(list)
    for measure in measures:
        part = measure.component
        together[measure.node, part and (part.kind, part.name)].append(measure)
    return tuple(found[0] if len(found) == 1 else _merged(found) for found in together.values())


def _merged(measures: Sequence[Measure]) -> Measure:
    """Of a part's details the first counts, and of a value the last."""
    part, values = measures[0].component, dict[str, Reading | None]()
    for measure in measures:
        values.update(measure.values)
        if part and measure.component is not part:
            more = {k: v for k, v in vars(measure.component).items() if v is not None and getattr(part, k) is None}
            part = replace(part, **more) if more else part
    return Measure(part, values, measures[0].node)
