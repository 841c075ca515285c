"""`rackvet maintain` through real Ansible on simulated nodes, and against real Slurm and a real kube-apiserver."""

import subprocess
from contextlib import contextmanager

import pytest
import yaml

from rackvet.repair import rollout
from rackvet_sim import demo
from rackvet_sim.node import DRIVER, OLDER_DRIVER
from tests.support.commands import PROGRAM, rackvet
from tests.support.kubernetes import running_kubernetes
from tests.support.required import CHECKOUT
from tests.support.slurm import running_slurm

pytestmark = pytest.mark.slow


@contextmanager
def in_demo(monkeypatch, nodes, *faults, profile="dgx-h100"):
    with demo.running(nodes, profile, faults) as running:
        for name, value in running.environment.items():
            monkeypatch.setenv(name, value)
        yield running.cluster


def write(path, data):
    path.write_text(yaml.safe_dump(data))
    return path


def playbook(folder, *tasks, **play):
    return write(folder / "mine.yml", [{"hosts": "all", "gather_facts": False, "tasks": list(tasks), **play}])


def test_four_nodes_with_jobs_under_slurm_and_a_kill_in_the_middle(make_site, monkeypatch, tmp_path):
    site = make_site(4)
    log = tmp_path / "played"
    site.configure(host_vars={"ansible_connection": "local"}, sudo=False)
    task = {"shell": f"echo {{{{ inventory_hostname }}}} $(squeue -h -w {{{{ inventory_hostname }}}}) >>{log}"}
    command = ["maintain", str(playbook(tmp_path, task)), "-w", "dgx[01-04]", "--apply"]
    with running_slurm(4) as slurm, slurm.in_use():
        end = tmp_path / "end"
        jobs = [slurm.submit("-w", n, script=f"until [ -e {end} ]; do sleep 0.2; done") for n in ("dgx01", "dgx03")]
        for job in jobs:
            slurm.wait_for_job(job, "RUNNING")
        with subprocess.Popen([PROGRAM, *command], stdout=subprocess.PIPE, text=True) as killed:
            waits = any(f"waiting for job {jobs[0]}" in line for line in killed.stdout)
            killed.kill()
        assert (waits, log.read_text().split(), slurm.state("dgx01")[0]) == (True, ["dgx02", "dgx04"], "draining")
        end.touch()
        site.on_playbook = lambda node: None
        done = rackvet(*command)
        assert (done.code, site.played) == (0, [("dgx01", "mine"), ("dgx03", "mine")]), done.out + done.err
        assert [slurm.job_state(job) for job in jobs] == ["COMPLETED"] * 2
        assert [slurm.state(node)[1] for node in slurm.names] == ["none"] * 4


def test_under_kubernetes_the_unfit_node_stays_cordoned(make_site, monkeypatch, tmp_path):
    site = make_site(3, "kubernetes")
    monkeypatch.setattr(rollout, "hosts_of", lambda ansible, playbook, nodes, extra: set(nodes))
    site.on_playbook = lambda node: node == "dgx02" and site.plant(node)
    with running_kubernetes() as lab, lab.in_use():
        done = rackvet("maintain", playbook(tmp_path), "-w", "dgx[01-03]", "--apply")
        cordoned = list(filter(lab.is_cordoned, site.names))
    assert (done.code, [node for node, _ in site.played], cordoned) == (1, ["dgx01", "dgx02"], ["dgx02"])


def test_in_the_demo_a_playbook_that_breaks_the_canary_touches_no_second_node(monkeypatch, tmp_path):
    mine = playbook(tmp_path, {"ansible.builtin.service": {"name": "nvidia-fabricmanager", "state": "stopped"}})
    with in_demo(monkeypatch, 2) as cluster:
        done = rackvet("maintain", mine, "-w", "dgx[01-02]", "--batch", 2, "--max-nodes", 2, "--apply")
        assert (done.code, "dgx01  is unfit: nvlink.fabric_manager" in done.out) == (1, True), done.out + done.err
        assert not (cluster.node("dgx02").folder / "effects").exists()


def test_the_example_upgrades_a_node_which_is_verified_with_its_own_variables(monkeypatch, tmp_path):
    example = CHECKOUT / "examples/maintenance/upgrade-driver.yml"
    checks = [{"use": "node.reachable"}, {"use": "gpu.driver", "with": {"driver": "{{ pin }}"}}]
    verify = write(tmp_path / "verify.yml", {"vars": {"pin": OLDER_DRIVER}, "checks": checks})
    with in_demo(monkeypatch, 1, "dgx01:driver-drift") as cluster:
        hosts = yaml.safe_load((cluster.folder / "hosts.yml").read_text())
        hosts["dgx"]["hosts"]["dgx01"]["rackvet_vars"] = {"pin": DRIVER}
        write(cluster.folder / "hosts.yml", hosts)
        options = ["-e", f"driver={DRIVER}", "--verify", verify, "--reboot", "--settle", 0, "--apply"]
        done = rackvet("maintain", example, "-w", "dgx01", *options)
        assert (done.code, cluster.node("dgx01").driver) == (0, DRIVER), done.out + done.err


@pytest.mark.parametrize(
    ("text", "cause"),
    [(None, "No such file"), ("- hosts: all\n  tsks: []", "tsks"), ("- {hosts: login, tasks: []}", "is for dgx01")],
)
def test_a_bad_playbook_is_refused_before_any_drain(site, scheduler, tmp_path, text, cause):
    if text:
        (tmp_path / "bad.yml").write_text(text)
    done = rackvet("maintain", tmp_path / "bad.yml", "-w", "dgx01", "--apply")
    assert (done.code, cause in done.err, site.journal()) == (2, True, []), done.err
