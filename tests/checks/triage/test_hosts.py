import subprocess

import pytest

from rackvet.api import Evidence
from rackvet_checks.triage.host_sample import counter_sample, parse_counters
from tests.support.triage import GARBAGE, HUNG, MISSING, Case, incident, problems, suspects


def blocked(case, node, *switches):
    counts = iter(switches)
    return case.edit(node, "host-sample", "^reading .*", lambda line: f"{line[0]}\nblocked 77 {next(counts)} python3")


def test_an_overloaded_host_is_a_suspect_but_not_one_to_drain():
    report = Case(incident("cpu-hog")).report()
    assert suspects(report) == [("dgx02", "load")]
    assert not any("drain" in command for command in report["suspects"][0]["commands"])


def test_the_same_load_everywhere_blames_nobody():
    assert Case(*(incident("cpu-hog", node) for node in range(1, 5))).report()["suspects"] == []


def test_memory_pressure():
    waited = iter((0, 2_000_000, 4_000_000))
    report = Case().edit("dgx03", "host-sample", r"total=\d+", lambda _: f"total={next(waited)}").report()
    assert suspects(report) == [("dgx03", "memory pressure")]
    assert report["suspects"][0]["observed"] == "40% of the time"


def test_a_stuck_process_fails_only_where_the_job_stands_still():
    assert suspects(blocked(Case(incident("job-hang")), "dgx03", 5, 5, 5).report()) == [("dgx03", "state D")]
    assert problems(blocked(Case(), "dgx03", 5, 5, 5).report(), "triage.hosts") == [("dgx03", "warn")]


def test_a_process_that_runs_between_its_reads_is_not_stuck():
    assert problems(blocked(Case(), "dgx03", 5, 90, 400).report(), "triage.hosts") == []


def test_a_node_that_freezes_during_the_sample_is_a_suspect():
    report = Case(incident("job-hang")).put("dgx04", "host-sample", HUNG).put("dgx04", "gpu-sample", HUNG).report()
    assert [(s["node"], s["reason"]) for s in report["suspects"]] == [
        ("dgx04", "the node stopped answering during the sample")
    ]


def test_a_node_that_started_too_late_to_finish_is_not_frozen():
    cut = Evidence("", exit_status=None, not_run="the run reached its deadline")
    report = Case().put("dgx04", "host-sample", cut).late("dgx04", 14).report()
    assert (report["suspects"], report["verdict"]) == ([], "unknown")


@pytest.mark.parametrize("evidence", [GARBAGE, MISSING])
def test_no_sample_is_no_pass(evidence):
    assert problems(Case().put("dgx02", "host-sample", evidence).report(), "triage.hosts") == [("dgx02", "unknown")]


def test_the_probe_reads_this_machine():
    done = subprocess.run(["/bin/sh", "-c", counter_sample(0.4).command], capture_output=True, text=True)
    counters = parse_counters(Evidence("", done.stdout))
    assert counters.seconds >= 0.39
    assert 0 <= counters.io_wait <= 100
