"""Patterns in the GPU's memory, which also show whether a copy came out right."""

from __future__ import annotations

import struct
from ctypes import c_uint32, c_uint64
from typing import NamedTuple

from arithmetic import SEED
from crew import Worker
from driver import INTEGRATED, THREADS, Gpu, giga_per_second

GIB = 2**30
ALL_BITS = 0xFFFFFFFF
WORD = 16  # bytes
_REPORT = struct.Struct("<16Q")


class Reading(NamedTuple):
    seconds: float
    wrong: int  # words
    offsets: list[int]  # of the first few


def fill(gpu: Gpu, address: int, size: int, seed: int = SEED, invert: int = 0) -> float:
    arguments = c_uint64(address), c_uint64(size // WORD), c_uint32(seed), c_uint32(invert)
    return gpu.timed(gpu.launch, "fill", size // WORD // THREADS // 4, *arguments)


def verify(gpu: Gpu, address: int, size: int, seed: int = SEED, invert: int = 0) -> Reading:
    gpu.write(gpu.scratch, bytes(_REPORT.size))
    arguments = c_uint64(address), c_uint64(size // WORD), c_uint32(seed), c_uint32(invert), c_uint64(gpu.scratch)
    seconds = gpu.timed(gpu.launch, "verify", gpu.sms * 64, *arguments)
    wrong, *offsets = _REPORT.unpack(gpu.read(gpu.scratch, _REPORT.size))
    return Reading(seconds, wrong, sorted(offsets[:wrong]))


def finds_planted_word(gpu: Gpu, address: int, size: int, seed: int = SEED) -> bool:
    """In memory that holds the pattern. It is near the end, which a loop that stops short would miss."""
    offset = size - 4096
    gpu.write(address + offset, bytes([gpu.read(address + offset, 1)[0] ^ 1]))
    return offset in verify(gpu, address, size, seed).offsets


def memory(worker: Worker) -> None:
    gpu = worker.gpu
    free, total = gpu.memory_bytes()
    if gpu.attribute(gpu.handle, INTEGRATED):  # it is the host's memory too, of which the page cache holds much
        free = total = free // 2
    size = max(free // GIB - 1, 1) * GIB
    address = gpu.allocate(size)

    def both_patterns() -> list[tuple[float, Reading]]:
        """So that every bit holds both values."""
        return [
            (fill(gpu, address, size, SEED, bits), verify(gpu, address, size, SEED, bits)) for bits in (ALL_BITS, 0)
        ]

    runs = [both_patterns(), both_patterns()]  # the first times the loading of each kernel too
    writes, readings = zip(*runs[0], *runs[1])
    worker.report(
        "memory",
        tested_bytes=size,
        free_bytes=free,
        total_bytes=total,
        wrong=[sum(reading.wrong for _, reading in run) for run in runs],
        offsets=sorted({offset for reading in readings for offset in reading.offsets}),
        write_gb_s=giga_per_second(size, min(writes)),
        read_gb_s=giga_per_second(size, min(reading.seconds for reading in readings)),
        plant_found=finds_planted_word(gpu, address, size),
    )
    gpu.release(address)
