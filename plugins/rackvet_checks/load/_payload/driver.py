"""As much of the CUDA driver API as the test needs, through ctypes."""

from __future__ import annotations

import ctypes
from ctypes import byref, c_char_p, c_float, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p
from pathlib import Path
from typing import Any, Callable

THREADS = 256  # a block, as in kernels.cu
SM_COUNT, INTEGRATED, CAPABILITY, SHARED_BYTES = 16, 18, 75, 97  # CUdevice_attribute
MAX_DYNAMIC_SHARED = 8  # CUfunction_attribute
NON_BLOCKING, LAZY_PEER_ACCESS = 1, 1  # CUstream_flags, CUipcMem_flags
BLOCKING_SYNC = 4  # CUctx_flags
MOST_TIMES = 4  # that a piece of work is timed in a row


class IpcHandle(ctypes.Structure):
    _fields_ = (("reserved", c_ubyte * 64),)


SIGNATURES: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuGetErrorName": (c_int, c_void_p),
    "cuDriverGetVersion": (c_void_p,),
    "cuDeviceGetCount": (c_void_p,),
    "cuDeviceGet": (c_void_p, c_int),
    "cuDeviceGetName": (c_void_p, c_int, c_int),
    "cuDeviceGetPCIBusId": (c_void_p, c_int, c_int),
    "cuDeviceGetAttribute": (c_void_p, c_int, c_int),
    "cuDeviceCanAccessPeer": (c_void_p, c_int, c_int),
    "cuDevicePrimaryCtxSetFlags_v2": (c_int, c_uint),
    "cuDevicePrimaryCtxRetain": (c_void_p, c_int),
    "cuCtxSetCurrent": (c_void_p,),
    "cuCtxSynchronize": (),
    "cuModuleLoadData": (c_void_p, c_void_p),
    "cuModuleGetFunction": (c_void_p, c_void_p, c_void_p),
    "cuFuncSetAttribute": (c_void_p, c_int, c_int),
    "cuLaunchKernel": (c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p),
    "cuStreamCreate": (c_void_p, c_uint),
    "cuEventCreate": (c_void_p, c_uint),
    "cuEventRecord": (c_void_p, c_void_p),
    "cuEventElapsedTime": (c_void_p, c_void_p, c_void_p),
    "cuMemGetInfo_v2": (c_void_p, c_void_p),
    "cuMemAlloc_v2": (c_void_p, c_size_t),
    "cuMemFree_v2": (c_uint64,),
    "cuMemHostAlloc": (c_void_p, c_size_t, c_uint),
    "cuMemsetD32_v2": (c_uint64, c_uint, c_size_t),
    "cuMemcpyDtoH_v2": (c_void_p, c_uint64, c_size_t),
    "cuMemcpyHtoD_v2": (c_uint64, c_void_p, c_size_t),
    "cuMemcpyDtoHAsync_v2": (c_void_p, c_uint64, c_size_t, c_void_p),
    "cuMemcpyHtoDAsync_v2": (c_uint64, c_void_p, c_size_t, c_void_p),
    "cuMemcpyDtoDAsync_v2": (c_uint64, c_uint64, c_size_t, c_void_p),
    "cuIpcGetMemHandle": (c_void_p, c_uint64),
    "cuIpcOpenMemHandle_v2": (c_void_p, IpcHandle, c_uint),
    "cuIpcCloseMemHandle": (c_uint64,),
}


class Failure(Exception):
    """`kind` is error, missing, old or few. The controller decides what a status says of the GPU."""

    def __init__(self, kind: str, text: str, status: int | None = None) -> None:
        super().__init__(text)
        self.kind, self.status = kind, status


class Library:
    """One whose functions return 0, or else the number of an error."""

    def __init__(self, name: str, signatures: dict[str, tuple[Any, ...]]) -> None:
        self._signatures = signatures
        try:
            self.loaded = ctypes.CDLL(name)
        except OSError as error:
            raise Failure("missing", str(error)) from None

    def function(self, name: str) -> Any:
        function = getattr(self.loaded, name, None)
        if function is None:
            raise Failure("old", f"there is no {name}")
        function.argtypes = self._signatures[name]
        return function

    def call(self, name: str, *arguments: Any) -> None:
        status = self.function(name)(*arguments)
        if status:
            raise Failure("error", f"{name}: {self.explain(status)}", status)

    def get(self, kind: Any, name: str, *arguments: Any) -> Any:
        """What a function writes to its first argument."""
        result = kind()
        self.call(name, byref(result), *arguments)
        return getattr(result, "value", result)

    def explain(self, status: int) -> str:
        raise NotImplementedError


class Driver(Library):
    def __init__(self) -> None:
        super().__init__("libcuda.so.1", SIGNATURES)
        self.call("cuInit", 0)

    def explain(self, status: int) -> str:
        name = c_char_p()
        self.function("cuGetErrorName")(status, byref(name))
        return name.value.decode() if name.value else f"error {status}"

    def device(self, index: int) -> int:
        return int(self.get(c_int, "cuDeviceGet", index))

    def attribute(self, device: int, number: int) -> int:
        return int(self.get(c_int, "cuDeviceGetAttribute", number, device))

    def text(self, device: int, function: str) -> str:
        return str(self.get(ctypes.c_char * 256, function, 256, device).decode())


class Gpu(Driver):
    """A context on one GPU, with the kernels compiled for it. All that it holds goes when its process ends."""

    def __init__(self, index: int) -> None:
        super().__init__()
        self.index, self.handle = index, self.device(index)
        self.sms = self.attribute(self.handle, SM_COUNT)
        # Waiting would otherwise spin, and in a job with few CPUs hold up the other GPUs' processes as they are timed.
        self.call("cuDevicePrimaryCtxSetFlags_v2", self.handle, BLOCKING_SYNC)
        self.call("cuCtxSetCurrent", self.get(c_void_p, "cuDevicePrimaryCtxRetain", self.handle))
        self._module = self.get(c_void_p, "cuModuleLoadData", Path(__file__).with_name("kernels.ptx").read_bytes())
        self._events = [self.get(c_void_p, "cuEventCreate", 0) for _ in range(MOST_TIMES + 1)]
        self.scratch = self.allocate(2**20)  # for what a kernel reports

    def memory_bytes(self) -> tuple[int, int]:
        """Free, and in all."""
        total = c_size_t()
        return self.get(c_size_t, "cuMemGetInfo_v2", byref(total)), total.value

    def allocate(self, size: int) -> int:
        return int(self.get(c_uint64, "cuMemAlloc_v2", size))

    def release(self, address: int) -> None:
        self.call("cuMemFree_v2", address)

    def set_words(self, address: int, size: int, word: int = 0) -> None:
        self.call("cuMemsetD32_v2", address, word, size // 4)

    def read(self, address: int, size: int) -> bytes:
        buffer = ctypes.create_string_buffer(size)
        self.call("cuMemcpyDtoH_v2", buffer, address, size)
        return buffer.raw

    def write(self, address: int, data: bytes) -> None:
        self.call("cuMemcpyHtoD_v2", address, data, len(data))

    def launch(self, name: str, blocks: int, *arguments: Any, shared: int = 0) -> None:
        kernel = self.get(c_void_p, "cuModuleGetFunction", self._module, name.encode())
        if shared:
            self.call("cuFuncSetAttribute", kernel, MAX_DYNAMIC_SHARED, shared)
        pointers = (c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        self.call("cuLaunchKernel", kernel, blocks, 1, 1, THREADS, 1, 1, shared, None, pointers, None)

    def timed(self, work: Callable[..., object], *arguments: Any, times: int = 1, **options: Any) -> float:
        """The seconds of its work on the default stream, by the GPU's own clock. It waits for the other streams too.

        Of several `times`, the fastest. They queue behind each other, so only the first includes the host's delay.
        """
        events = self._events[: times + 1]
        self.call("cuEventRecord", events[0], None)
        for event in events[1:]:
            work(*arguments, **options)
            self.call("cuEventRecord", event, None)
        self.call("cuCtxSynchronize")
        spans = (self.get(c_float, "cuEventElapsedTime", start, end) for start, end in zip(events, events[1:]))
        return max(float(min(spans)) / 1000, 1e-9)


def giga_per_second(count: float, seconds: float) -> float:
    return round(count / seconds / 1e9, 1)
