"""What the checks of single GPUs share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any, TypedDict

from rackvet.api import (
    Action,
    Blind,
    Component,
    Measure,
    NodeView,
    NotShown,
    Outcomes,
    Probe,
    Result,
    Status,
    check,
    on_node,
    skip,
    unknown,
)
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI, Gpu
from rackvet_checks.sources.pci import PCI_DEVICES

# A probe's `busy_command`. nvidia-smi prints its warnings among the processes, whose lines begin with a number.
GPU_USERS = """\
apps=$(
  nvidia-smi --query-compute-apps=pid,process_name --format=csv,noheader
) && printf '%s\\n' "$apps" | sed '/^WARNING/d; /^Warning/d'
"""
_NOT_THE_GPUS_FAULT = (None, Action.FIX_CONFIG, Action.CHECK_APPLICATION, Action.RESTART_SERVICE)


def gpus_on_bus(node: NodeView) -> list[str] | None:
    """Their addresses, or None if the bus could not be read."""
    devices = node.get(PCI_DEVICES)
    return None if devices is None else [device.address for device in devices if device.is_gpu]


def has_no_gpu(node: NodeView) -> bool:
    """True of a login or storage node, and never of a model that should have GPUs."""
    if node.profile["gpus"] is not None:
        return not node.profile["gpus"]
    return gpus_on_bus(node) == [] and node.get(NVIDIA_SMI) is None and not node.hung(NVIDIA_SMI)


def name_gpus(results: Sequence[Result], identities: Mapping[str, str], in_node: int) -> Iterator[Result]:
    """Ends the advice on faulty GPUs with their identities, which are given by subject.

    GPUs with the same trouble get the same words, and so stay one finding. Trouble that all `in_node` GPUs have lies in
    something that they share, so none is named, and equal nodes make one finding too.
    """
    for result in results:
        alike = [r.subject for r in results if r.summary == result.summary]
        names = [identity for subject, identity in identities.items() if subject in alike]
        if result.action in _NOT_THE_GPUS_FAULT or result.subject not in identities:
            yield result
        elif len(names) == in_node > 1 and result.action is not Action.REPLACE_HARDWARE:
            yield replace(result, advice=f"{result.advice} It affects every GPU; `nvidia-smi -q` has their serials.")
        else:
            yield replace(result, advice=f"{result.advice} It affects {' and '.join(names)}.")


def naming_gpus(judge: Callable[..., Outcomes]) -> Callable[..., Outcomes]:
    """Applies `name_gpus` to a check whose subjects are nvidia-smi's labels, and gives each result its component."""

    @wraps(judge)
    def named(node: NodeView, **params: Any) -> Outcomes:
        results = []
        try:
            for outcome in judge(node, **params):
                if isinstance(outcome, Result):
                    results.append(outcome)
                else:
                    yield outcome
        finally:  # what a check found before it went blind still counts
            yield from _tied_to_gpus(node, results) if any(result.subject for result in results) else results

    return named


def _tied_to_gpus(node: NodeView, results: Sequence[Result]) -> Iterator[Result]:
    smi = node.get(NVIDIA_SMI)
    gpus = {gpu.label: gpu for gpu in (smi.gpus if smi else ())}
    parts = {label: gpu.component for label, gpu in gpus.items() if gpu.uuid}
    tied = [replace(r, component=parts[r.subject]) if r.subject in parts else r for r in results]
    return name_gpus(tied, {label: f"{label} ({gpu.identity})" for label, gpu in gpus.items()}, len(gpus))


def gpu_check(
    name: str,
    *more_probes: Probe[Any] | Callable[..., Probe[Any] | None],
    fleet: Callable[..., Any] | None = None,
    measure: Callable[[Gpu], Mapping[str, str | float | None]] | None = None,
    physical: bool = False,
) -> Callable[[Callable[..., Outcomes]], Any]:
    """As `check`, for one that reads nvidia-smi and is skipped on a node without GPUs.

    `measure` gives the values to record of each GPU. A `physical` check reads what a vGPU lacks, and skips such a
    guest.
    """

    def declare(judge: Callable[..., Outcomes]) -> Any:
        @wraps(judge)
        def where_it_applies(node: NodeView, **params: Any) -> Outcomes:
            gpus = smi.present if (smi := node.get(NVIDIA_SMI)) else ()
            if measure:
                yield from (Measure(gpu.component, measure(gpu)) for gpu in gpus)
            if has_no_gpu(node):
                yield skip("the node has no NVIDIA GPU")
            elif physical and gpus and all(gpu.is_virtual for gpu in gpus):
                yield skip("the GPUs are virtual, so only their host can tell")
            elif any(gpu.is_brief for gpu in gpus):
                yield from _as_far_as_shown(judge(node, **params))
            else:
                yield from judge(node, **params)

        return check(name, probes=[NVIDIA_SMI, PCI_DEVICES, *more_probes], fleet=fleet)(naming_gpus(where_it_applies))

    return declare


def _as_far_as_shown(outcomes: Outcomes) -> Outcomes:
    """Of a table or an excerpt: a value that is not there says nothing of the GPU or of its driver."""
    is_lacking = False
    for outcome in outcomes:
        if isinstance(outcome, Result) and outcome.status in (Status.SKIP, Status.UNKNOWN):
            is_lacking = True
        else:
            yield outcome
    if is_lacking:
        raise NotShown("this output of nvidia-smi shows too little")


def read_gpus(node: NodeView) -> tuple[Gpu, ...]:
    """At least one. Lost GPUs are left to gpu.count."""
    gpus = node.read(NVIDIA_SMI).present
    if not gpus:
        raise Blind("every GPU is lost", "See gpu.count.")
    return gpus


class About(TypedDict):
    component: Component
    subject: str
    command: str


def about(gpu: Gpu) -> About:
    """The details that tie a result to a GPU."""
    command = f"nvidia-smi -q -i {gpu.address}".removesuffix(" -i ")
    return {"component": gpu.component, "subject": gpu.label, "command": on_node(command)}


def unreadable(gpu: Gpu, what: str) -> Result:
    advice = "An error in place of the value points to a sick GPU. If the value is there, this driver's format is new."
    return unknown(f"nvidia-smi does not give the GPU's {what}", code="unreadable", advice=advice, **about(gpu))


RESET_ADVICE = (
    "Drain the node and stop every process that uses the GPU, including monitoring agents. Then reset it with "
    "`nvidia-smi -r -i BUS_ID`."
)
