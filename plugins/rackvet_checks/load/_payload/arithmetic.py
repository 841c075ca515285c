"""Every block does the same work on the same inputs, so one whose digest differs names its SM."""

from __future__ import annotations

import struct
from collections import Counter
from ctypes import c_int, c_uint32, c_uint64
from typing import NamedTuple

from crew import Worker
from driver import SHARED_BYTES, THREADS, Gpu

SEED = 20261227  # the same everywhere, so that GPUs can be compared
BLOCKS_PER_SM = 8
RUNS, RUNS_AFTER_DOUBT = 3, 6  # the fastest counts, since an idle GPU takes a moment to raise its clocks
MMAS_PER_ROUND = 512  # a warp
# Rounds a block, and the operations of one mma instruction.
UNITS = {
    "bf16": (1500, 4096),
    "fp16": (600, 4096),
    "tf32": (600, 2048),
    "int8": (600, 8192),
    "fp32": (1500, 0),
    "fp64": (1500, 0),
    "integer": (1000, 0),
    "special": (2000, 0),
    "shared": (500, 0),
}
_BLOCK_REPORT = struct.Struct("<Qi4x")
_NO_SM = -1  # stays in the report of a block that never ran


class Run(NamedTuple):
    digest: int  # of most blocks
    odd: dict[int, int]  # the other blocks, with their SMs
    sms: set[int]
    tera_ops: float


def run_unit(gpu: Gpu, unit: str, rounds: int, seed: int = SEED, plant: int = -1) -> Run:
    """The block `plant` gets one wrong input bit."""
    blocks = gpu.sms * BLOCKS_PER_SM
    shared = gpu.attribute(gpu.handle, SHARED_BYTES) if unit == "shared" else 0
    gpu.write(gpu.scratch, _BLOCK_REPORT.pack(0, _NO_SM) * blocks)
    arguments = c_uint64(gpu.scratch), c_uint32(rounds), c_uint32(seed), c_int(plant)
    seconds = gpu.timed(gpu.launch, unit, blocks, *arguments, shared=shared)
    digests, sms = zip(*_BLOCK_REPORT.iter_unpack(gpu.read(gpu.scratch, _BLOCK_REPORT.size * blocks)))
    usual = Counter(digests).most_common(1)[0][0]
    odd = {block: sms[block] for block, digest in enumerate(digests) if digest != usual}
    operations = blocks * THREADS // 32 * rounds * MMAS_PER_ROUND * UNITS[unit][1]
    return Run(usual, odd, set(sms) - {_NO_SM}, operations / seconds / 1e12)


def report_unit(worker: Worker, unit: str, rounds: int, seed: int, runs: list[Run], stage: str) -> None:
    """Completes the `runs` so far. A mismatch, or an SM that took no part, calls for more of them."""
    gpu = worker.gpu

    def is_in_doubt() -> bool:
        return any(run.odd or run.digest != runs[0].digest or len(run.sms) < gpu.sms for run in runs)

    while len(runs) < (RUNS_AFTER_DOUBT if is_in_doubt() else RUNS):
        runs.append(run_unit(gpu, unit, rounds, seed))
    planted = gpu.sms * BLOCKS_PER_SM // 2
    worker.report(
        stage,
        unit=unit,
        digests=[f"{run.digest:016x}" for run in runs],
        odd_sms=[sorted(set(run.odd.values())) for run in runs],
        sms_seen=len({sm for run in runs for sm in run.sms}),
        tera_ops=round(max(run.tera_ops for run in runs), 1),
        plant_found=planted in run_unit(gpu, unit, 2, plant=planted).odd,
    )


def arithmetic(worker: Worker) -> None:
    """Each unit has one run well before its others, so that a slow moment does not spoil them all."""
    first = {unit: run_unit(worker.gpu, unit, rounds) for unit, (rounds, _) in UNITS.items()}
    for unit, (rounds, _) in UNITS.items():
        report_unit(worker, unit, rounds, SEED, [first[unit]], "arithmetic")
