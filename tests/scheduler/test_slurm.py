"""Against real slurmctld, slurmd and munged. A job step on a node finds that simulated node's tools."""

import getpass
import json
import time

import pytest

from rackvet.scheduler import SchedulerError
from rackvet.scheduler.slurm import Slurm
from rackvet_sim.cluster import Cluster
from tests.support.commands import rackvet
from tests.support.required import wait_until
from tests.support.slurm import running_slurm

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """dgx02 has lost a GPU."""
    cluster = Cluster.create(tmp_path_factory.mktemp("cluster"), 4)
    cluster.plant("dgx02", "xid-79")
    hosts = {name: {"rackvet_sysroot": str(cluster.render(name).sysroot)} for name in cluster.names}
    (cluster.folder / "hosts.json").write_text(json.dumps({"dgx": {"hosts": hosts}}))
    return cluster


@pytest.fixture(scope="module")
def lab(cluster):
    task_prolog = cluster.folder / "task-prolog"
    path = cluster.node("dgx01").environment["PATH"].replace("dgx01", "$SLURMD_NODENAME")
    task_prolog.write_text(f'#!/bin/sh\necho "export PATH={path}"\n')
    task_prolog.chmod(0o755)
    with running_slurm(4, settings=[f"TaskProlog={task_prolog}"]) as lab, lab.in_use():
        yield lab


@pytest.fixture(scope="module")
def job(lab):
    """Holds a CPU and two GPUs on dgx01 and dgx02 for all the tests."""
    return lab.start_job("dgx[01-02]", "--gres=gpu:2")


@pytest.fixture
def site(lab, tmp_path, monkeypatch):
    """Writes the site settings. Any SSH login ends on this machine, unsuccessfully."""

    def write(**settings):
        (tmp_path / "ssh_config").write_text("ProxyCommand false\n")
        (tmp_path / "config.yml").write_text(json.dumps({"ssh_config": "ssh_config", **settings}))

    write()
    monkeypatch.setenv("RACKVET_CONFIG", str(tmp_path / "config.yml"))
    monkeypatch.setenv("RACKVET_STATE_DIR", str(tmp_path / "state"))
    return write


@pytest.fixture
def look(site, tmp_path):
    """Runs a runbook that needs no login: its one check is for another node."""
    runbook = tmp_path / "look.yml"
    runbook.write_text("checks: [{id: elsewhere, run: 'true', nodes: none}]")
    return lambda *arguments: rackvet("run", runbook, "--format", "json", *arguments)


def by_srun(*arguments):
    return rackvet("run", "audit", "--only", "slurm.node", "--transport", "srun", *arguments)


def test_a_running_job_has_its_nodes_gpus_and_start(job, monkeypatch):
    monkeypatch.setenv("SQUEUE_USERS", "nobody")
    found = Slurm().job(job)
    assert (found.state, found.nodes, found.ended) == ("RUNNING", ("dgx01", "dgx02"), None)
    assert found.gpus == {"dgx01": (0, 1), "dgx02": (0, 1)}
    assert 0 <= time.time() - found.started < 600
    states = Slurm().nodes(job).values()
    assert [(s.busy, s.own_job, s.resources) for s in states] == [
        (True, job, {"gpu": 8}),
        (True, job, {"gpu": 8}),
        (False, None, {"gpu": 8}),
        (False, None, {"gpu": 8}),
    ]
    assert Slurm().nodes()["dgx01"].own_job is None


def test_job_and_partition_select_nodes_with_no_set_up(look, site, job):
    def chosen(*arguments):
        return list(look(*arguments).json["nodes"])

    assert chosen("--job", job) == ["dgx01", "dgx02"]
    assert chosen("--job", job, "-w", "dgx[02-03]") == chosen("--job", job, "-x", "@debug") == ["dgx02"]
    assert chosen("-w", "@gpu!@debug") == ["dgx02", "dgx03", "dgx04"]
    assert "did you mean 'debug'" in look("-w", "@debgu").err
    assert "dgx01" in rackvet("silence", "@debug", "gpu.*", "--until", "1h", "--reason", "a test").out
    site(scheduler="slurm")
    assert chosen() == ["dgx01", "dgx02", "dgx03", "dgx04"]


def test_a_job_without_nodes_is_refused_with_the_way_out(look, lab):
    pending = lab.submit("--hold")
    for job, words in [(pending, "PENDING; name nodes with -w"), ("999", "with -w instead"), ("1;x", "like 4711")]:
        done = look("--job", job)
        assert (done.code, done.out) == (2, "")
        assert words in done.err


def test_scheduler_none_and_local_never_ask(look, site, job):
    site(scheduler="none")
    assert "`scheduler: none`; name the job's nodes with -w" in look("--job", job).err
    site(scheduler="slurm")
    assert look("--local").json["scheduler"] is None
    assert look("--local", "--job", job).code == 2


def test_arrays_heterogeneous_and_ended_jobs(lab, site, look):
    array = lab.submit("--array=1-2", "--nodelist=dgx03", script="exit $SLURM_ARRAY_TASK_ID")
    mixed = lab.submit("--nodelist=dgx04", ":", "--nodelist=dgx03")
    lab.wait_for_job(f"{array}_1", "FAILED")
    lab.wait_for_job(mixed, "RUNNING")
    task = Slurm().job(f"{array}_1")
    assert (task.state, task.nodes) == ("FAILED", ("dgx03",))
    assert task.started <= task.ended <= time.time()
    assert f"--job {array}_1" in look("--job", array).err
    assert "which is FAILED" in by_srun("--job", f"{array}_1").err

    assert (Slurm().job(mixed).nodes, Slurm().job(f"{mixed}+1").nodes) == (("dgx04", "dgx03"), ("dgx03",))
    results = by_srun("--job", mixed, "--format", "json").json["results"]
    assert [r["status"] for r in results if r["check"] == "node.reachable"] == ["pass", "pass"]
    lab.run("scancel", mixed, array)
    wait_until(lambda: not Slurm().nodes()["dgx03"].busy, "dgx03 is idle again")


def test_an_audit_by_srun_from_inside_a_job(lab, site, cluster, job, monkeypatch):
    for name, value in {"SLURM_JOB_ID": job, "SLURM_NTASKS": "16", "SLURM_LABELIO": "1"}.items():
        monkeypatch.setenv(name, value)
    lab.drain("dgx01", "fan swap, ticket 7")
    done = by_srun("-i", cluster.folder / "hosts.json", "--only", "gpu.count")
    Slurm().resume("dgx01")
    assert done.code == 1
    assert f"dgx01 draining by {getpass.getuser()} since " in done.out
    assert done.out.endswith("\n--exclude=dgx02\n")
    report = rackvet("replay", "last", "--format", "json").json
    [finding] = report["findings"]
    assert (finding["check"], finding["activity"]) == ("gpu.count", {"busy": "dgx02"})
    assert [symptom["check"] for symptom in finding["symptoms"]] == ["slurm.node"]
    assert report["nodes"]["dgx01"]["status"] == "pass"
    assert report["nodes"]["dgx01"]["scheduler"]["reason"] == "fan swap, ticket 7"
    assert lab.job_state(job) == "RUNNING"


def test_srun_is_refused_without_a_job_or_with_hidden_gpus(site, job, monkeypatch):
    assert "give --job ID" in by_srun("-w", "dgx01").err
    assert not Slurm().hides_other_gpus()
    monkeypatch.setattr(Slurm, "hides_other_gpus", lambda self: True)  # the lab has no cgroups
    assert "does not hold every GPU of dgx[01-02]" in by_srun("--job", job).err


def test_a_drain_is_read_back_and_lifted(lab):
    slurm = Slurm()
    slurm.drain("dgx03", 'rackvet: "gpu.count" State=DOWN [x@y]\n7 of 8')
    state = slurm.nodes()["dgx03"]
    assert (state.drained, state.schedulable, state.by) == (True, False, getpass.getuser())
    assert state.reason == "rackvet: 'gpu.count' State=DOWN [x@y] 7 of 8"
    slurm.resume("dgx03")
    assert not slurm.nodes()["dgx03"].drained
    for node in ("all", "dgx99"):
        with pytest.raises(SchedulerError):
            slurm.drain(node, "rackvet: no")


def test_a_dead_slurmd_fails_its_node_alone(lab, site, job):
    """The last tests leave the lab broken."""
    lab.stop("dgx02")
    results = by_srun("--job", job, "--format", "json").json["results"]
    assert [r["status"] for r in results if r["check"] == "node.reachable"] == ["pass", "fail"]


def test_with_the_controller_down_only_named_nodes_are_checked(lab, site, look, job):
    lab.start_node("dgx02")
    lab.cancel_jobs()
    lab.stop("controller")
    lab.conf.write_text(lab.conf.read_text().replace("MessageTimeout=5", "MessageTimeout=1"))
    site(scheduler="slurm")
    assert "Unable to contact slurm controller" in look("-w", "dgx01").json["scheduler"]["problem"]
    for arguments in (["--job", job], ["-w", "@gpu"], []):
        done = look(*arguments)
        assert (done.code, done.out) == (3, "")
        assert "Unable to contact slurm controller" in done.err
