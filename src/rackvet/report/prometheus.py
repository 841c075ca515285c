"""The report as metrics, for node_exporter's textfile collector. No label holds text from a node."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import TypeVar

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from rackvet.report.json_report import plain
from rackvet.report.shapes import Report
from rackvet.report.wording import WORST_FIRST

# A number, not a label, so that a series lives on when its status changes. The order is that of severity.
CODES = {"skip": -1, "pass": 0, "warn": 1, "unknown": 2, "fail": 3}
_LEGEND = ", ".join(f"{code} {status}" for status, code in CODES.items())

Labels = TypeVar("Labels", bound=tuple[str, ...])


def render(report: Report) -> str:
    registry = CollectorRegistry()
    registry.register(_Metrics(report))
    return generate_latest(registry).decode()


class _Metrics(Collector):
    def __init__(self, report: Report) -> None:
        self._report = report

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

    def _gauge(
        self, name: str, meaning: str, labels: tuple[str, ...], values: Mapping[Labels, float]
    ) -> GaugeMetricFamily:
        gauge = GaugeMetricFamily(f"rackvet_{name}", meaning, labels=("runbook", *labels))
        for label_values, value in values.items():
            gauge.add_metric([plain(text) for text in (self._report["runbook"], *label_values)], value)
        return gauge
