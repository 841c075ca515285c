import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackvet.api import Blind, Evidence
from rackvet_checks.load.gpu_bandwidth import BETWEEN_GPUS, bandwidth, by_gpu, parse_nvbandwidth
from tests.support.judging import judge, only, statuses, view
from tests.support.required import capture, captures_in
from tests.support.smi import report

OLD, ALL_TESTS = "nvbandwidth/d2d-8gpu-matrix-old.txt", "nvbandwidth/gh200-v0.6-all-tests.log"
BETWEEN_NODES = "nvbandwidth/gb200-2node-multinode-read.txt"


def parse(text):
    return parse_nvbandwidth(Evidence("", text))


def test_captures():
    assert captures_in("nvbandwidth") == {OLD, ALL_TESTS, BETWEEN_NODES}
    assert statuses(judge(bandwidth, view({"nvbandwidth": capture(BETWEEN_NODES)}))) == {"pass"}
    slow = re.sub(r"(?m)^5 .*", lambda row: row[0].replace(" 79", " 39"), capture(BETWEEN_NODES))
    assert only(judge(bandwidth, view({"nvbandwidth": slow}))).subject == "process 5"
    cells = [cell for row in parse(capture(OLD))[BETWEEN_GPUS] for cell in row if cell]
    assert (len(cells), min(cells), max(cells)) == (56, 274.89, 276.76)
    assert parse(capture(ALL_TESTS)) == {
        "host_to_device_memcpy_ce": [[369.36, 269.33, 412.11], [323.36, 299.33, 312.11]],
        "device_to_host_memcpy_ce": [[295.15, 312.11]],
    }
    assert statuses(judge(bandwidth, view({"nvbandwidth": capture(OLD)}))) == {"pass"}


def test_a_slow_gpu_does_not_lower_its_partners():
    matrix = [[0 if a == b else 200 if 2 in (a, b) else 390 for a in range(4)] for b in range(4)]
    assert by_gpu(BETWEEN_GPUS, matrix) == [390, 390, 200, 390]


def test_a_waived_test_is_left_out():
    assert parse(f"Running host_to_device_memcpy_ce.\nWaived:\n{capture(OLD)}").keys() == {BETWEEN_GPUS}


@given(st.sampled_from([OLD, ALL_TESTS]), st.integers(0, 830))
def test_cut_output_gives_no_wrong_figure(name, length):
    whole, cut = parse(capture(name)), {}
    with suppress(Blind):
        cut = parse(capture(name)[:length])
    assert all(matrix == whole[test][: len(matrix)] for test, matrix in cut.items())
    assert BETWEEN_GPUS not in cut or cut == whole


@pytest.mark.parametrize(
    ("evidence", "status"),
    [
        (Evidence("", exit_status=None, timed_out=True), "fail"),
        (Evidence("", "", "CUDA_ERROR_LAUNCH_FAILED", 1), "fail"),
        (Evidence("", "garbage"), "unknown"),
        (Evidence("", "", "sh: 9: nvbandwidth: not found", 127), "skip"),
    ],
)
def test_runs_with_no_figure(evidence, status):
    assert only(judge(bandwidth, view({"nvbandwidth": evidence}))).status == status


def test_an_error_in_saved_output_fails():
    error = "[CUDA_ERROR_UNKNOWN] unknown error in expression cuCtxSetCurrent(ctx) in f() : a.cpp:1\n"
    assert only(judge(bandwidth, view({"nvbandwidth": capture(OLD) + error}))).short_code == "breaks-off"


@pytest.mark.parametrize(
    ("test", "rows", "profile", "failed"),
    [
        ("host_to_device_memcpy_ce", [" 0 55.00 55.00 0.00"], "generic", ["GPU 2"]),
        (BETWEEN_GPUS, [" 0 N/A 90.00 N/A", " 1 90.00 N/A N/A", " 2 N/A N/A N/A"], "generic", []),
        (BETWEEN_GPUS, [" 0 N/A 90.00 N/A", " 1 90.00 N/A N/A", " 2 N/A N/A N/A"], "dgx-h100", ["GPU 2"]),
    ],
)
def test_a_gpu_that_copied_nothing_fails_unless_it_has_no_way_to_its_peers(test, rows, profile, failed):
    text = "\n".join([f"Running {test}.", "memcpy CE bandwidth (GB/s)", "   0 1 2", *rows, ""])
    results = judge(bandwidth, view({"nvbandwidth": text}, profile=profile))
    assert [(r.subject, r.short_code) for r in results if r.status != "pass"] == [(gpu, "no-work") for gpu in failed]


@pytest.mark.parametrize(
    "end", [" Invalid value when checking the pattern at <0x7f00>", "Segmentation fault (core dumped)"]
)
def test_a_saved_run_that_died_after_a_good_test_fails(end):
    text = f"{capture(OLD)}\nRunning device_to_device_memcpy_read_ce.\n{end}\n"
    assert only(judge(bandwidth, view({"nvbandwidth": text}))).code == "gpu.bandwidth/breaks-off"


@pytest.mark.parametrize(("changes", "status"), [({"product_name": "NVIDIA DGX Display"}, "pass"), ({}, "fail")])
def test_only_gpus_of_one_model_are_peers(changes, status):
    table = "Running host_to_device_memcpy_ce.\nbandwidth (GB/s)\n   0   1   2   3\n 0  55.10  55.10  55.10  6.20\n"
    node = view({"nvbandwidth": table, "nvidia-smi": report(changes, on=[3], gpus=4)})
    assert ("fail" in statuses(judge(bandwidth, node))) == (status == "fail")
