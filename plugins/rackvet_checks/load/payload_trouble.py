"""What it means when the built-in test could not finish on a GPU: a sick GPU, or a node that is not set up for it."""

from rackvet.api import Blind, ToolMissing
from rackvet_checks.load.payload_output import Report, Trouble

# The statuses are CUresult's. These are an uncorrectable ECC or NVLink error, a contained one, and the ways in which a
# kernel that runs on other GPUs can crash.
_OF_THE_GPU = {214, 220, 226, 700, 702, 714, 715, 716, 717, 718, 719, 999}
_NCCL_MISUSED = {4, 5}  # ncclResult_t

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
    "Stop what holds the GPU's memory. In a job, ask for 1 GB of host memory for each GPU.",
)
_NOT_STARTED = "CUDA cannot start"
_MISMATCH = ("cannot-run", _NOT_STARTED, "libcuda and the kernel module differ. Reboot, and check LD_LIBRARY_PATH.")
_BY_STATUS = {
    2: LITTLE_MEMORY,
    34: _NO_LIBCUDA,  # the toolkit's stub
    36: _OLD_DRIVER,
    46: (
        "cannot-run",
        _NOT_STARTED,
        "A GPU is taken, or its compute mode forbids work: see `nvidia-smi -q -d COMPUTE`.",
    ),
    100: ("cannot-run", "CUDA sees no GPU", "Check CUDA_VISIBLE_DEVICES, and that the job or container has GPUs."),
    221: _NO_LIBCUDA,
    222: _OLD_DRIVER,
    223: ("cannot-run", "the driver may not compile the kernels", "Unset CUDA_DISABLE_PTX_JIT."),
    802: ("cannot-run", _NOT_STARTED, "The NVLink fabric is not up. Check Fabric Manager."),
    803: _MISMATCH,
    804: _MISMATCH,
}
_BY_KIND = {
    "missing": _NO_LIBCUDA,
    "old": _OLD_DRIVER,
    "few": ("gpus-left-out", "CUDA does not see every GPU", "Unset CUDA_VISIBLE_DEVICES, or allocate every GPU."),
}
_NCCL = (
    "cannot-run",
    "NCCL could not start",
    "`rackvet explain` shows its log. Between nodes, each needs an interface in the first node's subnet.",
)
_OTHER = (
    "cannot-run",
    "the built-in test could not run",
    "Check that nvidia-uvm is loaded, and look for an Xid or an OOM kill in the kernel log.",
)


def is_a_fault(trouble: Trouble, report: Report) -> bool:
    """An error that every GPU gives alike says more about the driver or this test than about any of them."""
    if trouble.kind != "error":
        return trouble.kind == "hung"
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
