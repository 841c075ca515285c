"""Copies to, from and between the GPUs, measured by nvbandwidth."""

import re
import shlex
from collections.abc import Generator
from dataclasses import replace
from typing import Any

from rackvet.api import Blind, Evidence, Form, NodeView, Outcomes, Probe, ok
from rackvet_checks.load.figures import Figure, compare_figures, measured, over_partners
from rackvet_checks.load.payload import Engine, by_payload, either, payload_command
from rackvet_checks.load.payload_faults import read_payload
from rackvet_checks.load.payload_figures import copy_speeds, in_a_tools_place
from rackvet_checks.load.running import (
    HOST_ADVICE,
    KILLED,
    PEER_ADVICE,
    Floor,
    Tool,
    broke_off,
    fit_to_judge,
    gpu_failed,
    load_check,
    load_probe,
    measured_on_gpu,
    require_every_gpu,
)

BETWEEN_GPUS = "device_to_device_memcpy_write_ce"
METRICS = {  # by test: the figure's name in a report, and as a measurement
    "host_to_device_memcpy_ce": ("host-to-GPU bandwidth", "nvbandwidth_from_host_gbytes_per_second"),
    "device_to_host_memcpy_ce": ("GPU-to-host bandwidth", "nvbandwidth_to_host_gbytes_per_second"),
    BETWEEN_GPUS: ("GPU-to-GPU bandwidth", "nvbandwidth_to_gpu_gbytes_per_second"),
}
# Only in a saved output. Their rows are MPI's processes, on any node.
ACROSS_NODES = {f"multinode_device_to_device_memcpy_{way}_ce": way for way in ("read", "write")}
HOW_TO_GET = "build github.com/NVIDIA/nvbandwidth, and give its path"

Matrix = list[list[float]]  # 0 where nothing was measured
_ERROR = re.compile(
    r"^(?:\[\w+\]|ASSERT|NVML_ERROR:).{0,200}? in expression.{0,100}|Invalid value when checking the pattern|" + KILLED,
    re.M,
)
_FOREIGN_LINE = re.compile(r"^(?!Running \w+\.$|.*\(GB/s\)$|Waiv| *\d[\d. NA/]*$).*\n", re.M)
_MATRIX = re.compile(
    r"^Running (\w+)\.\n(?:.*\(GB/s\)\n((?: +\d+)+) *\n((?: *\d+(?: +(?:\d+\.\d\d|N/A))+ *$\n?)*))?", re.M
)
OUTPUT = Form("nvbandwidth", r"nvbandwidth Version: |Running \w+_memcpy_\w+\.$")


def _is_square(test: str) -> bool:
    return test == BETWEEN_GPUS or test in ACROSS_NODES


def parse_nvbandwidth(evidence: Evidence) -> dict[str, Matrix]:
    """By test, for those in METRICS and ACROSS_NODES. A test that was waived is left out."""
    matrices, text = {}, _FOREIGN_LINE.sub("", evidence.stdout)
    for found in _MATRIX.finditer(text):
        test, header, body = found.groups("")
        if test not in (*METRICS, *ACROSS_NODES) or text.startswith("Waiv", found.end()):
            continue
        rows = [[0 if cell == "N/A" else float(cell) for cell in line.split()[1:]] for line in body.splitlines()]
        width = len(header.split())
        if {len(row) for row in rows} != {width} or (_is_square(test) and len(rows) != width):
            raise Blind(f"the table of nvbandwidth's {test} is not whole")
        matrices[test] = rows
    if not matrices:
        raise Blind(
            "the output holds none of nvbandwidth's copy tests", "It has to be the whole output of: nvbandwidth"
        )
    return matrices


def by_gpu(test: str, matrix: Matrix) -> list[float]:
    return over_partners(matrix) if _is_square(test) else [max(column) for column in zip(*matrix, strict=True)]


def bandwidth_probe(tool: str, engine: Engine = "tool") -> Probe[dict[str, Matrix]]:
    command = either(engine, (tool,), shlex.join([tool, "-t", *METRICS]), payload_command("copies"))
    return load_probe(
        "nvbandwidth", command, parse_nvbandwidth, timeout=600, tools=(tool,), forms=(OUTPUT,), engine=engine
    )


@load_check("gpu.bandwidth", bandwidth_probe, HOW_TO_GET, fleet=compare_figures)
def bandwidth(
    node: NodeView, *, tool: Tool = "nvbandwidth", floor: Floor = None, must_run: bool = False, engine: Engine = "tool"
) -> Outcomes:
    """Each GPU copies to and from the host, and to the other GPUs, at full speed.

    Runs `tool` on an idle node. A GPU fails if it copies nothing [no-work], if it is well under its peers on this node
    and others [below-peers], or if a copy to or from the host is under `floor` (GB/s; by default the profile's)
    [below-floor]. An error [breaks-off] or a hang [hangs] fails the node.

    A tool that does not suit the node [cannot-run], or leaves out GPUs [gpus-left-out] or tests [unfinished], is
    unknown. A missing one is skipped, unless `must_run` is set.

    With `engine: auto`, rackvet's own test takes the place of a missing tool, and with `built-in` of any. It has the
    floors and the further codes of gpu.selftest.
    """
    probe = bandwidth_probe(tool, engine)
    if by_payload(node.evidence(probe)):
        yield from in_a_tools_place(read_payload(node, probe), "gpu.bandwidth", ("host_copy", "peer_copy"), copy_speeds)
        yield ok("every GPU copies without error and at the expected speed, by the built-in test")
        return
    evidence = fit_to_judge(node, probe)
    error = _ERROR.search(f"{evidence.stdout}\n{evidence.stderr}")
    if failure := next(broke_off("nvbandwidth", evidence, error[0] if error else None), None):
        yield failure
        return
    floor = node.profile["host_copy_floor"] if floor is None else floor
    if node.now is not None and len(node.read(probe)) + evidence.stdout.count("Waiv") < len(METRICS):
        advice = "Run it on the node, and update it if it lacks one."
        raise Blind("nvbandwidth did not report every test", advice, code="unfinished")
    slowest = {}
    for test, matrix in node.read(probe).items():
        values = by_gpu(test, matrix)
        metric = yield from _processes(test, values) if test in ACROSS_NODES else _gpus(node, test, values, floor)
        slowest[metric] = f"{min(filter(None, values), default=0):.1f} GB/s or more"
    yield ok("every GPU copies at the expected speed", observed=slowest)


def _figure(metric: str, value: float, advice: str) -> Figure:
    return Figure("gpu.bandwidth", metric, round(value, 2), "GB/s", advice=advice, engine="nvbandwidth")


def _gpus(node: NodeView, test: str, values: list[float], floor: float | None) -> Generator[Any, None, str]:
    metric, stored_as = METRICS[test]
    require_every_gpu(node, len(values))
    least, advice = (None, PEER_ADVICE) if test == BETWEEN_GPUS else (floor, HOST_ADVICE)
    for index, value in enumerate(values):
        if value:
            figure = replace(_figure(metric, value, advice), floor=least, stored_as=stored_as)
            yield from measured_on_gpu(node, index, figure)
        elif test != BETWEEN_GPUS or node.profile["nvlinks_per_gpu"]:  # a lone card may have no way to the others
            yield gpu_failed(node, index, "no-work", f"the GPU has no {metric}")
    return metric


def _processes(test: str, values: list[float]) -> Generator[Any, None, str]:
    metric = f"GPU-to-GPU {ACROSS_NODES[test]} bandwidth across nodes"
    for process, value in enumerate(values):
        yield from measured(replace(_figure(metric, value, PEER_ADVICE), subject=f"process {process}"))
    return metric
