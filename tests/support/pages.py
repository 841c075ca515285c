"""One run for each kind of page, made in this process."""

from dataclasses import replace

from rackvet.engine.build_run import record_plan
from rackvet.model.parts import Component, Group
from rackvet.model.probe import Evidence
from rackvet.model.recording import NodeRecord, Recording
from rackvet.model.result import Result, Status
from rackvet_checks.host.reachable import reachable
from rackvet_checks.load.figures import Figure, Spread, figure_row
from tests.support.fabric import Site, port
from tests.support.judging import judge, view
from tests.support.reports import CHECKS, problem, recording_of
from tests.support.triage import Case, incident

LOST = "NVRM: Xid (PCI:0000:5c:00): 79, GPU has fallen off the bus."
LONG = "rack12-compute-tray-with-a-very-long-name.hall3.example.internal"
SIMULATED = {"simulated": "yes"}


def _smi(failing):
    def gpu(n):
        filler = "".join(f"\t\t<reading_{line}>N/A</reading_{line}>\n" for line in range(300))
        state = f"\t\t<remapped_row_failure>{'Yes' if n == failing else 'No'}</remapped_row_failure>\n"
        return f'\t<gpu id="00000000:{n}C:00.0">\n\t\t<serial>16500{n}</serial>\n{filler}{state}{filler}\t</gpu>\n'

    return f"<nvidia_smi_log>\n{''.join(map(gpu, range(8)))}</nvidia_smi_log>\n"


def audit():
    """A bad GPU, a lost one on a node that also has a warning, a node that is off, and a switch of two nodes."""
    gpu = Component("gpu", "GPU 3", serial="165003", address="0000:3c:00.0")
    (off,) = judge(reachable, view({"login": Evidence("", "no route to host", exit_status=1)}))
    recording = recording_of(
        problem("dgx02", "gpu.memory", "a row could not be remapped", component=gpu, subject="GPU 3"),
        problem("dgx03", "gpu.xid", "Xid 79: fallen off the bus", command="ssh {node} 'sudo dmesg -T'"),
        problem("dgx03", "host.disk", "nearly full", "warn", advice=f"Run `du -x /{LONG}`."),
        problem(None, "ib.ports", "it drops packets", "warn", group=Group("switch", "leaf1", ("dgx05", "dgx06"))),
        replace(off, node="dgx07", check="node.reachable", explains=()),
        problem("dgx07", "host.disk", "a supply is off", command="ssh {node} ipmitool sdr"),
        nodes=8,
        checks=("node.reachable", "gpu.memory", *CHECKS),
        labels={f"dgx0{number}": SIMULATED for number in range(1, 9)},
    )

    def record(node):
        logged = f"7\t3\t[10.0] \t[12.5] \t{LOST}\n" if node == "dgx03" else ""
        outputs = {
            "gpu.memory": _smi(3 if node == "dgx02" else None),
            "gpu.xid": f"rackvet kernel log digest\n{logged}end\n",
        }
        return NodeRecord(evidence={probe: Evidence("probe", text) for probe, text in outputs.items()})

    return replace(recording, record=record)


def triage():
    case = Case(incident("straggler")).log("dgx04", 300, LOST).log("dgx01", 299, LOST.replace("5c", "14"))
    return case.recording()


def fabric():
    site = Site()
    site.fabric.swap(port("dgx05", 1), port("dgx06", 2))
    site.fabric.unplug(("leaf1-4", 40))
    return Recording(site.run(), record_plan(site.plan), site.records.get)


def certificate(*more):
    """dgx01 is slow, dgx02 has a warning, and dgx03 skipped a test."""
    nodes = ["dgx01", "dgx02", "dgx03", "dgx04"]
    values = {(node, n): 400 if (node, n) == ("dgx01", 3) else 700 + n for node in nodes for n in range(8)}
    spread = Spread.of(list(values.values()))
    part = {"model": "NVIDIA H100 80GB HBM3", "serial": "1650000004007", "firmware": "96.00.74.00.01"}
    parts = [{"subject": f"GPU {n}", **part} for n in range(30)]
    exhibits = {
        "contents": [{"node": n, "serial": f"SYS-{n}", "versions": {"driver": "570"}, "parts": parts} for n in nodes],
        "figures": [
            figure_row(
                node,
                Figure("gpu.burn", metric, value, "TFLOPS", f"GPU {n}", floor=500),
                spread,
                passed=value > 500 or metric == "FP16",  # a GPU fails for only one of its figures
                least=spread.least,
            )
            for (node, n), value in values.items()
            for metric in ("BF16", "FP16")
        ],
        "soak": [
            {"node": node, "subject": f"GPU {n}", "metric": metric, "unit": "C", "interval": 60, "values": [40, 60 + n]}
            for node, n in values
            for metric in ("temperature", "memory temperature")
        ],
    }
    recording = recording_of(
        problem("dgx01", "gpu.burn", "it is slow", subject="GPU 3"),
        problem("dgx02", "gpu.xid", "Xid 13", "warn"),
        Result(Status.SKIP, "gpu_burn is not installed", node="dgx03", check="gpu.burn"),
        Result(Status.SKIP, "no InfiniBand", node="dgx04", check="ib.ports"),
        *more,
        nodes=4,
        checks=(*CHECKS, "gpu.burn"),
        exhibits=exhibits,
        labels=dict.fromkeys(nodes, SIMULATED),
    )
    recording.plan.checks["gpu.burn"] = replace(recording.plan.checks["gpu.burn"], burns_in=True)
    return recording


def large():
    scattered = [problem(f"dgx{number}", "gpu.xid", "Xid 79") for number in range(100, 1000, 3)]
    return recording_of(*scattered, nodes=1024, checks=(*CHECKS, *(f"site.check{n}" for n in range(46))))


def long_names():
    recording = recording_of(problem(LONG, "gpu.xid", LONG * 2, command=LONG * 3, observed=LONG), shows=("exclude",))
    return replace(recording, run=replace(recording.run, profiles={**recording.run.profiles, LONG: "dgx-h100"}))
