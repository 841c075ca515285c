"""libcuda for GPUs that compute nothing: memory holds the name of its pattern, and work only moves a clock on.

A node describes them in /simulated/cuda.json; see parts/selftest.py.
"""

import os
import re
import struct
import time
import zlib
from ctypes import (
    Structure,
    addressof,
    c_char,
    c_float,
    c_int,
    c_ubyte,
    c_uint,
    c_uint64,
    create_string_buffer,
    memmove,
    string_at,
)
from pathlib import Path
from typing import Annotated, Any

from rackvet_sim.cuda.library import Int, StandIn, Status, Unsigned, Wide, put

INVALID_VALUE, OUT_OF_MEMORY, NO_DEVICE, INVALID_CONTEXT, NOT_FOUND, ILLEGAL_ADDRESS = 1, 2, 100, 201, 500, 700
NAMES = {
    2: "OUT_OF_MEMORY",
    100: "NO_DEVICE",
    214: "ECC_UNCORRECTABLE",
    222: "UNSUPPORTED_PTX_VERSION",
    700: "ILLEGAL_ADDRESS",
    719: "LAUNCH_FAILED",
    802: "SYSTEM_NOT_READY",
    803: "SYSTEM_DRIVER_MISMATCH",
}
PARAMETERS: dict[str, tuple[Any, ...]] = {  # of the kernels
    "fill": (c_uint64, c_uint64, c_uint, c_uint),
    "verify": (c_uint64, c_uint64, c_uint, c_uint, c_uint64),
    "unit": (c_uint64, c_uint, c_uint, c_int),
}
RIGHT = (-1, -1)  # a pattern that passes for any
HELD_AS_BYTES = 2**20
SLOT = 2**40  # of addresses for one allocation
SOAK_STEP_SECONDS = 300  # on the process's clock, so that a soak of hours ends at once


class IpcHandle(Structure):
    _fields_ = (("reserved", c_ubyte * 64),)


class Memory:
    def __init__(self, size: int, owner: int | None) -> None:
        self.size, self.owner = size, owner  # the host's has none
        self.data = bytearray(size if size <= HELD_AS_BYTES else 0)
        self.pattern: tuple[int, int] | None = None  # seed and inversion
        self.wrong: set[int] = set()  # offsets

    def hold(self, pattern: tuple[int, int] | None, wrong: Any = ()) -> None:
        self.pattern, self.wrong = pattern, {offset for offset in wrong if offset < self.size}


class Cuda(StandIn):
    def __init__(self, node: dict[str, Any]) -> None:
        self.node, self.gpus = node, node["gpus"]
        if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
            known = {name: gpu for index, gpu in enumerate(self.gpus) for name in (str(index), gpu["uuid"])}
            self.gpus = [known[name] for name in visible.split(",") if name in known]
        self.current: int | None = None
        self.clock = 0.0
        self._memories: dict[int, Memory] = {}
        self._handles: list[Any] = [None]
        self._slept = 0
        self._launches: dict[str, int] = {}

    @property
    def gpu(self) -> Any:
        if self.current is None:
            raise Status(INVALID_CONTEXT)
        return self.gpus[self.current]

    def planted(self, function: str) -> Any:
        own = {} if self.current is None else self.gpu.get("calls", {})
        return own.get(function) or self.node.get("calls", {}).get(function)

    def memory(self, address: int, size: int = 0) -> Memory:
        found = self._memories.get(address // SLOT)
        if not found or address % SLOT + size > found.size:
            raise Status(ILLEGAL_ADDRESS)
        return found

    def spend(self, count: float, giga_per_second: float) -> None:
        """In its `slow_spell`, between two times of its clock, a GPU works at half speed."""
        begins, ends = self.gpu.get("slow_spell", (0, 0))
        self.clock += count / giga_per_second / 1e9 * (2 if begins <= self.clock < ends else 1)

    def _new(self, result: int, thing: Any) -> None:
        put(result, c_uint64, len(self._handles))
        self._handles.append(thing)

    def _place(self, result: int, memory: Memory) -> None:
        slot = max(self._memories, default=2**16) + 1  # far above any real address
        self._memories[slot] = memory
        put(result, c_uint64, slot * SLOT)

    def _free_bytes(self) -> int:
        return int(self.gpu["free_bytes"]) - sum(m.size for m in self._memories.values() if m.owner == self.current)

    def cuInit(self, flags: Unsigned) -> int:
        return 0 if self.gpus else NO_DEVICE

    def cuGetErrorName(self, status: Int, result: Wide) -> None:
        self._name = create_string_buffer(f"CUDA_ERROR_{NAMES.get(status, 'UNKNOWN')}".encode())
        put(result, c_uint64, addressof(self._name))

    def cuDriverGetVersion(self, result: Wide) -> None:
        put(result, c_int, self.node["cuda"])

    def cuDeviceGetCount(self, result: Wide) -> None:
        put(result, c_int, len(self.gpus))

    def cuDeviceGet(self, result: Wide, index: Int) -> None:
        put(result, c_int, index)

    def cuDeviceGetName(self, result: Wide, size: Int, device: Int) -> None:
        put(result, c_char * size, self.gpus[device]["model"].encode())

    def cuDeviceGetPCIBusId(self, result: Wide, size: Int, device: Int) -> None:
        put(result, c_char * size, self.gpus[device]["address"].upper().encode())

    def cuDeviceGetAttribute(self, result: Wide, number: Int, device: Int) -> None:
        gpu = self.gpus[device]
        put(result, c_int, {16: gpu["sms"], 18: gpu.get("integrated", 0), 75: gpu["capability"], 97: 232448}[number])

    def cuDeviceCanAccessPeer(self, result: Wide, device: Int, other: Int) -> None:
        put(result, c_int, bool(self.gpus[device]["peer"] and self.gpus[other]["peer"]))

    def cuDevicePrimaryCtxSetFlags_v2(self, device: Int, flags: Unsigned) -> None:
        pass

    def cuDevicePrimaryCtxRetain(self, result: Wide, device: Int) -> None:
        self._new(result, device)

    def cuCtxSetCurrent(self, context: Wide) -> None:
        self.current = self._handles[context]

    def cuCtxSynchronize(self) -> None:
        pass

    def cuModuleLoadData(self, result: Wide, image: Wide) -> None:
        if os.environ.get("CUDA_CACHE_DISABLE") != "1":
            (Path.home() / ".nv" / "ComputeCache").mkdir(parents=True, exist_ok=True)
        self._new(result, re.findall(rb"\.entry (\w+)\(", string_at(image)))

    def cuModuleGetFunction(self, result: Wide, module: Wide, name: Wide) -> int:
        self._new(result, {"name": string_at(name).decode(), "shared": 49152})
        return 0 if string_at(name) in self._handles[module] else NOT_FOUND

    def cuFuncSetAttribute(self, kernel: Wide, number: Int, value: Int) -> None:
        self._handles[kernel][{8: "shared"}[number]] = value

    def cuStreamCreate(self, result: Wide, flags: Unsigned) -> None:
        self._new(result, "stream")

    def cuEventCreate(self, result: Wide, flags: Unsigned) -> None:
        self._new(result, None)

    def cuEventRecord(self, event: Wide, stream: Wide) -> None:
        self._handles[event] = self.clock

    def cuEventElapsedTime(self, result: Wide, start: Wide, end: Wide) -> None:
        put(result, c_float, (self._handles[end] - self._handles[start]) * 1000)

    def cuMemGetInfo_v2(self, free: Wide, total: Wide) -> None:
        put(free, c_uint64, self._free_bytes())
        put(total, c_uint64, self.gpu["total_bytes"])

    def cuMemAlloc_v2(self, result: Wide, size: Wide) -> None:
        if size > self._free_bytes():
            raise Status(OUT_OF_MEMORY)
        self._place(result, Memory(size, self.current))

    def cuMemFree_v2(self, address: Wide) -> None:
        del self._memories[address // SLOT]

    def cuMemHostAlloc(self, result: Wide, size: Wide, flags: Unsigned) -> None:
        self._place(result, Memory(size, None))

    def cuMemsetD32_v2(self, address: Wide, word: Unsigned, count: Wide) -> None:
        self.memory(address, 4 * count).hold(None)

    def _copy(self, target: int, source: int, size: int, speed: float, wrong: Any = ()) -> None:
        given = self.memory(source, size)
        self.memory(target, size).hold(given.pattern, [*given.wrong, *wrong])
        self.spend(size, speed)

    def cuMemcpyDtoH_v2(self, host: Wide, address: Wide, size: Wide) -> None:
        data = self.memory(address, size).data[address % SLOT : address % SLOT + size]
        memmove(host, bytes(data).ljust(size, b"\0"), size)

    def cuMemcpyHtoD_v2(self, address: Wide, host: Wide, size: Wide) -> None:
        memory, offset = self.memory(address, size), address % SLOT
        if memory.data:
            memory.data[offset : offset + size] = string_at(host, size)
        elif any(string_at(host, size)):  # a pattern reads as zeros
            memory.wrong.add(offset - offset % 16)

    def cuMemcpyDtoHAsync_v2(self, host: Wide, address: Wide, size: Wide, stream: Wide) -> None:
        self._copy(host, address, size, self.gpu["to_host"])

    def cuMemcpyHtoDAsync_v2(self, address: Wide, host: Wide, size: Wide, stream: Wide) -> None:
        self._copy(address, host, size, self.gpu["from_host"], self.gpu.get("wrong_from_host", ()))

    def cuMemcpyDtoDAsync_v2(self, target: Wide, source: Wide, size: Wide, stream: Wide) -> None:
        other = self.gpus[self.memory(source).owner]
        if other is self.gpu:
            self._copy(target, source, size, self.gpu["read"] / 2)
        else:
            self._copy(target, source, size, min(other["peer"], self.gpu["peer"]), other.get("wrong_to_peers", ()))

    def cuIpcGetMemHandle(self, result: Wide, address: Wide) -> None:
        memory = self.memory(address)
        memmove(result, struct.pack("<qqq32xq", memory.size, *(memory.pattern or (0, 0)), memory.owner), 64)

    def cuIpcOpenMemHandle_v2(self, result: Wide, handle: Annotated[Any, IpcHandle], flags: Unsigned) -> int:
        size, seed, invert, owner = struct.unpack("<qqq32xq", bytes(handle))
        memory = Memory(size, owner)
        memory.hold((seed, invert))
        self._place(result, memory)
        return 0 if flags == 1 and owner != self.current else INVALID_VALUE

    def cuIpcCloseMemHandle(self, address: Wide) -> None:
        self.cuMemFree_v2(address)

    def cuLaunchKernel(
        self,
        kernel: Wide,
        blocks: Unsigned,
        grid_y: Unsigned,
        grid_z: Unsigned,
        threads: Unsigned,
        block_y: Unsigned,
        block_z: Unsigned,
        shared: Unsigned,
        stream: Wide,
        pointers: Wide,
        extra: Wide,
    ) -> None:
        name = self._handles[kernel]["name"]
        if not blocks or (grid_y, grid_z, block_y, block_z) != (1, 1, 1, 1) or shared > self._handles[kernel]["shared"]:
            raise Status(INVALID_VALUE)
        kinds = PARAMETERS.get(name, PARAMETERS["unit"])
        addresses = (c_uint64 * len(kinds)).from_address(pointers)
        arguments = [kind.from_address(address).value for kind, address in zip(kinds, addresses, strict=True)]
        self._launches[name] = self._launches.get(name, 0) + 1
        if name in ("fill", "verify"):
            getattr(self, f"_{name}")(*arguments)
        else:
            self._compute(name, blocks, threads, *arguments)

    def _fill(self, address: int, count: int, seed: int, invert: int) -> None:
        self.memory(address, 16 * count).hold((seed, invert), self.gpu.get("wrong_words", ()))
        self.spend(16 * count, self.gpu["write"])

    def _verify(self, address: int, count: int, seed: int, invert: int, report: int) -> None:
        memory = self.memory(address, 16 * count)
        wrong = sorted(memory.wrong) if memory.pattern in ((seed, invert), RIGHT) else range(0, 16 * count, 16)
        if "verify" not in self.gpu.get("blind", ()):
            struct.pack_into(f"<{1 + len(wrong[:15])}Q", self.memory(report, 128).data, 0, len(wrong), *wrong[:15])
        self.spend(16 * count, self.gpu["read"])

    def _compute(self, unit: str, blocks: int, threads: int, reports: int, rounds: int, seed: int, plant: int) -> None:
        gpu, sms = self.gpu, self.gpu.get("working_sms", self.gpu["sms"])
        digest = zlib.crc32(f"{gpu['model']} {unit} {rounds} {seed} {unit in gpu.get('wrong_units', ())}".encode())
        reported = [digest] * (2 * sms)
        reported[1::2] = range(sms)
        wave = struct.pack(f"<{2 * sms}Q", *reported)
        data = self.memory(reports, 16 * blocks).data
        data[: 16 * blocks] = (wave * (blocks // sms + 1))[: 16 * blocks]
        odd = [plant] if plant >= 0 and unit not in gpu.get("blind", ()) else []
        for fault in gpu.get("wrong_sms", ()):
            if fault["unit"] == unit and self._launches[unit] == fault.get("launch", self._launches[unit]):
                odd += range(fault["sm"], blocks, sms)
        for block in odd:
            struct.pack_into("<Q", data, 16 * block, digest + 1)
        self.spend(blocks * threads // 32 * rounds * 512 * 4096, gpu["bf16"] * 1000)  # every mma takes as long
        if rounds > 5000:
            self._slept += SOAK_STEP_SECONDS
            vars(time)["monotonic"] = lambda: time.clock_gettime(time.CLOCK_MONOTONIC) + self._slept
