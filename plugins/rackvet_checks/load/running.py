"""What the checks that put a load on the GPUs share."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Annotated, Any, TypeVar

from pydantic import Field

from rackvet.api import Action, Blind, Evidence, NodeView, Outcomes, Probe, ToolMissing, check, fail, on_node, skip
from rackvet_checks.common.gpus import GPU_USERS, has_no_gpu
from rackvet_checks.load.figures import Figure
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI, Gpu
from rackvet_checks.sources.pci import PCI_DEVICES

T = TypeVar("T")
Tool = Annotated[str, Field(min_length=1)]  # a name on the node's PATH, or a path

NEEDS_WHOLE_GPUS = "a GPU is in MIG mode, and this test needs whole GPUs"

# These say that the tool does not suit the node, and nothing of the hardware.
_BAD_BUILD = re.compile(
    r".*(error while loading shared libraries|driver version is insufficient|no kernel image|unsupported toolchain"
    r"|invalid device ordinal|Permission denied|Exec format error|couldn't find compare kernel).*"
)


def load_probe(name: str, command: str, parse: Callable[[Evidence], T], timeout: float, variant: str = "") -> Probe[T]:
    """Runs only on an idle node. The parser also gets the output of a run that hung."""
    command = f"export CUDA_DEVICE_ORDER=PCI_BUS_ID\n{command}"  # so that CUDA numbers the GPUs as nvidia-smi does
    return Probe(name, command, parse, variant, timeout, grace=35, partial=True, busy_command=GPU_USERS)


def load_check(
    name: str, probe: Callable[..., Probe[Any] | None], how_to_get: str, fleet: Callable[..., Any] | None = None
) -> Callable[[Callable[..., Outcomes]], Any]:
    """As `check`, for one that is skipped without whole GPUs or without its tool."""

    def declare(judge: Callable[..., Outcomes]) -> Any:
        @wraps(judge)
        def where_it_can_run(node: NodeView, **params: Any) -> Outcomes:
            try:
                if has_no_gpu(node):
                    yield skip("the node has no NVIDIA GPU")
                elif in_mig_mode(node):
                    yield skip(NEEDS_WHOLE_GPUS)
                else:
                    yield from judge(node, **params)
            except ToolMissing as missing:
                yield skip(f"{missing}; {how_to_get}")

        return check(name, probes=[probe, NVIDIA_SMI, PCI_DEVICES], fleet=fleet)(where_it_can_run)

    return declare


def fit_to_judge(node: NodeView, probe: Probe[Any]) -> Evidence:
    """The raw record, unless the tool is missing or never got as far as the GPUs."""
    evidence = node.evidence(probe)
    if bad_build := _BAD_BUILD.search(f"{evidence.stderr[-2000:]}\n{evidence.stdout[-2000:]}"):
        raise Blind(
            f"{probe.name} cannot run on this node: {bad_build[0].strip()[-160:]}",
            "Build it for this node's driver and GPUs, and let the login find its libraries and use every GPU.",
        )
    if evidence.exit_status == 127:
        node.read(probe)  # raises ToolMissing with the tool's name
    if evidence.truncated:
        raise Blind(f"{probe.name} printed more than its limit of {probe.max_bytes:,} bytes")
    return evidence


def broke_off(what: str, evidence: Evidence, said: str | None = None) -> Outcomes:
    """Fails a load that hung or ended with an error."""
    if evidence.timed_out or evidence.exit_status or said:
        yield fail(
            f"{what} {'hung' if evidence.timed_out else 'ended with an error'}",
            action=Action.INSPECT_HARDWARE,
            observed=said or evidence.stderr.strip().rpartition("\n")[2][:200] or None,
            advice="A job would do the same. Look for an Xid in the kernel log and check Fabric Manager. If it happens "
            "again after a reboot, send the vendor the output of nvidia-bug-report.sh.",
            command=on_node("journalctl -k -b --grep NVRM"),
        )


def _known_gpus(node: NodeView) -> tuple[Gpu, ...]:
    smi = node.get(NVIDIA_SMI)
    return smi.present if smi else ()


def in_mig_mode(node: NodeView) -> bool:
    return any(gpu.mig for gpu in _known_gpus(node))


def require_every_gpu(node: NodeView, tested: int) -> None:
    present = len(_known_gpus(node))
    if present and tested != present:
        raise Blind(f"the test used {tested} of {present} GPUs", "Unset CUDA_VISIBLE_DEVICES, or allocate every GPU.")


def gpu_figure(node: NodeView, index: int, figure: Figure) -> Figure:
    """The figure, tied to the GPU that CUDA numbers so."""
    uuid, identity = name_gpu(node, index)
    command = on_node(f"nvidia-smi -q -i {index}")
    return replace(figure, subject=f"GPU {index}", part=uuid, advice=figure.advice + identity, command=command)


def name_gpu(node: NodeView, index: int) -> tuple[str | None, str]:
    """Its UUID, and a sentence for the vendor."""
    gpu = next((gpu for gpu in _known_gpus(node) if gpu.index == index), None)
    return (gpu.uuid, f" The GPU has {gpu.identity}.") if gpu else (None, "")
