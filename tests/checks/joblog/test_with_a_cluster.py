"""The job's output and the history beside the nodes' own evidence."""

from dataclasses import replace

import pytest

from benchmarks.triage_accuracy import NOW
from rackvet.api import EarlierLook, Evidence, GivenFile, Past
from rackvet.model.given import FailedJob
from rackvet.repair.candidates import own_problems
from rackvet.scheduler.slurm_files import output_globs
from rackvet.store.codec import to_json
from rackvet_checks.joblog.digest import job_log
from tests.support.joblogs import ECC, KEY_ERROR, cancelled, start, steps, timeouts
from tests.support.triage import HUNG, Case, incident, job_of, problems, suspects

FAILED = job_of(state="FAILED", ended=200)
ILLEGAL = "[rank19]: RuntimeError: CUDA error: an illegal memory access was encountered"


def with_output(lines, *incidents, has_ended=True):
    digest = job_log().digest([GivenFile("job.out", iter(["\n".join(lines).encode()]))])
    return Case(*incidents, has_ended=has_ended).put("dgx01", "job-log", digest)


def outcome(case, job=FAILED):
    report = case.report(job)
    named = [node for node, _ in suspects(report)]
    return report["ending"]["cause"], named, case.recording(job).run.exit_code()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([f"[rank19]: {ECC}"], ("node", ["dgx03"], 1)),
        ([f"[dgx04] {ECC}"], ("node", ["dgx04"], 1)),
        ([ECC], ("node", [], 1)),
        ([f"stranger7: {ECC}"], ("node", [], 1)),
        ([KEY_ERROR], ("application", [], 0)),
        (steps(), ("undecided", [], 3)),
        ([], ("none", [], 0)),
    ],
)
def test_the_output_decides_where_the_nodes_show_nothing(lines, expected):
    assert outcome(with_output(lines)) == expected


def test_the_output_alone_gives_nothing_to_act_on():
    run = with_output([f"dgx02: {ECC}"]).recording(FAILED).run
    assert (run.statuses["dgx02"].value, own_problems(run, "dgx02")) == ("fail", [])


@pytest.mark.slow
def test_a_fault_on_a_node_clears_the_user():
    assert outcome(with_output([KEY_ERROR], incident("xid-79"))) == ("node", ["dgx02"], 1)


def test_a_blind_node_does_not_hide_the_jobs_own_error():
    assert outcome(with_output([KEY_ERROR]).put("dgx02", "kernel-log", HUNG)) == ("application", [], 0)


def test_a_job_at_work_has_outlived_its_errors():
    assert outcome(with_output([f"dgx02: {ECC}"], has_ended=False), job_of()) == ("none", [], 0)


@pytest.mark.slow
def test_a_requeued_job_is_judged_by_the_attempt_that_failed():
    job = replace(job_of(state="REQUEUED", ended=200), restarts=1, is_earlier_attempt=True)
    first = [*start(), *steps(), f"[rank19]: {ECC}", cancelled(" DUE TO JOB REQUEUE")]
    second = [*start(), *steps(), *timeouts([*range(8), *range(9, 32)])]
    assert outcome(with_output([*first, *second]), job) == ("node", ["dgx03"], 1)
    assert outcome(with_output(second), job) == ("none", [], 0)  # Slurm wrote the file anew


@pytest.mark.parametrize(("gpus", "expected"), [((3, 3), "node"), ((3,), "application"), ((3, 3, 5), "application")])
def test_an_error_that_follows_one_gpu_is_that_gpus(gpus, expected):
    jobs = [FailedJob(f"47{n}", ["dgx03"], [], "illegal-access", "dgx03", gpu) for n, gpu in enumerate(gpus)]
    case = with_output([*start(), ILLEGAL]).put("dgx01", "earlier-runs", to_json(Past(jobs=jobs)).decode())
    assert outcome(case)[0] == expected


def test_a_stored_run_keeps_a_fault_that_a_reboot_wiped():
    case = Case(has_ended=True).booted("dgx02", 60)
    assert problems(case.report(FAILED), "triage.timeline") == [("dgx02", "unknown")]
    for message, expected in (("NVRM: Xid (PCI:0000:1b:00): 79, GPU has fallen", ["dgx02"]), ("Linux version 6.8", [])):
        look = EarlierLook("20260817-173000-abcd", NOW - 9000, NOW - 150, "old", f"[8700.000000] {message}\n")
        report = case.put("dgx02", "earlier-kernel-log", to_json([look]).decode()).report(FAILED)
        assert problems(report, "triage.timeline") == [(node, "fail") for node in expected]


def test_a_sample_that_outlasts_the_run_is_known_whatever_the_reason_says():
    cut = Evidence("", exit_status=None, not_run="time is up", outlasted_run=True)
    other = replace(cut, not_run="no deadline was set", outlasted_run=False)
    found = [suspects(Case().put("dgx02", "host-sample", evidence).report()) for evidence in (cut, other)]
    assert found == [[("dgx02", None)], []]


def test_slurms_file_patterns_are_filled_in():
    record = (
        "JobId=12 ArrayJobId=9 ArrayTaskId=3 JobName=a [b]\n   UserId=ops(1000) GroupId=ops(1000)\n"
        "   BatchHost=dgx01\n   StdErr=/dev/null\n   StdOut=/logs/%x-%u-%A_%3a-%N-%s.out\n"
    )
    assert output_globs(record) == ("/logs/a [[]b]-ops-9_003-dgx01-*.out",)
