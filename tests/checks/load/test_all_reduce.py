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
from tests.support.judging import judge, measured, only, statuses, view
from tests.support.required import CHECKOUT, capture, capture_path, captures_in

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


def run_of(*lines, ranks=2):
    devices = [f"#  Rank {n:2} Group  0 Pid 7 on n1 device {n:2} [0000:1b:00] H200" for n in range(ranks)]
    end = ["# Out of bounds values : 0 OK", "# Avg bus bandwidth    : 0 "]
    return "\n".join(["# nThread 1 nGpus 2", *devices, *lines, *end])


START = "  8589934592    2147483648     float     sum      -1"
HALF = "    39045  220.00  220.00       0"
LOG = "n1:7:9 [1] init.cc:9 NCCL WARN"


@pytest.mark.parametrize(
    ("row", "busbw"),
    [
        (f"{START}  4012.45  2140.8    0.00       0     0.17   5e+07    0.00       0", 0),
        (f"{START}     0.17  123456  123456       0  1.8e+07     inf    -nan    N/A", 123456),
        (f"{START}{HALF}{HALF}  2026-01-02 03:04:05", 220),
        (START + f"{HALF}  38000.1  39999.9  39900.0     1.25" * 2, 220),
        (f"  8589934592    2147483648   float     sum{'    39045  220.00  220.00  2e-07' * 2}", 220),
        (f"{START}\n{LOG} odd\n{HALF}{HALF}", 220),
        (f"{START}{HALF}n1:7:9 [1] NCCL INFO odd\n{HALF}", 220),
    ],
)
def test_a_row_in_each_format_and_with_other_output_in_it(row, busbw):
    result = only(judged(run_of(row)))
    assert (result.status, result.observed) == ("pass", f"{busbw} GB/s at 8 GiB")


def test_rows_alone_are_read_and_no_floor_applies():
    result = only(judged((CHECKOUT / "tests/data/cases/nccl-rows-only.txt").read_text(), "dgx-h100"))
    assert (result.status, result.observed) == ("pass", "110 GB/s at 8 GiB")


@pytest.mark.parametrize(("gpus", "subject"), [([1], "GPU 1"), ([0, 1], None), ([], None)])
def test_an_error_fails_the_gpu_that_the_log_names(gpus, subject):
    log = [f"n1:7:9 [{gpu}] init.cc:9 NCCL WARN Cuda failure 'unknown error'" for gpu in gpus]
    result = only(judged(run_of(*log, f"{START}n1: Test NCCL failure common.cu:9 'unhandled cuda error / '")))
    assert (result.status, result.subject) == ("fail", subject)


def test_the_bandwidth_is_measured():
    node = view({"nccl-tests": capture(ONE_NODE)})
    assert measured(all_reduce, node) == {None: {"nccl_tests_all_reduce_gbytes_per_second": 481.31}}


def test_a_networks_name_may_hold_spaces():
    log = parse_nccl_log("n1:1:2 [0] NCCL INFO Channel 00/0 : 1[1] -> 9[1] via NET/NCCL RDMA Plugin v10/0/GDRDMA\n")
    assert (log.networks, log.uses_gdrdma) == ({"NCCL RDMA Plugin v10"}, True)


ROW = "  8589934592    2147483648     float     sum      -1    78090  110.00  110.00  {}    78090  110.00  110.00  {}\n"


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (ROW.format(512, 0), "wrong-results"),
        (ROW.format(0, 512), "wrong-results"),
        (ROW.format("2e-07", "2e-07"), "unfinished"),
        (ROW.format(0, 0) + "dgx01: Test timeout (30s) common.cu:401\n", "breaks-off"),
    ],
)
def test_a_run_with_no_verdict_can_prove_a_fault(text, code):
    assert only(judged(text)).code == f"nccl.all_reduce/{code}"
