"""A simulated job's raw evidence, to alter and then judge by the shipped triage runbook."""

import re
from dataclasses import replace

from benchmarks.triage_accuracy import NOW, Scene, judge, records_of
from rackvet.model.probe import Evidence
from rackvet.model.recording import Recording
from rackvet.model.scheduling import SchedulerJob
from rackvet.report.json_report import report_of
from rackvet_sim.training import Incident, Job
from tests.support.offline import NO_PLAN

HUNG = Evidence("", exit_status=None, timed_out=True)
MISSING = Evidence("", stderr="sh: 1: tool: not found\n", exit_status=127)
GARBAGE = Evidence("", "\x00\x01 Segmentation fault\n")
QUERIED = ("index", "bus", "name", "reasons", "busy", "bandwidth", "used", "total", "clock", "power", "limit")


def incident(fault, node=2, ago=300, **details):
    return Incident(fault, node, NOW - ago, **details)


def job_of(nodes=4, state="RUNNING", ended=None, gpus=range(8)):
    names = tuple(f"dgx{number:02}" for number in range(1, nodes + 1))
    return SchedulerJob("4711", state, names, NOW - 3000, ended and NOW - ended, dict.fromkeys(names, tuple(gpus)))


class Case:
    """The nodes' clocks are right, and the seed is one with no chance event in four nodes' logs."""

    def __init__(self, *incidents, nodes=4, **shape):
        self.records = records_of(Scene(Job(incidents, **{"seed": 3, **shape}), nodes), clock=0)

    def put(self, node, probe, evidence):
        self.records[node].evidence[probe] = evidence if isinstance(evidence, Evidence) else Evidence("", evidence)
        return self

    def output(self, node, probe):
        return self.records[node].evidence[probe].stdout

    def edit(self, node, probe, pattern, replacement, count=0):
        text, made = re.subn(pattern, replacement, self.output(node, probe), count=count, flags=re.MULTILINE)
        assert made
        return self.put(node, probe, text)

    def gpu(self, node, index, readings=0, **values):
        """Overwrites columns of one GPU's first `readings`, or of all."""

        def changed(row):
            cells = row[0].split(", ")
            for name, value in values.items():
                cells[QUERIED.index(name)] = str(value)
            return ", ".join(cells)

        return self.edit(node, "gpu-sample", rf"^{index}, .*", changed, readings)

    def log(self, node, ago, message):
        stamp = self._uptime(node) - self.records[node].evidence["login"].duration - ago
        return self.put(node, "kernel-log", f"{self.output(node, 'kernel-log')}[{stamp:.6f}] {message}\n")

    def booted(self, node, ago):
        for probe in ("identity", "clocks"):
            self.edit(node, probe, r"[\d.]+ 0$", f"{ago} 0")
        return self.put(node, "kernel-log", "[    0.000000] Linux version 6.8.0\n")

    def clock_ahead(self, node, seconds):
        return self.edit(node, "clocks", r"^clock (.*)", lambda found: f"clock {float(found[1]) + seconds}")

    def late(self, node, seconds):
        login = self.records[node].evidence["login"]
        return self.put(node, "login", replace(login, duration=login.duration + seconds))

    def _uptime(self, node):
        return float(self.output(node, "clocks").split()[2])

    def recording(self, job=None):
        return Recording(judge(self.records, job), NO_PLAN, self.records.get)

    def report(self, job=None):
        return report_of(judge(self.records, job))


def suspects(report):
    return [(suspect["node"], suspect["subject"]) for suspect in report["suspects"]]


def problems(report, check):
    found = (r for r in report["results"] if r["check"] == check and r["status"] not in ("pass", "skip"))
    return [(result["node"], result["status"]) for result in found]


def kinds(report):
    return [row["kind"] for row in report["trouble"]]


def roles(report):
    return [(row["node"], row["role"]) for row in report["timeline"]]
