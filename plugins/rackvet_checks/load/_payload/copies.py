"""Copies to and from the host, and between each pair of GPUs. They take turns, since GPUs can share a PCIe link."""

from __future__ import annotations

import os
from ctypes import c_int, c_uint64, c_void_p
from itertools import permutations
from pathlib import Path
from typing import Any

from arithmetic import SEED
from crew import Crew, Worker
from driver import LAZY_PEER_ACCESS, MOST_TIMES, Gpu, IpcHandle, giga_per_second
from memory import fill, finds_planted_word, verify

SIZE = 2**29


def copies(crew: Crew) -> None:
    crew.ask(prepare_copies)
    for is_last in (False, True):  # so that a moment in which the host's memory is busy makes no GPU slow
        for index in list(crew.members):
            crew.ask(host_copy, is_last, only=[index])
    sources = crew.ask(share_memory) if len(crew.members) > 1 else {}
    for reader, source in permutations(sorted(sources), 2):
        if not crew.ask(peer_copy, source, sources[source], only=[reader], source=source):
            break  # if the source is at fault, it would take every reader with it


def _read(path: str) -> str:
    try:
        return Path(os.environ.get("SYSROOT", "") + path).read_text().strip()
    except OSError:
        return ""


def move_near(address: str) -> bool:
    """Linux takes memory from the NUMA node that a process runs on. False if this login has no CPU near the GPU."""
    listed = _read(f"/sys/bus/pci/devices/{address}/local_cpulist")
    ranges = [[int(number) for number in span.split("-")] for span in listed.split(",") if span]
    near = {cpu for span in ranges for cpu in range(span[0], span[-1] + 1)}
    allowed = near & os.sched_getaffinity(0)
    if allowed:
        os.sched_setaffinity(0, allowed)
    return bool(allowed) or not near


def is_numa_hidden(address: str) -> bool:
    """A virtual machine that is not told which socket a GPU is on may have its memory on the other one."""
    return _read(f"/sys/bus/pci/devices/{address}/numa_node") in ("", "-1") and " hypervisor" in _read("/proc/cpuinfo")


def prepare_copies(worker: Worker) -> None:
    gpu = worker.gpu
    address = gpu.text(gpu.handle, "cuDeviceGetPCIBusId").lower()
    place = {"near": move_near(address), "numa_hidden": is_numa_hidden(address)}
    source, target = gpu.allocate(SIZE), gpu.allocate(SIZE)
    fill(gpu, source, SIZE, SEED + gpu.index)
    worker.kept.update(place=place, source=source, target=target, host=gpu.get(c_void_p, "cuMemHostAlloc", SIZE, 0))


def _speed(gpu: Gpu, *call: Any) -> float:
    return giga_per_second(SIZE, gpu.timed(gpu.call, *call, SIZE, None, times=MOST_TIMES))


def host_copy(worker: Worker, is_last: bool) -> None:
    """The best speeds of its turns, and the wrong words of the worst."""
    gpu, kept, seed = worker.gpu, worker.kept, SEED + worker.index
    gpu.set_words(kept["target"], SIZE)
    found = {
        "to_host_gb_s": _speed(gpu, "cuMemcpyDtoHAsync_v2", kept["host"], kept["source"]),
        "from_host_gb_s": _speed(gpu, "cuMemcpyHtoDAsync_v2", kept["target"], kept["host"]),
        "wrong": verify(gpu, kept["target"], SIZE, seed).wrong,
    }
    kept["most"] = {name: max(value, kept.get("most", found)[name]) for name, value in found.items()}
    if is_last:
        plant_found = finds_planted_word(gpu, kept["target"], SIZE, seed)
        worker.report("host-copy", **kept["place"], **kept["most"], plant_found=plant_found)


def share_memory(worker: Worker) -> bytes | None:
    """None where the GPU can reach no other, as on hosts that have no IPC either."""
    gpu = worker.gpu
    others = (index for index in range(gpu.get(c_int, "cuDeviceGetCount")) if index != gpu.index)
    if not any(_reaches(gpu, other) for other in others):
        return None
    return bytes(gpu.get(IpcHandle, "cuIpcGetMemHandle", worker.kept["source"]))


def _reaches(gpu: Gpu, other: int) -> bool:
    return bool(gpu.get(c_int, "cuDeviceCanAccessPeer", gpu.handle, gpu.device(other)))


def peer_copy(worker: Worker, source: int, handle: bytes | None) -> None:
    gpu, target = worker.gpu, worker.kept["target"]
    if handle is None or not _reaches(gpu, source):
        worker.report("peer-copy", source=source, gb_s=0, wrong=0)
        return
    theirs = gpu.get(c_uint64, "cuIpcOpenMemHandle_v2", IpcHandle.from_buffer_copy(handle), LAZY_PEER_ACCESS)
    gpu.set_words(target, SIZE)
    speed = _speed(gpu, "cuMemcpyDtoDAsync_v2", target, theirs)
    worker.report("peer-copy", source=source, gb_s=speed, wrong=verify(gpu, target, SIZE, SEED + source).wrong)
    gpu.call("cuIpcCloseMemHandle", theirs)
