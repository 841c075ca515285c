"""Against real slurmctld, slurmd and munged, and a real kube-apiserver."""

import os
import subprocess

import pytest

from rackvet.scheduler.slurm import Slurm
from rackvet_sim import demo
from tests.support.commands import PROGRAM, rackvet
from tests.support.kubernetes import running_kubernetes
from tests.support.required import program
from tests.support.slurm import running_slurm

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def lab():
    with running_slurm(nodes=3) as running, running.in_use():
        yield running


@pytest.fixture
def slurm(lab):
    yield lab
    if "controller" in lab.processes:
        lab.reset()


@pytest.fixture
def site(make_site):
    return make_site(3)


def reasons(slurm):
    return {node: reason for node in slurm.names if (reason := slurm.state(node)[1]) != "none"}


def test_the_whole_cycle_with_a_job_a_kill_and_a_real_playbook(slurm, monkeypatch):
    with demo.running(1, "dgx-h100", ["dgx01:fabric-manager-down"]) as running:
        for name, value in running.environment.items():
            monkeypatch.setenv(name, value)
        settings = running.cluster.folder / "config.yml"
        settings.write_text(settings.read_text().replace("scheduler: none", "scheduler: slurm"))
        job = slurm.start_job("dgx01")
        assert rackvet("run", "audit", "--only", "nvlink.fabric_manager").code == 1

        with subprocess.Popen([PROGRAM, "repair", "last", "--apply"], stdout=subprocess.PIPE, text=True) as killed:
            waits = any(f"waiting for job {job}" in line for line in killed.stdout)
            killed.kill()
        state, reason = slurm.state("dgx01")
        assert (waits, state.rstrip("*"), slurm.job_state(job)) == (True, "draining", "RUNNING")
        assert reason.startswith("rackvet: nvlink.fabric_manager: Fabric Manager is not running")
        assert running.cluster.node("dgx01").has("fabric-manager-down")

        slurm.cancel_jobs()
        done = rackvet("repair", "last", "--apply")
        assert (done.code, "was not finished" in done.out, reasons(slurm)) == (0, True, {}), done.out
        assert not running.cluster.node("dgx01").has("fabric-manager-down")


def test_a_job_that_outlasts_the_wait_survives(slurm, site):
    job = slurm.start_job("dgx02")
    site.audit("dgx02")
    done = rackvet("repair", "last", "--wait", 0, "--apply")
    assert (done.code, f"still runs job {job}" in done.out, site.played) == (1, True, [])
    assert (slurm.job_state(job), list(reasons(slurm))) == ("RUNNING", ["dgx02"])


@pytest.mark.parametrize("after_ours", [False, True])
def test_an_administrators_reason_is_intact(slurm, site, after_ours):
    site.audit("dgx01")
    if after_ours:
        assert rackvet("drain", "last", "--apply").code == 0
    slurm.drain("dgx01", "bad fan, ticket 12")
    rackvet("drain", "last", "--apply")
    rackvet("repair", "last", "--apply")
    site.mend("dgx01")
    assert rackvet("resume", "-w", "dgx01", "--apply").code == 1
    assert (reasons(slurm), site.played) == ({"dgx01": "bad fan, ticket 12"}, [])
    assert (rackvet("resume", "-w", "dgx01", "--take-over", "--apply").code, reasons(slurm)) == (0, {})


def test_slurm_gives_back_any_reason_as_it_was_journalled(slurm, site):
    site.plant("dgx01", summary='"Ünï" [a@b] State=DOWN | $(x)\n\\ ' + "é" * 300)
    site.audit()
    assert rackvet("drain", "last", "--apply").code == 0
    site.mend("dgx01")
    assert (rackvet("resume", "-w", "dgx01", "--apply").code, reasons(slurm)) == (0, {})


def test_a_check_that_fails_everywhere_drains_nothing(slurm, site):
    site.audit(*site.names)
    assert [rackvet(command, "last", "--apply").code for command in ("drain", "repair")] == [1, 1]
    assert (reasons(slurm), site.played) == ({}, [])


def test_two_state_folders_cannot_race_past_the_cap(slurm, site, tmp_path, monkeypatch):
    """Each scontrol holds its drain until the other has one to make, so both have counted before either drains."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "scontrol").write_text(
        f"""#!/bin/sh
case $* in *State=DRAIN*)
  touch {tmp_path}/"$2"
  until [ -e {tmp_path}/NodeName=dgx02 ] && [ -e {tmp_path}/NodeName=dgx03 ]; do sleep 0.01; done
esac
exec {program("scontrol")} "$@"
"""
    )
    (tmp_path / "bin" / "scontrol").chmod(0o755)
    commands = []
    for node in ("dgx02", "dgx03"):
        monkeypatch.setenv("RACKVET_STATE_DIR", str(tmp_path / node))
        site.audit(node)
        commands.append(([PROGRAM, "drain", "last", "-w", node, "--apply"], dict(os.environ)))
    path = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    racing = [subprocess.Popen(words, env=env | path, stdout=subprocess.PIPE, text=True) for words, env in commands]
    said = "".join(process.communicate()[0] for process in racing)
    assert (sorted(process.returncode for process in racing), len(reasons(slurm))) == ([0, 1], 1), said
    assert "was put back" in said


def test_with_the_controller_down_nothing_changes(slurm, site, monkeypatch):
    site.audit("dgx01")
    monkeypatch.setattr(Slurm.__init__, "__defaults__", (0.5,))  # scontrol itself retries for seconds
    slurm.stop("controller")
    commands = (["drain", "last"], ["repair", "last"], ["resume", "-w", "dgx01"])
    codes = [rackvet(*command, "--apply").code for command in commands]
    slurm.start_controller()
    assert (codes, site.journal(), site.played, reasons(slurm)) == ([3, 3, 3], [], [], {})


def test_cordon_uncordon_and_ownership_on_kubernetes(make_site):
    site = make_site(2, "kubernetes")
    with running_kubernetes(nodes=2) as lab, lab.in_use():
        lab.add_pod("train", "dgx01", gpus=8)
        site.audit("dgx01")
        waiting = rackvet("repair", "last", "--wait", 0, "--apply")
        assert ("default/train" in waiting.out, lab.is_cordoned("dgx01"), site.played) == (True, True, [])
        lab.kubectl("delete", "pod", "train", "--force")
        assert (rackvet("repair", "last", "--apply").code, lab.is_cordoned("dgx01")) == (0, False)

        site.audit("dgx02")
        assert (rackvet("drain", "last", "--apply").code, lab.is_cordoned("dgx02")) == (0, True)
        site.mend("dgx02")
        for verb in ("uncordon", "cordon"):  # which leaves our reason on the node
            lab.kubectl(verb, "dgx02")
        assert (rackvet("resume", "-w", "dgx02", "--apply").code, lab.is_cordoned("dgx02")) == (1, True)
        assert (rackvet("resume", "-w", "dgx02", "--take-over", "--apply").code, lab.is_cordoned("dgx02")) == (0, False)
