"""The shapes of the rows that the report's built-in sections are drawn from. Checks give them as an Exhibit."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter, ValidationError
from typing_extensions import NotRequired, TypedDict

from rackvet.model.nodeset import NAME

NodeName = Annotated[str, Field(pattern=f"^{NAME.pattern}$")]
Number = Annotated[float, Field(allow_inf_nan=False)]


class SuspectWeight(TypedDict):
    node: str
    subject: str | None
    summary: str
    weight: Number


class TimelineEvent(TypedDict):
    time: str
    node: NodeName
    role: Literal["first", "fault", "shared", "fallout", "context"]
    kind: str
    subject: str | None
    text: str
    count: int


class QuotedLine(TypedDict):
    file: str
    line: int
    text: str


class Ending(TypedDict):
    cause: Literal["none", "scheduler", "application", "node", "fabric", "undecided"]
    code: str
    summary: str
    advice: str
    from_output: bool
    lines: list[QuotedLine]
    ranks: list[int]
    host: str | None
    gpu: int | None
    confirmed: list[str]
    notes: list[str]


class JobTrouble(TypedDict):
    summary: str


class ClockOffset(TypedDict):
    node: NodeName
    clock: str
    ahead: Number


class MetricPoint(TypedDict):
    node: str
    subject: str | None
    value: Number
    outlier: bool


class Metric(TypedDict):
    name: str
    unit: str
    points: list[MetricPoint]


class ListedPart(TypedDict):
    subject: str
    model: str | None
    serial: str | None
    firmware: str | None


class Contents(TypedDict):
    node: str
    serial: NotRequired[str | None]  # of the system
    versions: dict[str, Any]
    parts: list[ListedPart]


class PeerSpread(TypedDict):
    min: Number
    median: Number
    max: Number
    count: int


class Figure(TypedDict):
    node: str
    check: str
    metric: str
    engine: NotRequired[str]  # the program that measured it
    subject: str | None
    value: Number
    unit: str
    floor: Number | None
    least: NotRequired[Number]  # what it had to reach: the floor, or more where its peers ask for more
    status: str
    peers: PeerSpread


class SoakSeries(TypedDict):
    node: str
    subject: str
    metric: str
    unit: str
    interval: Number
    values: list[Number | None]


class FabricUnit(TypedDict):
    """Nodes that share their leaf switches. `leaves` has the switch of each rail, or None where there is none."""

    name: str
    hosts: list[str]
    leaves: dict[str, str | None]


class CableWork(TypedDict):
    """One job for a technician. Each place is a host, or None for the whole switch, and a switch."""

    status: Literal["warn", "fail"]
    task: str
    places: list[list[str | None]]


class Wire(TypedDict):
    start_device: str
    start_port: str
    end_device: str
    end_port: str


class Recognised(TypedDict):
    file: str
    output: str
    probe: str
    nodes: str


class Unrecognised(TypedDict):
    file: str
    what: str


class Unsettled(TypedDict):
    command: str
    checks: list[str]
    given_in_part: bool


SHAPES: dict[str, Any] = {
    "suspects": SuspectWeight,
    "timeline": TimelineEvent,
    "trouble": JobTrouble,
    "ending": Ending,
    "clock_offsets": ClockOffset,
    "metrics": Metric,
    "window": str | None,  # two rows: the timeline's start, and its end if it has one
    "contents": Contents,
    "figures": Figure,
    "soak": SoakSeries,
    "recognised": Recognised,
    "unrecognised": Unrecognised,
    "unsettled": Unsettled,
    "fabric_units": FabricUnit,
    "cable_work": CableWork,
    "wiring": Wire,
}


def fitting_rows(name: str, rows: Sequence[Any]) -> list[Any]:
    """The rows that have the shape of this built-in section. They may have further keys."""
    return [row for row in rows if fits(name, row)]


def fits(name: str, row: Any) -> bool:
    try:
        _validator(name)(row, strict=True)
    except ValidationError:
        return False
    return True


@cache
def _validator(name: str) -> Callable[..., Any]:
    return TypeAdapter(SHAPES[name]).validate_python
