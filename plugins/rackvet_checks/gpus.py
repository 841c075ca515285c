"""What the checks of single GPUs share."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypedDict

from rackvet.api import Blind, NodeView, Outcomes, Probe, Result, check, on_node, skip, unknown
from rackvet_checks.nvidia_smi import NVIDIA_SMI, Gpu
from rackvet_checks.pci import PCI_DEVICES

GPU_USERS = "nvidia-smi --query-compute-apps=pid,process_name --format=csv,noheader"  # a probe's `busy_command`


def gpus_on_bus(node: NodeView) -> list[str] | None:
    """Their addresses, or None if the bus could not be read."""
    devices = node.get(PCI_DEVICES)
    return None if devices is None else [device.address for device in devices if device.is_gpu]


def has_no_gpu(node: NodeView) -> bool:
    """True of a login or storage node, and never of a model that should have GPUs."""
    if node.profile["gpus"] is not None:
        return not node.profile["gpus"]
    return gpus_on_bus(node) == [] and node.get(NVIDIA_SMI) is None and not node.hung(NVIDIA_SMI)


def gpu_check(
    name: str, *more_probes: Probe[Any] | Callable[..., Probe[Any] | None], fleet: Callable[..., Any] | None = None
) -> Callable[[Callable[..., Outcomes]], Any]:
    """As `check`, for one that reads nvidia-smi and is skipped on a node without GPUs."""

    def declare(judge: Callable[..., Outcomes]) -> Any:
        @wraps(judge)
        def unless_no_gpu(node: NodeView, **params: Any) -> Outcomes:
            yield from [skip("the node has no NVIDIA GPU")] if has_no_gpu(node) else judge(node, **params)

        return check(name, probes=[NVIDIA_SMI, PCI_DEVICES, *more_probes], fleet=fleet)(unless_no_gpu)

    return declare


def read_gpus(node: NodeView) -> tuple[Gpu, ...]:
    """At least one. Lost GPUs are left to gpu.count."""
    gpus = node.read(NVIDIA_SMI).present
    if not gpus:
        raise Blind("every GPU is lost", "See gpu.count.")
    return gpus


class About(TypedDict):
    subject: str
    part: str | None
    command: str


def about(gpu: Gpu) -> About:
    """The details that tie a result to a GPU."""
    return {"subject": gpu.label, "part": gpu.uuid, "command": on_node(f"nvidia-smi -q -i {gpu.address}")}


def unreadable(gpu: Gpu, what: str) -> Result:
    advice = "An error in place of the value points to a sick GPU. If the value is there, this driver's format is new."
    return unknown(f"nvidia-smi does not give the GPU's {what}", advice=advice, **about(gpu))


RESET_ADVICE = "Drain the node, stop all that holds the GPU, monitors too, and reset it with `nvidia-smi -r -i INDEX`."
