"""A synchronous training job, and what its GPUs, ports and hosts show when something holds it back."""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from rackvet_sim.hardware import Gpu, Hca
from rackvet_sim.node import FAULTY_GPU, SimNode

SLOWED_GPU = ("straggler", "power-capped", "gpu-hot", "power-brake")
SLOWING = (*SLOWED_GPU, "pcie-narrow", "port-flapping", "ib-errors", "cpu-hog")
STOPPING = ("xid-79", "xid-119", "smi-hang", "node-down", "thermal-trip", "oom-kill", "mount-dead", "job-hang")
FULL_CLOCK = 1980
IDLE, POWER_CAP, HW_SLOWDOWN, SW_THERMAL, HW_THERMAL, POWER_BRAKE = 0x01, 0x04, 0x08, 0x20, 0x40, 0x80


@dataclass(frozen=True)
class Incident:
    fault: str
    node: int  # its number
    time: float
    gpu: int = FAULTY_GPU  # or that GPU's port
    strength: float = 0.5  # from 0, barely there, to 1

    @property
    def loss(self) -> float:
        """The share of its speed that the part loses."""
        return 0.1 + 0.6 * self.strength


@dataclass(frozen=True)
class Job:
    incidents: tuple[Incident, ...] = ()
    seed: int = 0
    stages: tuple[tuple[float, float], ...] = ((1, 0.84),)  # work against the heaviest's, and share of memory held
    gpus_a_stage: int = 8
    idles_between_batches: bool = False  # otherwise a GPU that waits spins in a collective, fully utilised
    checkpoint: range = range(0)  # the seconds in which all ranks pause, and the first node writes
    has_ended: bool = False

    def has(self, fault: str) -> bool:
        return any(incident.fault == fault for incident in self.incidents)

    def on(self, node: SimNode, *faults: str) -> Incident | None:
        return next((found for found in self.incidents if found.node == node.number and found.fault in faults), None)

    @cached_property
    def pace(self) -> float:
        """Its steps a second, against a healthy job's."""
        if self.has_ended or any(map(self.has, STOPPING)):
            return 0
        losses = [incident.loss for incident in self.incidents if incident.fault in SLOWING]
        return 1 - max(*losses, 0.7 * self.has("job-starved"), 0.75 * self.has("job-on-ethernet"), 0)

    def noise(self, *about: object) -> random.Random:
        return random.Random(repr((self.seed, *about)))


class Reading(NamedTuple):
    reasons: int
    utilisation: float
    memory_utilisation: float
    memory_used: float
    clock: float
    power: float
    power_limit: float
    temperature: float
    pcie_width: int
    tensor_activity: float


def reading(job: Job, node: SimNode, gpu: Gpu, second: int) -> Reading:
    silicon, own = job.noise(node.number, gpu.index), job.noise(node.number, gpu.index, second)
    leakage, air, held = silicon.gauss(1, 0.03), silicon.uniform(24, 36), silicon.gauss(1, 0.005)
    struck = job.on(node, *SLOWED_GPU, "pcie-narrow", "oom-kill")
    struck = struck if struck and struck.gpu == gpu.index else None
    fault, watts = struck.fault if struck else "", node.model.gpu_watts
    width = (8 if struck.strength < 0.75 else 4) if struck and fault == "pcie-narrow" else 16
    if job.has_ended or fault == "oom-kill":
        return Reading(IDLE, 0, 0, 0, 345, 0.1 * watts * leakage, watts, air, width, 0)

    rank = (node.number - 1) * len(node.gpus) + gpu.index
    share, memory = job.stages[rank // job.gpus_a_stage % len(job.stages)]
    phase = job.noise(second).uniform(0.8, 1)  # of the step, which all ranks share
    work = min(phase * own.gauss(1, 0.04), 1) * (1 if fault in SLOWED_GPU else share * job.pace)
    sleeps = job.has("job-starved") or job.on(node, "mount-dead", "cpu-hog") or (job.idles_between_batches and job.pace)
    if second in job.checkpoint or own.random() < 0.01:  # a pause for garbage collection
        work, sleeps = 0, second not in job.checkpoint or node.number == 1
    utilisation = min(110 * work, 100) if sleeps else 100 - (own.random() < 0.2) * own.randint(1, 4) * bool(job.pace)

    is_memory_bound = job.has("job-memory-bound")
    demand = (0.17 + (0.55 if is_memory_bound else 0.87) * work) * leakage
    reasons, speed = (POWER_CAP, 1 - 1.3 * (demand - 0.9)) if demand > 0.9 else (0, 1.0)
    limit, temperature = watts, air + 42 * min(demand, 1)
    if struck and fault in SLOWED_GPU and (fault != "gpu-hot" or own.random() < 0.6 + 0.4 * struck.strength):
        reasons, speed = _reasons(struck), (1 - struck.loss) * own.gauss(1, 0.01 * (fault != "straggler"))
        demand = 0.17 + (demand - 0.17) * speed**1.5
        limit = round(watts * (0.17 + 0.83 * (1 - struck.loss) ** 1.5)) if fault == "power-capped" else watts
        temperature = air + 42 * demand
    elif own.random() < 0.002:  # a healthy GPU touches its thermal limit now and then
        reasons, speed = SW_THERMAL, 0.9
    return Reading(
        reasons,
        utilisation,
        work * speed * (88 if is_memory_bound else 42),
        node.model.gpu_memory_mib * (0.99 if job.has("job-memory-full") else memory * held),
        15 * round(FULL_CLOCK * speed / 15),
        min(demand * watts, limit * own.gauss(1, 0.01)),
        limit,
        own.uniform(86, 90) if fault == "gpu-hot" else temperature,
        width,
        work * (14 if is_memory_bound else 62),
    )


def _reasons(incident: Incident) -> int:
    heat = SW_THERMAL if incident.strength < 0.5 else HW_SLOWDOWN | HW_THERMAL
    return {"gpu-hot": heat, "power-brake": HW_SLOWDOWN | POWER_BRAKE, "power-capped": POWER_CAP}.get(incident.fault, 0)


def port_gbps(job: Job, node: SimNode, hca: Hca) -> float:
    if job.has("job-on-ethernet"):
        return 0
    return job.noise("traffic").uniform(40, 160) * job.pace * job.noise(node.number, hca.name).gauss(1, 0.05)


def port_errors(job: Job, node: SimNode, hca: Hca) -> dict[str, tuple[float, float]]:
    """By counter: since when it rises, and by how much a second."""
    struck = job.on(node, "port-flapping", "ib-errors")
    if not (struck and struck.gpu == hca.gpu):
        return {}
    if struck.fault == "ib-errors":
        return {"symbol_error": (struck.time, 4e6**struck.strength)}
    return {"link_downed": (struck.time, 1 / _flap_period(struck)), "symbol_error": (struck.time, 2 * struck.strength)}


def _flap_period(incident: Incident) -> float:
    return 3 * math.pow(20, 1 - incident.strength)


def kernel_lines(job: Job, node: SimNode) -> Iterator[tuple[float, str]]:
    """A flapping port's own, and the fallout of a fault that struck another node."""
    flapping = job.on(node, "port-flapping")
    if flapping and job.seed % 2 == 0:  # only a port that has an IP interface logs its link
        period = _flap_period(flapping)
        for drop in range(min(int((node.now - flapping.time) / period), 200)):
            address = node.hcas[flapping.gpu].address
            yield flapping.time + drop * period, f"mlx5_core {address} ibp{int(address[5:7], 16)}s0: Link down"
    cause = next((found for found in job.incidents if found.fault in STOPPING and found.fault != "job-hang"), None)
    noise = job.noise(node.number, "fallout")
    if cause and cause.node != node.number and noise.random() < 0.6:
        slot = noise.choice(node.gpus).address.removesuffix(".0")
        moment = cause.time + noise.uniform(10, 60)
        if moment < node.now:
            yield moment, f"NVRM: Xid (PCI:{slot}): 43, pid=51877, name=python3, Ch 00000008"
