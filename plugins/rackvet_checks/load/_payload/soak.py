"""Full power for a long time: the tensor cores, with copies in memory beside them. Every result is checked."""

from __future__ import annotations

import time
from ctypes import c_void_p
from itertools import cycle

from arithmetic import SEED, UNITS, report_unit, run_unit
from crew import Worker
from driver import NON_BLOCKING, THREADS
from memory import GIB, fill, finds_planted_word, verify

ROUNDS = 6000  # a fifth of a second on Hopper
COPY_BYTES, COPIES = 2 * GIB, 16
OTHER_UNIT_EVERY = 10  # steps; the others draw less power, but may fail only when they are hot


def soak(worker: Worker, seconds: float) -> bool:
    """Whether it ran to its end. It stops at the first wrong result."""
    gpu, began = worker.gpu, time.monotonic()
    source, target = gpu.allocate(COPY_BYTES), gpu.allocate(COPY_BYTES)
    beside = gpu.get(c_void_p, "cuStreamCreate", NON_BLOCKING)
    others = cycle(unit for unit in UNITS if unit != "bf16")
    rates: list[float] = []
    is_right = True

    def check(unit: str, rounds: int, seed: int) -> float:
        nonlocal is_right
        run = run_unit(gpu, unit, rounds, seed)
        if run.odd:
            is_right = False
            report_unit(worker, unit, rounds, seed, [run], "soak-mismatch")
        return run.tera_ops

    while True:
        seed = SEED + len(rates) * THREADS  # thread N starts from seed + N
        fill(gpu, source, COPY_BYTES, seed)
        for _ in range(COPIES):
            gpu.call("cuMemcpyDtoDAsync_v2", target, source, COPY_BYTES, beside)
        rates.append(check("bf16", ROUNDS, seed))
        wrong = verify(gpu, target, COPY_BYTES, seed).wrong
        if len(rates) % OTHER_UNIT_EVERY == 0:
            unit = next(others)
            check(unit, UNITS[unit][0], seed)
        worker.is_alive()
        if wrong or not is_right or time.monotonic() - began >= seconds:
            break
    hot = sorted(rates[len(rates) // 2 :])
    worker.report(
        "soak",
        seconds=round(time.monotonic() - began, 1),
        tera_ops=round(hot[len(hot) // 2], 1),
        wrong=wrong,
        plant_found=finds_planted_word(gpu, target, COPY_BYTES, seed),
    )
    return is_right and not wrong
