"""The shape of the JSON report, from which every other format is drawn. adopt/report_schema.yml describes each key."""

from typing import Any

from typing_extensions import NotRequired, TypedDict

from rackvet.model import exhibits


class ResultRow(TypedDict):
    node: str | None
    check: str
    status: str
    subject: str | None
    summary: str
    observed: Any
    expected: Any
    action: str | None
    silenced: bool
    code: str | None
    component: dict[str, Any] | None
    group: dict[str, str] | None


class Detail(TypedDict):
    nodes: str
    subjects: list[str]
    observed: Any
    expected: Any


class FindingRow(TypedDict):
    check: str
    code: str | None
    status: str
    scope: str
    group: dict[str, str] | None
    nodes: str
    summary: str
    action: str | None
    advice: str
    command: str
    change: str | None
    returns: int
    first_seen: str | None
    silenced: dict[str, Any] | None
    details: list[Detail]
    notes: list[dict[str, str]]
    symptoms: list["FindingRow"]
    activity: NotRequired[dict[str, str]]


class NodeRow(TypedDict):
    status: str
    profile: str
    labels: dict[str, str]
    scheduler: NotRequired[dict[str, Any]]


class SchedulerRow(TypedDict):
    name: str
    problem: str | None


class JobRow(TypedDict):
    id: str
    state: str
    nodes: str
    started: str | None
    ended: str | None


class Suspect(TypedDict):
    node: str
    subject: str | None
    reason: str
    check: str
    observed: Any
    expected: Any
    evidence: list[dict[str, Any]]
    action: str | None
    advice: str
    commands: list[str]


class Sections(TypedDict, total=False):
    """What only some runs have. A row that does not have its section's shape is not among them."""

    suspects: list[Suspect]
    ending: exhibits.Ending
    timeline: list[exhibits.TimelineEvent]
    trouble: list[exhibits.JobTrouble]
    clock_offsets: list[exhibits.ClockOffset]
    metrics: list[exhibits.Metric]
    window: list[str | None]
    contents: list[exhibits.Contents]
    figures: list[exhibits.Figure]
    soak: list[exhibits.SoakSeries]
    recognised: list[exhibits.Recognised]
    unrecognised: list[exhibits.Unrecognised]
    unsettled: list[exhibits.Unsettled]
    fabric_units: list[exhibits.FabricUnit]
    cable_work: list[exhibits.CableWork]
    wiring: list[exhibits.Wire]


class Report(Sections):
    schema: int
    run_id: str
    kind: str
    runbook: str
    started: str
    duration: float
    verdict: str
    interrupted: bool
    checks: list[str]
    counts: dict[str, int]
    nodes: dict[str, NodeRow]
    scheduler: SchedulerRow | None
    job: JobRow | None
    exclude: str | None
    findings: list[FindingRow]
    cleared: list[FindingRow]
    results: list[ResultRow]
