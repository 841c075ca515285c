"""What it means when the built-in test could not finish on a GPU: a sick GPU, or a node that is not set up for it."""

from enum import IntEnum

from rackvet.api import Blind, ToolMissing
from rackvet_checks.load.payload_output import Report, Trouble


class Status(IntEnum):
    """CUresult, without its CUDA_ERROR_."""

    OUT_OF_MEMORY = 2
    STUB_LIBRARY = 34
    CALL_REQUIRES_NEWER_DRIVER = 36
    DEVICE_UNAVAILABLE = 46
    NO_DEVICE = 100
    ECC_UNCORRECTABLE = 214
    NVLINK_UNCORRECTABLE = 220
    JIT_COMPILER_NOT_FOUND = 221
    UNSUPPORTED_PTX_VERSION = 222
    JIT_COMPILATION_DISABLED = 223
    CONTAINED = 226
    ILLEGAL_ADDRESS = 700
    HARDWARE_STACK_ERROR = 714
    ILLEGAL_INSTRUCTION = 715
    MISALIGNED_ADDRESS = 716
    INVALID_ADDRESS_SPACE = 717
    INVALID_PC = 718
    LAUNCH_FAILED = 719
    SYSTEM_NOT_READY = 802
    SYSTEM_DRIVER_MISMATCH = 803
    COMPAT_NOT_SUPPORTED_ON_DEVICE = 804
    UNKNOWN = 999


_NCCL_CUDA_ERROR, _NCCL_MISUSED = 1, {4, 5}  # ncclResult_t

_NO_LIBCUDA = (
    "no-libcuda",
    "the driver's libcuda was not found",
    "Install the driver's compute libraries (libnvidia-compute or nvidia-driver-cuda-libs), or let the login's loader "
    "find libcuda.so.1 and libnvidia-ptxjitcompiler.so.1.",
)
_OLD_DRIVER = ("old-driver", "the driver is too old for the built-in test", "Install driver 455 or newer.")
LITTLE_MEMORY = (
    "little-memory",
    "too little memory is free for the built-in test",
    "Stop what holds the GPU's memory; on Grace, that may be the page cache (`sudo sysctl vm.drop_caches=1`). In a "
    "job, ask for 1 GB of host memory for each GPU.",
)
_NOT_STARTED = "CUDA cannot start"
_MISMATCH = ("cannot-run", _NOT_STARTED, "libcuda and the kernel module differ. Reboot, and check LD_LIBRARY_PATH.")
_BY_STATUS: dict[int, tuple[str, str, str]] = {
    Status.OUT_OF_MEMORY: LITTLE_MEMORY,
    Status.STUB_LIBRARY: _NO_LIBCUDA,
    Status.CALL_REQUIRES_NEWER_DRIVER: _OLD_DRIVER,
    Status.DEVICE_UNAVAILABLE: (
        "cannot-run",
        _NOT_STARTED,
        "A GPU is taken, or its compute mode forbids work: see `nvidia-smi -q -d COMPUTE`.",
    ),
    Status.NO_DEVICE: (
        "cannot-run",
        "CUDA sees no GPU",
        "Check CUDA_VISIBLE_DEVICES, and that the job or container has GPUs.",
    ),
    Status.JIT_COMPILER_NOT_FOUND: _NO_LIBCUDA,
    Status.UNSUPPORTED_PTX_VERSION: _OLD_DRIVER,
    Status.JIT_COMPILATION_DISABLED: (
        "cannot-run",
        "the driver may not compile the kernels",
        "Unset CUDA_DISABLE_PTX_JIT.",
    ),
    Status.SYSTEM_NOT_READY: ("cannot-run", _NOT_STARTED, "The NVLink fabric is not up. Check Fabric Manager."),
    Status.SYSTEM_DRIVER_MISMATCH: _MISMATCH,
    Status.COMPAT_NOT_SUPPORTED_ON_DEVICE: _MISMATCH,
}
_OF_THE_GPU = set(Status) - _BY_STATUS.keys()  # uncorrectable errors, and crashes of a kernel that runs on other GPUs
_BY_KIND = {
    "missing": _NO_LIBCUDA,
    "old": _OLD_DRIVER,
    "few": ("gpus-left-out", "CUDA does not see every GPU", "Unset CUDA_VISIBLE_DEVICES, or allocate every GPU."),
}
_NCCL = (
    "cannot-run",
    "NCCL could not start",
    "`rackvet explain --full` shows its log. It needs room in /dev/shm, and an interface that NCCL_SOCKET_IFNAME "
    "allows; between nodes, one in the first node's subnet.",
)
_OTHER = (
    "cannot-run",
    "the built-in test could not run",
    "Check that nvidia-uvm is loaded, and look for an Xid or an OOM kill in the kernel log.",
)


def is_a_fault(trouble: Trouble, report: Report, between_nodes: bool = False) -> bool:
    """An error that every GPU gives alike says more about the driver or this test than about any of them."""
    if trouble.kind != "error":
        return trouble.kind == "hung"
    if trouble.text.startswith("ncclCommInitRank") and not between_nodes:
        return trouble.status == _NCCL_CUDA_ERROR  # its other errors come from the login's limits and settings
    if trouble.text.startswith("nccl"):
        return trouble.during == "all_reduce" and trouble.status not in _NCCL_MISUSED
    alike = sum(other.text == trouble.text for other in report.trouble)
    return trouble.during != "census" and trouble.status in _OF_THE_GPU and not 1 < alike == len(report.devices)


def why_blind(trouble: Trouble, report: Report) -> Blind:
    if trouble.kind == "missing" and trouble.during == "load_nccl":
        return ToolMissing("libnccl was not found")
    if report.devices and not report.devices[trouble.gpu].supported:
        return Blind("the built-in test needs an A100 or a newer GPU", "Use dcgm.diag for this one.", code="cannot-run")
    by_status = _NCCL if trouble.text.startswith("nccl") else _BY_STATUS.get(trouble.status or 0)
    code, summary, advice = _BY_KIND.get(trouble.kind) or by_status or _OTHER
    return Blind(f"{summary} ({trouble.text[:160]})", advice, code=code)
