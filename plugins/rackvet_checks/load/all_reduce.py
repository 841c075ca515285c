"""NCCL's all-reduce across the GPUs of one node."""

import shlex
from dataclasses import replace
from typing import Annotated

from pydantic import Field

from rackvet.api import Action, Blind, NodeView, Outcomes, Probe, fail, ok, on_node, warn
from rackvet_checks.load.figures import Figure, compare_figures, measured
from rackvet_checks.load.nccl_output import NcclRun, parse_nccl_tests
from rackvet_checks.load.running import Tool, broke_off, fit_to_judge, load_check, load_probe, require_every_gpu

GIB = 2**30
FLOOR_SIZE = 8 * GIB  # bandwidth grows with the size, so a floor holds from one size on
HOW_TO_GET = "build github.com/NVIDIA/nccl-tests, and give the path of all_reduce_perf"
SLOW_ADVICE = (
    "The slowest GPU or link sets the pace: see whether gpu.bandwidth, gpu.burn or nvlink.errors names one. If all "
    "nodes are as slow, check that NVLink SHARP is on (NCCL_NVLS_ENABLE) and what /etc/nccl.conf sets."
)


def all_reduce_probe(tool: str) -> Probe[list[NcclRun]]:
    command = f"{shlex.quote(tool)} -b 256M -e 8G -f 2 -c 1 -g \"$(nvidia-smi -L | grep -c '^GPU')\""
    return load_probe("nccl-tests", command, parse_nccl_tests, timeout=600)


@load_check("nccl.all_reduce", all_reduce_probe, HOW_TO_GET, fleet=compare_figures)
def all_reduce(
    node: NodeView, *, tool: Tool = "all_reduce_perf", floor: Annotated[float, Field(ge=0)] | None = None
) -> Outcomes:
    """An all-reduce over the node's GPUs gives right values at full speed.

    Runs `tool`, from nccl-tests, on an idle node. An error, a hang or a wrong value fails. So does a bus bandwidth at
    the largest size, 8 GiB, that is under `floor` (GB/s; by default the profile's) or well under that of the other
    nodes. A bandwidth that collapses as the size grows warns.
    """
    probe = all_reduce_probe(tool)
    evidence = fit_to_judge(node, probe)
    runs = node.get(probe) or []
    if not any(run.failures or run.wrong for run in runs):
        yield from broke_off("all_reduce", evidence)
    for run in runs:
        if run.failures:
            yield from broke_off(run.name, evidence, ": ".join(run.failures[0]))
        elif run.finished:
            yield from _judge_run(node, run, node.profile["all_reduce_floor"] if floor is None else floor)
    if evidence.exit_status == 0 and not all(run.finished or run.failures for run in node.read(probe)):
        raise Blind("a run of nccl-tests has no end", "It hung or was stopped, or a part of the output is missing.")


def _judge_run(node: NodeView, run: NcclRun, floor: float | None) -> Outcomes:
    largest, ranks = run.largest, len(run.hosts)
    if run.wrong:
        yield fail(
            f"{run.name} gave wrong values",
            action=Action.INSPECT_HARDWARE,
            observed=run.wrong,
            expected=0,
            advice="Data is corrupted in a GPU or between two. Keep jobs off the node, find the GPU with `dcgmi diag "
            "-r 4`, and call the vendor.",
            command=on_node("nvidia-smi -q -d ECC,ROW_REMAPPER"),
        )
        return
    require_every_gpu(node, ranks)
    best = max(row.busbw for row in run.rows)
    if largest.busbw < best / 2:
        yield warn(
            f"{run.name} slows down as the size grows",
            action=Action.CHECK_FABRIC,
            observed=f"{largest.busbw:g} GB/s at the largest size",
            expected=f"{best:g} GB/s, as at a smaller one",
            advice="This is how a link looks that loses packets under load. Read the error counters of the links.",
        )
    size = f"{largest.size / GIB:.3g} GiB"
    whole_node = len(set(run.hosts)) == 1 and node.profile["gpus"] in (None, ranks)
    floor = floor if run.name == "all_reduce" and whole_node and largest.size >= FLOOR_SIZE else None
    if ranks > 1:  # one GPU has no bus bandwidth
        metric = f"{run.name} bus bandwidth ({ranks} GPUs, {size})"
        figure = Figure("nccl.all_reduce", metric, largest.busbw, "GB/s", None, floor, SLOW_ADVICE)
        yield from measured(replace(figure, command=on_node("nvidia-smi nvlink -s")))
    values = "no wrong values" if largest.checked else "values not checked"
    yield ok(f"{run.name} on {ranks} GPUs finished, {values}", observed=f"{largest.busbw:g} GB/s at {size}")
