import json

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from rackvet.api import Evidence
from rackvet.cli.inspect import command
from rackvet.model.result import worst
from rackvet_checks.load.all_reduce import all_reduce
from rackvet_checks.load.nccl_output import parse_nccl_log, parse_nccl_tests
from tests.support.judging import judge, only, statuses, view
from tests.support.required import capture, capture_path, captures_in

ONE_NODE = "nccl-tests/h100-1node-8gpu-five-collectives.log"
RUNS = {  # ranks, each run's average (None if it failed), the first run's bandwidth at the largest size, the status
    "allreduce-a100-8gpu-old-layout": (8, [68.4048], 235.26, "pass"),
    "allreduce-k80-2rank-slow": (2, [0.565546], 0.61, "pass"),
    "alltoall-a100-8gpu-old-layout": (8, [58.6481], 224.31, "pass"),
    "h100-10node-80gpu-five-collectives": (80, [265.631, 218.677, 216.683, 47.1472, 15.1671], 320.54, "pass"),
    "h100-1node-8gpu-five-collectives": (8, [437.597, 328.623, 330.707, 313.302, 279.767], 481.31, "pass"),
    "h100-pair-16rank-init-failure": (16, [None, None], None, "fail"),
    "h100-pair-baseline": (2, [13.4689, 13.5405], None, "pass"),
    "h100-pair-degraded-sci-notation": (2, [5.76435, 5.05954], None, "warn"),
    "h100-pair-failure-then-ok": (8, [None, 5.9895], None, "fail"),
}


def judged(output, profile="generic", **params):
    return judge(all_reduce, view({"nccl-tests": output}, profile=profile), **params)


def first_run():
    return capture(ONE_NODE).partition("# Collective test concluded")[0]


def test_every_capture_is_listed():
    assert {f"nccl-tests/{name}.log" for name in RUNS} == captures_in("nccl-tests")


@pytest.mark.parametrize("name", RUNS)
def test_captures(name):
    ranks, averages, largest, status = RUNS[name]
    text = capture(f"nccl-tests/{name}.log")
    runs = parse_nccl_tests(Evidence("", text))
    assert [(len(run.hosts), run.average, run.finished) for run in runs] == [(ranks, a, bool(a)) for a in averages]
    assert [bool(run.failures) for run in runs] == [not average for average in averages]
    assert largest is None or runs[0].largest.busbw == largest
    assert (runs[0].name == "all_reduce") == (name.startswith("allreduce") or "five" in name)
    assert worst(result.status for result in judged(text)) == status


def test_the_floor_is_for_the_largest_all_reduce_of_a_whole_node():
    assert statuses(judged(capture(ONE_NODE), "dgx-h100")) == {"pass"}
    assert statuses(judged(capture("nccl-tests/h100-10node-80gpu-five-collectives.log"), "dgx-h100")) == {"pass"}
    assert only(judged(capture(ONE_NODE), "dgx-b200")).observed == "481.31 GB/s"
    assert only(judged(capture(ONE_NODE), floor=500)).expected == "at least 500 GB/s"


def test_wrong_values_fail_once():
    result = only(judged(Evidence("", first_run().replace(": 0 OK", ": 2 FAILED"), exit_status=1)))
    assert (result.status, result.summary) == ("fail", "all_reduce gave wrong values")


@given(st.floats(0, 1))
def test_a_run_cut_before_its_verdict_never_passes(share):
    text = first_run()
    assert statuses(judged(text[: int(share * text.index("437.597"))])) == {"unknown"}


@pytest.mark.parametrize(
    ("evidence", "status"),
    [
        (Evidence("", "# nThread 1\n", exit_status=None, timed_out=True), "fail"),
        (Evidence("", "", "Segmentation fault", 139), "fail"),
        (Evidence("", "garbage"), "unknown"),
        (Evidence("", "", "sh: 9: all_reduce_perf: not found", 127), "skip"),
        (Evidence("", "", "all_reduce_perf: error while loading shared libraries: libnccl.so.2", 127), "unknown"),
        (Evidence("", "n: Test CUDA failure a.cu:1 'CUDA driver version is insufficient'", exit_status=2), "unknown"),
        (Evidence("", exit_status=None, not_run="not run: the node is in use"), "unknown"),
    ],
)
def test_runs_with_no_figure(evidence, status):
    assert only(judged(evidence)).status == status


@given(st.integers(0, 200))
def test_a_cut_log_never_denies_gpudirect(length):
    line = "n1:1:2 [0] NCCL INFO Channel 00/0 : 1[1] -> 9[1] [send] via NET/IB/0(12)/GDRDMA\n"
    assert parse_nccl_log((line * 3)[:length]).uses_gdrdma is (True if length >= len(line) else None)


def test_inspect_needs_no_runbook():
    result = CliRunner().invoke(command, [f"nccl-tests={capture_path(ONE_NODE)}", "--format", "json"])
    assert {(r["check"], r["status"]) for r in json.loads(result.stdout)["results"]} == {("nccl.all_reduce", "pass")}
