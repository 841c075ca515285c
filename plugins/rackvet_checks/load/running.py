"""What the checks that put a load on the GPUs share."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import wraps
from typing import Annotated, Any, TypeVar

from pydantic import Field

from rackvet.api import (
    Action,
    Blind,
    Component,
    Evidence,
    Form,
    NodeView,
    Outcomes,
    Probe,
    Result,
    ToolMissing,
    check,
    fail,
    on_node,
    skip,
)
from rackvet_checks.common.gpus import GPU_USERS, has_no_gpu
from rackvet_checks.load.figures import Figure, measured
from rackvet_checks.load.payload import BUILT_IN, HOW_TO_GET_NCCL, Engine, for_engine
from rackvet_checks.sources.nvidia_operator import running_nvidia_smi
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI, Gpu
from rackvet_checks.sources.pci import PCI_DEVICES

T = TypeVar("T")
Tool = Annotated[str, Field(min_length=1)]  # a name on the node's PATH, or a path
Floor = Annotated[float, Field(ge=0)] | None

NEEDS_WHOLE_GPUS = "a GPU is in MIG mode, and this test needs whole GPUs"

CANNOT_EXECUTE, NOT_FOUND = 126, 127  # exit statuses
VENDOR_ADVICE = (
    "Keep jobs off it, and look for an Xid in the kernel log. Send the vendor the output of `dcgmi diag -r 4` and "
    "nvidia-bug-report.sh."
)
SLOW_GPU_ADVICE = (
    "Compare its temperature, power and clock during a soak with the others'. If it runs hot, check the airflow; if "
    "its power limit is right and it is still slow after a reset, call the vendor."
)
HOST_ADVICE = "Check the GPU's PCIe width and generation under load. If a power cycle does not help, call the vendor."
PEER_ADVICE = "Check the GPU's NVLinks and their error counters. If a reset does not help, call the vendor."

# These say that the tool does not suit the node, and nothing of the hardware.
_BAD_BUILD = re.compile(
    "error while loading shared libraries|driver version is insufficient|no kernel image|unsupported toolchain"
    "|invalid device ordinal|couldn't find compare kernel|Error in \"?load module|kernel image is invalid"
    "|unsupported display driver|forward compatibility was attempted|driver is a stub library"
)
_GPUS_OWN_ERROR = re.compile("uncorrectable (ECC|NVLink) error|hardware stack error|unspecified launch failure")
KILLED = r"Segmentation fault|(?:Aborted|Bus error) +\(core dumped\)"  # in a saved output, which has no exit status


def load_probe(
    name: str,
    command: str,
    parse: Callable[[Evidence], T],
    timeout: float,
    variant: str = "",
    tools: tuple[str, ...] = (),
    engine: Engine = "tool",
    forms: tuple[Form, ...] = (),
) -> Probe[T]:
    """Runs only on an idle node. The parser also gets the output of a run that hung."""
    command = f"export CUDA_DEVICE_ORDER=PCI_BUS_ID\n{command}"  # so that CUDA numbers the GPUs as nvidia-smi does
    probe = Probe(
        name, command, parse, variant, timeout, grace=35, partial=True, busy_command=GPU_USERS, tools=tools, forms=forms
    )
    return running_nvidia_smi(for_engine(probe, engine))


def load_check(
    name: str,
    probe: Callable[..., Probe[Any] | None],
    how_to_get: str,
    fleet: Callable[..., Any] | None = None,
    fewest_gpus: int = 1,
) -> Callable[[Callable[..., Outcomes]], Any]:
    """As `check`, for one that is skipped without whole GPUs, and without its tool unless `must_run` is set."""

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
                applies = not 0 < len(known_gpus(node)) < fewest_gpus
                reason = f"{missing}; {HOW_TO_GET_NCCL if params.get('engine') == BUILT_IN else how_to_get}"
                if applies and params.get("must_run", True):
                    raise ToolMissing(reason, opt_out_advice(name)) from None
                yield skip(reason)

        return check(name, probes=[probe, NVIDIA_SMI, PCI_DEVICES], fleet=fleet)(where_it_can_run)

    return declare


def opt_out_advice(check_name: str) -> str:
    return f"To accept nodes without this test, use --skip {check_name}, or `enabled: false` in a runbook."


def require_fit_build(tool: str, evidence: Evidence) -> None:
    """Raises Blind if the tool never got as far as the GPUs."""
    ends = f"{evidence.stdout[:4000]}\n{evidence.stdout[-4000:]}\n{evidence.stderr[-2000:]}"
    complaints = (line for line in ends.splitlines() if not line.lower().startswith("warn"))
    said = next(filter(_BAD_BUILD.search, complaints), None)
    if (said and not _GPUS_OWN_ERROR.search(ends)) or evidence.exit_status == CANNOT_EXECUTE:
        raise Blind(
            f"{tool} cannot run on this node: {(said or _last_words(evidence) or '').strip()[-160:]}",
            "Build it for this node's driver and GPUs, and let the login find its libraries and use every GPU.",
            code="cannot-run",
        )


def fit_to_judge(node: NodeView, probe: Probe[Any]) -> Evidence:
    """The raw record, unless the tool is missing or does not suit the node."""
    evidence = node.evidence(probe)
    require_fit_build(probe.name, evidence)
    if evidence.exit_status == NOT_FOUND:
        node.read(probe)  # raises ToolMissing with the tool's name
    return evidence


def unfinished(summary: str) -> Blind:
    return Blind(summary, "It hung or was stopped, or a part of its output is missing.", code="unfinished")


def _last_words(evidence: Evidence) -> str | None:
    return (evidence.stderr.strip() or evidence.stdout.strip()).rpartition("\n")[2][:200] or None


def broke_off(what: str, evidence: Evidence, said: str | None = None) -> Iterator[Result]:
    """Fails a load that hung or ended with an error."""
    if evidence.truncated and not said:  # the cut itself may have ended it
        raise Blind(f"{what} printed more than its limit", code="output-cut")
    if evidence.timed_out or evidence.exit_status or said:
        yield fail(
            f"{what} {'hung' if evidence.timed_out else 'ended with an error'}",
            code="hangs" if evidence.timed_out else "breaks-off",
            action=Action.INSPECT_HARDWARE,
            observed=said or _last_words(evidence),
            advice="A job would do the same. Look for an Xid in the kernel log and check Fabric Manager. If it happens "
            "again after a reboot, send the vendor the output of nvidia-bug-report.sh.",
            command=on_node("journalctl -k -b --grep NVRM"),
        )


def known_gpus(node: NodeView) -> tuple[Gpu, ...]:
    smi = node.get(NVIDIA_SMI)
    return smi.present if smi and not smi.may_be_cut else ()


def in_mig_mode(node: NodeView) -> bool:
    return any(gpu.mig for gpu in known_gpus(node))


def require_every_gpu(node: NodeView, tested: int) -> None:
    present = len(known_gpus(node))
    if present and tested != present:
        advice = "Unset CUDA_VISIBLE_DEVICES, or allocate every GPU."
        raise Blind(f"the test used {tested} of {present} GPUs", advice, code="gpus-left-out")


def gpu_component(node: NodeView, index: int) -> Component:
    """Of the GPU that CUDA numbers so."""
    known = (gpu.component for gpu in known_gpus(node) if gpu.index == index)
    return next(known, Component("gpu", f"GPU {index}", index=index))


def _about(node: NodeView, index: int, advice: str) -> dict[str, Any]:
    """The details that tie a result or a figure to a GPU."""
    identity = "".join(f" The GPU has {gpu.identity}." for gpu in known_gpus(node) if gpu.index == index)
    return {
        "component": gpu_component(node, index),
        "subject": f"GPU {index}",
        "advice": advice + identity,
        "command": on_node(f"nvidia-smi -q -i {index}"),
    }


def measured_on_gpu(node: NodeView, index: int, figure: Figure) -> Outcomes:
    """Where a node has several models, such as a card for its display, each has its own peers."""
    models = {gpu.index: gpu.name or "" for gpu in known_gpus(node)}
    if len(set(models.values())) > 1:
        figure = replace(figure, model=figure.model or models.get(index, ""))
    return measured(replace(figure, **_about(node, index, figure.advice)))


def gpu_failed(node: NodeView, index: int, code: str, summary: str, observed: str | None = None) -> Result:
    details = _about(node, index, VENDOR_ADVICE)
    return fail(summary, code=code, action=Action.INSPECT_HARDWARE, observed=observed, **details)
