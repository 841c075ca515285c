"""What the triage checks share: the job's GPUs, figures from their readings, and the report's exhibits."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from statistics import median, median_low
from typing import Annotated

from pydantic import Field

from rackvet.api import LOGIN, Component, Duration, Exhibit, NodeView, Result
from rackvet_checks.triage.gpu_sample import REASON_BITS, Reading, activity_sample, gpu_sample

Seconds = Annotated[Duration, Field(ge=2, le=600)]

FEWEST_PEERS = 3
FEWEST_READINGS = 2
IN_USE_MIB = 256  # less than any CUDA context takes
SUSTAINED = 0.8  # of the readings


class Weight(IntEnum):
    """How strongly a fail points at its node; rackvet.report.suspects ranks by it, and gives 80 to the rest."""

    FIRST_FAULT = 100
    CONFIRMED = 95  # the job's output names it, and it fails a check
    OWN_WORD = 90  # in the job's output, it reports a fault of its own
    USUAL = 80
    FIRST_MISHAP = 79  # a first fault that jobs often outlive, so a dead node says more
    PEERS_WORD = 75
    SLOWED = 70
    BAD_LINK = 65
    LATER_FAULT = 60
    HOST = 35
    ODD_ONE = 30


@dataclass(frozen=True)
class Gpu:
    node: str
    index: int
    address: str
    model: str
    readings: Sequence[Reading]  # timed by the controller's clock
    allocated: bool | None  # to the job; None where no scheduler says
    activity: Mapping[str, Sequence[float]] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return f"GPU {self.index}"

    @property
    def component(self) -> Component:
        return Component("gpu", self.label, address=self.address, index=self.index)

    def values(self, figure: str) -> Sequence[float]:
        if figure in Reading._fields:
            return [value for reading in self.readings if (value := getattr(reading, figure)) is not None]
        return self.activity.get(figure, ())

    @cached_property
    def typical(self) -> dict[str, float]:
        """The median of each figure that the GPU gives."""
        figures = (*Reading._fields[2:], *self.activity)
        return {figure: median(values) for figure in figures if (values := self.values(figure))}

    def stays_below(self, figure: str, limit: float) -> bool:
        values = self.values(figure)
        return len(values) >= FEWEST_READINGS and sum(value < limit for value in values) >= SUSTAINED * len(values)

    def share_with(self, reason: str) -> float:
        return sum(bool(reading.reasons & REASON_BITS[reason]) for reading in self.readings) / len(self.readings)

    @property
    def in_job(self) -> bool:
        return self.allocated is not False and self.typical.get("memory_used", 0) >= IN_USE_MIB

    @property
    def is_waiting(self) -> bool:
        """A kernel that spins on a collective shows full utilisation, yet draws little and leaves memory alone."""
        return (
            self.typical.get("utilisation", 0) >= 90
            and self.stays_below("memory_utilisation", 3)
            and self.stays_below("power", 0.35 * self.typical.get("power_limit", 0))
        )


def began(node: NodeView) -> float:
    """When the node's probes started, on the controller's clock."""
    return (node.now or 0) + (node.evidence(LOGIN).duration if node.has(LOGIN) else 0)


def has_ended(node: NodeView) -> bool:
    return bool(node.job and node.job.ended)


def _allocation(node: NodeView) -> Sequence[int] | None:
    """Once a job has ended, whatever runs on its GPUs is someone else's. So it is where it has only CPUs."""
    if has_ended(node):
        return ()
    return node.job.gpus.get(node.name, ()) if node.job and node.job.gpus else None


def sampled_gpus(node: NodeView, sample: float) -> list[Gpu]:
    allocation = _allocation(node)
    activity = node.get(activity_sample(sample)) or {}
    return [
        Gpu(
            node.name,
            series.index,
            series.address,
            series.model,
            [reading._replace(at=began(node) + reading.at) for reading in series.readings],
            None if allocation is None else series.index in allocation,
            activity.get(series.index, {}),
        )
        for series in node.get(gpu_sample(sample)) or ()
    ]


def over_the_same_seconds(gpus: Sequence[Gpu]) -> list[Gpu]:
    """A node that was slow to log in may have seen a checkpoint that the others did not, so its rest is cut off."""
    if not gpus:
        return []
    start, end = (median_low(gpu.readings[position].at for gpu in gpus) for position in (0, -1))
    trimmed = (replace(gpu, readings=[r for r in gpu.readings if start - 1.5 <= r.at <= end + 1.5]) for gpu in gpus)
    return [gpu for gpu in trimmed if len(gpu.readings) >= FEWEST_READINGS]


def usual(gpus: Iterable[Gpu], figure: str) -> float:
    """The median over the GPUs that give this figure, or 0."""
    return median([gpu.typical[figure] for gpu in gpus if figure in gpu.typical] or [0])


def is_hung(gpus: Sequence[Gpu]) -> bool:
    return 2 * sum(gpu.is_waiting for gpu in gpus) > len(gpus)


def weighed(result: Result, node: str, weight: float) -> tuple[Result, Exhibit]:
    subject = result.subject or (result.component and result.component.name)
    row = {"node": node, "subject": subject, "summary": result.summary, "weight": weight}
    return result.on(node), Exhibit("suspects", [row])


def trouble(kind: str, summary: str) -> Exhibit:
    return Exhibit("trouble", [{"kind": kind, "summary": summary}])


def metric(name: str, unit: str, points: Iterable[tuple[str, str | None, float | None, bool]]) -> Exhibit:
    """Each point is a node, a subject, a value and whether it is the odd one."""
    rows = [
        {"node": node, "subject": subject, "value": round(value, 2), "outlier": odd}
        for node, subject, value, odd in points
        if value is not None
    ]
    return Exhibit("metrics", [{"name": name, "unit": unit, "points": rows}] if rows else [])
