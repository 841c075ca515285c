"""The report as metrics, for node_exporter's textfile collector. No label holds free text from a node."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import TypeVar

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from rackvet.model.parts import NODE_KIND, Measure
from rackvet.model.recording import Recording
from rackvet.report.json_report import plain
from rackvet.report.shapes import Report
from rackvet.report.wording import WORST_FIRST

# A number, not a label, so that a series lives on when its status changes. The order is that of severity.
CODES = {"skip": -1, "pass": 0, "warn": 1, "unknown": 2, "fail": 3}
_LEGEND = ", ".join(f"{code} {status}" for status, code in CODES.items())
MOST_SERIES = 500  # of measurements, for each node; a DGX has about 150
_PLACE = re.compile(r"[\w ./:-]{0,64}", re.ASCII)

Labels = TypeVar("Labels", bound=tuple[str, ...])


def render(report: Report, recording: Recording) -> str:
    registry = CollectorRegistry()
    registry.register(_Metrics(report, recording.run.measurements or recording.stored_measurements()))
    return generate_latest(registry).decode()


def _numbers(measures: Iterable[Measure]) -> dict[tuple[str, ...], float]:
    """By node, field and place. Serials and versions stay out, since each new one would begin a series."""
    found: dict[tuple[str, ...], float] = {}
    counts: Counter[str | None] = Counter()
    for measure in measures:
        kind, place = (part.kind, part.name) if (part := measure.component) else (NODE_KIND, "")
        for name, value in measure.values.items():
            field = f"{kind}.{name}"
            is_plain = _PLACE.fullmatch(place) and _PLACE.fullmatch(field)
            if isinstance(value, int | float) and is_plain and counts[measure.node] < MOST_SERIES:
                counts[measure.node] += 1
                found[measure.node or "", field, place] = float(value)
    return found


class _Metrics(Collector):
    def __init__(self, report: Report, measures: Iterable[Measure]) -> None:
        self._report = report
        self._measures = measures

    def collect(self) -> Iterator[GaugeMetricFamily]:
        report = self._report
        started = datetime.fromisoformat(report["started"].replace("Z", "+00:00")).timestamp()
        yield self._gauge("last_run_timestamp_seconds", "When the run started.", (), {(): started})
        yield self._gauge("run_duration_seconds", "How long the run took.", (), {(): report["duration"]})
        yield self._gauge("run_interrupted", "1 if the run was cut short.", (), {(): int(report["interrupted"])})
        yield self._gauge("run_status", f"The verdict: {_LEGEND}.", (), {(): CODES[report["verdict"]]})

        counts = Counter(node["status"] for node in report["nodes"].values())
        yield self._gauge("nodes", "Nodes by status.", ("status",), {(s,): counts[s] for s in WORST_FIRST})
        nodes = {(name,): CODES[node["status"]] for name, node in report["nodes"].items()}
        yield self._gauge("node_status", f"A node's worst result: {_LEGEND}.", ("node",), nodes)

        checks: dict[tuple[str, ...], float] = {}
        silenced: dict[tuple[str, ...], bool] = {}
        for result in report["results"]:
            labels, code = (result["node"] or "", result["check"]), CODES[result["status"]]
            checks[labels] = max(code, checks.get(labels, code))
            if code > CODES["pass"]:
                silenced[labels] = silenced.get(labels, True) and result["silenced"]
        meaning = f"A check's worst result on a node, or with no node on the cluster: {_LEGEND}."
        yield self._gauge("check_status", meaning, ("node", "check"), checks)
        marked = {labels: 1 for labels, is_silenced in silenced.items() if is_silenced}
        yield self._gauge("check_silenced", "Present where a check's problems are silenced.", ("node", "check"), marked)
        meaning = "What a check measured, of a part or with no part of the node. The field's name ends with its unit."
        yield self._gauge("measurement", meaning, ("node", "field", "part"), _numbers(self._measures))

    def _gauge(
        self, name: str, meaning: str, labels: tuple[str, ...], values: Mapping[Labels, float]
    ) -> GaugeMetricFamily:
        gauge = GaugeMetricFamily(f"rackvet_{name}", meaning, labels=("runbook", *labels))
        for label_values, value in values.items():
            gauge.add_metric([plain(text) for text in (self._report["runbook"], *label_values)], value)
        return gauge
