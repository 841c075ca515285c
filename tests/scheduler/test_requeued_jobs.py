"""A job that Slurm requeued: against a real slurmdbd, and on rows in the form that it prints."""

import pytest

from rackvet.model.errors import ConfigError
from rackvet.scheduler import SchedulerError
from rackvet.scheduler.reading import requeue_notices
from rackvet.scheduler.slurm import Slurm
from rackvet.scheduler.slurm_files import accounted_outputs
from tests.support.commands import rackvet
from tests.support.required import capture, wait_until
from tests.support.slurm import running_slurm

YEAR = 365 * 86400


@pytest.mark.slow
def test_triage_finds_the_attempt_that_failed_and_an_audit_the_one_that_runs(tmp_path, monkeypatch):
    (tmp_path / "config.yml").write_text("scheduler: slurm")
    monkeypatch.setenv("RACKVET_CONFIG", str(tmp_path / "config.yml"))
    with running_slurm(2, accounting=True) as lab, lab.in_use():
        job = lab.start_job("dgx01")
        lab.run("scontrol", "update", "NodeName=dgx01", "State=DOWN", "Reason=lost")
        wait_until(lambda: "NODE_FAIL" in lab.run("sacct", "-D", "-X", "-j", job).stdout, "the attempt is recorded")
        lab.wait_for_job(job, "PENDING")
        waiting = Slurm().job(job)
        lab.run("scontrol", "update", f"JobId={job}", "ReqNodeList=dgx02", "StartTime=now")
        lab.wait_for_job(job, "RUNNING")
        triage, audit = (rackvet(*words, "--job", job, "--dry-run") for words in (["triage"], ["run", "audit"]))
    assert (waiting.nodes, waiting.state, waiting.restarts) == (("dgx01",), "NODE_FAIL", 1)
    assert "the attempt that ended as NODE_FAIL, on dgx01" in triage.err
    assert "only its latest attempt, on dgx02" in audit.err


def answering(monkeypatch, scontrol, sacct):
    def ask(self, program, *_):
        if isinstance(answer := {"scontrol": scontrol, "sacct": sacct}[program], Exception):
            raise answer
        return answer

    monkeypatch.setattr(Slurm, "_ask", ask)


def rows(*attempts):
    return "".join(f"7|7|{state}|{start}|{start + 50}|{node}|{start}\n" for state, start, node in attempts)


@pytest.mark.parametrize(
    ("attempts", "node", "restarts"),
    [
        ([("NODE_FAIL", 100, "a"), ("COMPLETED", 151, "b")], "a", 1),
        ([("REQUEUED", 100, "a"), ("FAILED", 151, "b")], "b", 1),
        ([("NODE_FAIL", 100, "a"), ("PREEMPTED", 151, "b"), ("COMPLETED", 202, "c")], "a", 2),
        ([("PREEMPTED", 100, "a"), ("COMPLETED", 151, "b")], "b", 1),
        ([("NODE_FAIL", 100, "a"), ("COMPLETED", YEAR, "b")], "b", 0),  # an older job had the same id
        ([("FAILED", 100, "a"), ("COMPLETED", 151, "b")], "b", 0),
    ],
)
def test_a_job_that_the_controller_has_forgotten(monkeypatch, attempts, node, restarts):
    answering(monkeypatch, SchedulerError("Invalid job id specified"), rows(*attempts))
    failed = Slurm().job("7", failed=True)
    assert (failed.nodes, failed.restarts, bool(list(requeue_notices(failed)))) == ((node,), restarts, bool(restarts))
    assert Slurm().job("7").nodes == (attempts[-1][2],)


def test_with_no_accounting_the_error_says_that_it_was_requeued(monkeypatch):
    disabled = SchedulerError("Slurm accounting storage is disabled")
    answering(monkeypatch, capture("lab/slurm/show-job-prolog-failed.txt"), disabled)
    with pytest.raises(ConfigError, match="PENDING after a requeue"):
        Slurm().job("2")


@pytest.mark.slow
def test_accounting_leads_to_the_output_of_a_job_that_the_controller_has_forgotten(monkeypatch):
    ask = Slurm._ask

    def forgetful(self, program, *arguments):
        if program == "scontrol":
            raise SchedulerError("Invalid job id specified")
        return ask(self, program, *arguments)

    with running_slurm(1, accounting=True) as lab, lab.in_use():
        job = lab.submit(f"--chdir={lab.folder}", "--output=slurm-%j.out", script="exit 1")
        record = ("sacct", "-X", "-P", "-j", job, "-o", "State,WorkDir")  # a short job's end is recorded first
        wait_until(lambda: "FAILED|/" in lab.run(*record).stdout, "the job is recorded", 60)
        known = Slurm().job(job)
        monkeypatch.setattr(Slurm, "_ask", forgetful)
        forgotten = Slurm().job(job)
    assert (forgotten.outputs, forgotten.owner) == (known.outputs, known.owner)
    assert forgotten.outputs == (f"{lab.folder}/slurm-{job}.out",)


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("7\t1000\t7\tops\ttrain\t/w", ["/w/slurm-7.out"]),
        ("7\t1000\t5_2\tops\ttrain\t/w%j\t\t", ["/w%j/slurm-5_2.out"]),
        ("7\t1000\t7\tops\ta|b\t/w\tlogs/%x-%j.out\t/e/%u.%N.err", ["/w/logs/a|b-7.out", "/e/ops.*.err"]),
        ("7\t1000\t7\tops\ta\t/w\n7\t0\t7\troot\ta\t/root\t/root/secret\t", ["/w/slurm-7.out"]),
    ],
)
def test_the_paths_that_accounting_keeps(row, expected):
    assert accounted_outputs(f"{row}\n") == {"7": (1000, tuple(expected))}


def test_a_name_that_looks_like_a_row_cannot_change_the_owner():
    name = "x\n7\t0\t7\troot\tx\t/root\tprivate\t\n"
    ((owner, _),) = accounted_outputs(f"7\t1000\t7\tuser1\t{name}\t/home/user1\t\t\n").values()
    assert owner == 1000
