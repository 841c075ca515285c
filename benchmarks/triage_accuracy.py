"""How often a triage names the right node, over seeded incidents and healthy jobs in the simulator.

Run it with `python benchmarks/triage_accuracy.py [RUNS [SEED]]`. The shipped runbook judges each node's raw output, so
the real parsers, checks and ranking take part, but no connection does. What a job does not change is collected once
for each model, by the real node script.
"""

import random
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from rackvet.collect.script import Script
from rackvet.config.inventory import Inventory
from rackvet.config.settings import Settings
from rackvet.engine.build_run import new_run
from rackvet.engine.plan import make_plan, open_runbook
from rackvet.engine.rounds import judge_records
from rackvet.engine.waves import probes_of
from rackvet.model.choices import Choices
from rackvet.model.node import Node
from rackvet.model.probe import Evidence, Trouble
from rackvet.model.recording import NodeRecord
from rackvet.model.scheduling import SchedulerJob
from rackvet.report.json_report import report_of
from rackvet_sim import training
from rackvet_sim.cluster import Cluster, known_faults
from rackvet_sim.node import FAULTY_GPU, JOB_PID, SimNode
from rackvet_sim.parts import triage as workload
from rackvet_sim.parts.sources import kernel
from rackvet_sim.training import Incident, Job

NOW = 1_800_000_000
SAMPLE = 10
SIZES = (3, 4, 4, 6, 8, 8, 12, 16, 16, 32, 64)
MODELS = ("dgx-h100", "dgx-a100", "dgx-b200")
KINDS = {
    "gpu-hot": "thermal throttle",
    "power-brake": "power brake",
    "straggler": "locked clock",
    "power-capped": "low power limit",
    "pcie-narrow": "narrow PCIe link",
    "port-flapping": "flapping port",
    "cpu-hog": "overloaded host",
    "xid-79": "GPU off the bus, with fallout",
    "oom-kill": "OOM-killed rank",
    "mount-dead": "dead mount",
    "node-down": "dead node",
}
OF_ONE_GPU = (*training.SLOWED_GPU, "pcie-narrow")
SEEN_AT_REST = ("xid-79", "pcie-narrow", "mount-dead")
HARMLESS_LINES = (
    "NVRM: Xid (PCI:0000:2c:00): 13, pid=4410, name=python3, Graphics SM Warp Exception: Out Of Range Address",
    "NVRM: Xid (PCI:0000:44:00): 63, pid=4410, name=python3, Row Remapper: New row marked for remapping",
    "pcieport 0000:10:01.0: PCIe Bus Error: severity=Corrected, type=Physical Layer, (Receiver ID)",
    "EDAC MC1: 1 CE memory read error on CPU_SrcID#0_MC#1_Chan#0_DIMM#0 (channel:0 slot:0)",
    "mlx5_core 0000:d1:00.1 enp209s0f1np1: Link down",
)
SIDE_OOM = "Memory cgroup out of memory: Killed process 7712 (exporter) total-vm:902118kB, anon-rss:66903kB"


@dataclass(frozen=True)
class Scene:
    job: Job
    nodes: int
    model: str = "dgx-h100"
    by_job_id: bool = False


def draw(kind, seed, sizes=SIZES, models=MODELS):
    """A job of some size and shape, with one incident of this kind, or none."""
    dice = random.Random(f"{kind} {seed}")
    nodes = dice.choice(sizes)
    incidents = [Incident("job-memory-bound", 1, 0)] * (dice.random() < 0.2)
    if kind:
        gpu = FAULTY_GPU if kind in SEEN_AT_REST else dice.randrange(8)
        incidents.append(Incident(kind, dice.randint(1, nodes), NOW - dice.uniform(90, 3000), gpu, dice.random()))
    job = Job(tuple(incidents), dice.getrandbits(32), idles_between_batches=dice.random() < 0.3)
    if dice.random() < 0.5:
        work = [1, *(dice.uniform(0.45, 1) for _ in range(dice.choice((1, 3, 7))))]
        dice.shuffle(work)
        memory = [dice.uniform(0.5, 0.92) for _ in work] if dice.random() < 0.7 else [0.84] * len(work)
        job = replace(job, stages=tuple(zip(work, memory, strict=True)), gpus_a_stage=dice.choice((1, 2, 4, 8, 16)))
    if job.pace and dice.random() < 0.15:
        start = NOW + dice.randint(-10, SAMPLE)
        job = replace(job, checkpoint=range(start, start + dice.randint(2, 30)))
    elif not job.pace or not kind:  # a healthy cluster's job may have died of its own bug
        job = replace(job, has_ended=dice.random() < (0.4 if kind else 0.1))
    return Scene(job, nodes, dice.choice(models), dice.random() < 0.6)


@cache
def _runbook():
    return open_runbook("triage", Settings(), {})


@cache
def _at_rest(model, fault):
    with tempfile.TemporaryDirectory() as folder:
        cluster = Cluster.create(Path(folder), 1, model)
        if fault:
            cluster.plant("dgx01", fault)
        sim = cluster.render("dgx01")
        node = Node("dgx01", sysroot=str(sim.sysroot))
        probes = [probe for probe in probes_of(_runbook().steps, node) if not probe.name.endswith("-sample")]
        patience = {"mounts": 3 if fault == "mount-dead" else 120}  # only the dead mount may run out of time
        script = Script(node, [replace(probe, timeout=patience.get(probe.name, 120)) for probe in probes])
        done = subprocess.run(["/bin/sh", "-s"], input=script.text, env=sim.environment, stdout=subprocess.PIPE)
        return script.parse(done.stdout)


def simulated_node(scene, number):
    faults = {found.fault: found.time for found in scene.job.incidents if found.node == number}
    faults |= {implied: time for name, time in faults.items() for implied in known_faults()[name].implies}
    node = SimNode(Path(f"dgx{number:02}"), number, scene.model, faults, NOW - 4000)
    node.now = NOW
    return node


def _background(job, node):
    """What healthy machines log, and the link errors that a lost GPU causes elsewhere, even a moment before it."""
    dice = job.noise(node.number, "background")
    lines = [(NOW - dice.uniform(0, 7200), line) for line in HARMLESS_LINES if dice.random() < 0.03]
    if dice.random() < 0.02:
        lines.append((NOW - dice.uniform(0, 7200), SIDE_OOM))
    for lost in job.incidents:
        if lost.fault == "xid-79" and lost.node != node.number and dice.random() < 0.3:
            lines.append((lost.time + dice.uniform(-2, 5), "NVRM: Xid (PCI:0000:14:00): 74, NVLink: fatal error"))
    return lines


def _host_sample(job, node, began, clock):
    files = workload.counters(job, node) | workload.error_counters(job, node)
    text = ""
    for moment in (began, began + SAMPLE / 2, began + SAMPLE):
        text += f"reading {moment + clock:.3f}\n"
        text += "".join(f"{path}:{workload.at(line, moment - node.created)}\n" for path, line in files.items())
        text += f"blocked {JOB_PID} 90210 python3\n" * node.has("mount-dead")
    return text + "end\n"


def record_of(scene, node, clock=None):
    """What a login would have brought back. It takes a while, and on one node in ten the clock is off."""
    job, dice = scene.job, scene.job.noise(node.number, "login")
    at_rest = _at_rest(scene.model, next(filter(node.has, SEEN_AT_REST), None))
    if node.has("node-down"):
        silent = {key: Evidence("", exit_status=None, not_run="timed out") for key in at_rest}
        return NodeRecord(NOW, {}, silent | {"login": Evidence("", Trouble.TIMEOUT.value, "", 255, 15)})
    delay = 0.2 + dice.expovariate(2)
    clock = dice.uniform(-120, 120) * (dice.random() < 0.1) if clock is None else clock
    began = NOW + delay
    uptime, seconds = began - node.booted, range(int(began), int(began) + SAMPLE + 1)
    node.kernel_log += [*training.kernel_lines(job, node), *_background(job, node)]
    outputs = {
        "identity": f"product={node.model.product}\nboot_id={node.boot_id}\nuptime={uptime:.2f} 0\n",
        "clocks": f"clock {began + clock:.3f}\n{uptime:.2f} 0\n",
        "kernel-log": "".join(f"{stamp} {text}\n" for stamp, text in kernel.log_lines(node)),
        "gpu-sample": "".join(f"at {second}\n{workload.query_rows(job, node, second)}" for second in seconds) + "end\n",
        "dcgm-dmon": workload.activity_table(job, node, seconds[::2]),
        "host-sample": _host_sample(job, node, began, clock),
    }
    evidence = {key: Evidence("", text) for key, text in outputs.items()} | {"login": Evidence("", duration=delay)}
    return NodeRecord(NOW, {}, at_rest | evidence)


def scheduler_job(scene, names):
    struck = [found.time for found in scene.job.incidents if found.fault in training.STOPPING]
    ended = min(struck, default=NOW - 600) + 80 if scene.job.has_ended else None
    gpus = {} if ended else dict.fromkeys(names, tuple(range(8)))
    return SchedulerJob("4711", "FAILED" if ended else "RUNNING", tuple(names), NOW - 3500, ended, gpus)


def judge(records, job=None):
    plan = make_plan(_runbook(), [Node(name) for name in records], Inventory(), Choices(), Settings())
    plan = replace(plan, job=job)
    return replace(new_run(plan, judge_records(plan, records.get), NOW), duration=SAMPLE)


def records_of(scene, clock=None):
    nodes = (simulated_node(scene, number) for number in range(1, scene.nodes + 1))
    return {node.name: record_of(scene, node, clock) for node in nodes}


def triage(scene):
    records = records_of(scene)
    return judge(records, scheduler_job(scene, records) if scene.by_job_id else None)


def _names_the_part(scene, suspect):
    found = scene.job.incidents[-1]
    node = simulated_node(scene, found.node)
    if found.fault == "port-flapping":
        return suspect["subject"] == node.hcas[found.gpu].name
    if found.fault == "xid-79":  # a lost GPU has no index
        return suspect["subject"] == f"GPU {node.gpus[found.gpu].address}"
    return found.fault not in OF_ONE_GPU or suspect["subject"] == f"GPU {found.gpu}"


def measure(runs, seed=0, **variety):
    """By kind, None for the healthy: how many runs there were, and how many of them had each outcome."""
    tally = defaultdict(Counter)
    for number in range(runs):
        for kind in (list(KINDS)[number % len(KINDS)], None):
            scene = draw(kind, (seed, number), **variety)
            suspects = report_of(triage(scene))["suspects"]
            named = [suspect["node"] for suspect in suspects]
            guilty = [f"dgx{found.node:02}" for found in scene.job.incidents if found.fault == kind]
            tally[kind]["runs"] += 1
            tally[kind]["right"] += named[:1] == guilty and all(_names_the_part(scene, s) for s in suspects[:1])
            tally[kind]["no suspect"] += not named
            tally[kind]["an innocent named"] += bool(set(named) - set(guilty))
            if named != guilty:
                print(f"named {named}: {scene}", file=sys.stderr)
    return tally


def main(runs=220, seed=1):
    tally = measure(runs, seed)
    healthy = tally.pop(None)
    rows = {KINDS[kind]: counts for kind, counts in tally.items()} | {"all": sum(tally.values(), Counter())}
    print("| Incident | Runs | First suspect right | No suspect | An innocent node named |\n" + "| --- " * 5 + "|")
    for name, counts in rows.items():
        right = f"{counts['right']} ({counts['right'] / counts['runs']:.1%})"
        print(f"| {name} | {counts['runs']} | {right} | {counts['no suspect']} | {counts['an innocent named']} |")
    print(f"\n{healthy['an innocent named']} of {healthy['runs']} healthy runs named a suspect")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
