"""The hooks of examples/slurm under real Slurm. No node shares a state folder with another, or with the head node."""

import os
import subprocess
from unittest import mock

import pytest

from tests.examples.test_slurm_hooks import executable
from tests.support.commands import PROGRAM, rackvet
from tests.support.hooks import HookSite
from tests.support.required import CHECKOUT, program, wait_until
from tests.support.slurm import running_slurm

pytestmark = pytest.mark.slow


def install(folder, example):
    text = (CHECKOUT / "examples/slurm" / example).read_text()
    return executable(folder / example, text.replace("/opt/rackvet/bin", str(folder)))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return HookSite(tmp_path_factory.mktemp("loop"), flap_drains=9)


@pytest.fixture(scope="module")
def running(site):
    """Slurm runs a hook only on a node that has the file NODE.HOOK-on, which saves a great deal of time."""
    folder, hooks = site.folder, {}
    for name in ("prolog", "epilog", "health-check"):
        script = f"#!/bin/sh\n[ ! -e {folder}/$SLURMD_NODENAME.{name}-on ] || exec {install(folder, f'{name}.sh')}\n"
        hooks[name.replace("-", "_")] = executable(folder / f"if-{name}", script)
    with running_slurm(4, **hooks, settings=["BatchStartTimeout=90"]) as lab, lab.in_use():
        variables = (
            f"SLURM_CONF={lab.conf} RACKVET_CONFIG={site.config} RACKVET_STATE_DIR={folder}/state-$SLURMD_NODENAME"
        )
        gate = f'{PROGRAM} "$@" --budget 25s --runbook {site.runbook} | tee -a {folder}/said'
        executable(folder / "rackvet", f"#!/bin/sh\nexport {variables}\n{gate}\n")
        yield lab


@pytest.fixture
def lab(site, running):
    yield running
    for mark in site.folder.glob("dgx*"):
        mark.unlink()
    running.reset()


def reasons(lab):
    return {node: reason for node in lab.names if (reason := lab.state(node)[1]) != "none"}


def check_all(site, nodes):
    hooks = [subprocess.Popen([site.folder / "health-check.sh"], env={"SLURMD_NODENAME": node}) for node in nodes]
    assert [hook.wait() for hook in hooks] == [0] * len(nodes)


def head(site, *command):
    with mock.patch.dict(os.environ, site.environment("head")):
        return rackvet(*command)


def test_a_fault_drains_its_node_and_mending_it_resumes_the_node(site, lab):
    job = lab.start_job("dgx02")
    site.plant("dgx02")
    site.plant("dgx02", "health-check-on")
    wait_until(lambda: lab.state("dgx02")[1].startswith("rackvet: service: "), "the node is drained", 90)
    site.mend("dgx02")
    wait_until(lambda: "-> resumed" in (site.folder / "said").read_text(), "the node is resumed", 90)
    site.mend("dgx02", "health-check-on")
    journal = head(site, "history", "--format", "json").json["journal"]
    assert [(e["action"], e["who"]) for e in journal if e["node"] == "dgx02"][-2:] == [
        ("drain", "health-check@dgx02"),
        ("resume", "health-check@dgx02"),
    ]
    assert (reasons(lab), lab.job_state(job)) == ({}, "RUNNING")


def test_a_fault_on_every_node_at_once_never_drains_more_than_the_cap(site, lab):
    """Each node's claim is held back until all have one to make, so all have counted before any acts."""
    waits = " && ".join(f"[ -e {site.folder}/{node}.ready ]" for node in lab.names)
    spy = f"""#!/bin/sh
case $* in
  *"about to drain"*) touch {site.folder}/$SLURMD_NODENAME.ready; until {waits}; do sleep 0.05; done ;;
  *State=DRAIN*) echo $SLURMD_NODENAME >>{site.folder}/dgx.drains ;;
esac
exec {program("scontrol")} "$@"
"""
    for node in lab.names:
        site.plant(node)
    executable(site.folder / "scontrol", spy)
    try:
        check_all(site, lab.names)
    finally:
        (site.folder / "scontrol").unlink()
    (drained,) = (site.folder / "dgx.drains").read_text().split()
    assert list(reasons(lab)) == [drained]
    assert "about to drain" not in lab.run("scontrol", "show", "node").stdout


def test_an_administrators_drain_and_comment_are_untouched(site, lab):
    lab.drain("dgx03", "bad fan")
    lab.drain("dgx04", "new cables")
    lab.run("scontrol", "update", "NodeName=dgx01", "Comment=rack 4")
    site.plant("dgx01")
    site.plant("dgx03")
    check_all(site, ["dgx01", "dgx03", "dgx04"])
    assert {**reasons(lab), "dgx01": reasons(lab)["dgx01"][:16]} == {
        "dgx01": "rackvet: service",
        "dgx03": "bad fan",
        "dgx04": "new cables",
    }
    assert "Comment=rack 4\n" in lab.run("scontrol", "show", "node", "dgx01").stdout


@pytest.mark.parametrize("name", ["prolog", "epilog"])
def test_a_jobs_hook_drains_under_the_cap_and_the_head_node_resumes(site, lab, name):
    for node in ("dgx03", "dgx04"):
        site.plant(node, "memory")
        site.plant(node, f"{name}-on")
    first = lab.submit("--nodelist=dgx03", script="echo ran")
    wait_until(lambda: lab.state("dgx03")[0] == "drained", "the first node is drained", 90)
    lab.wait_for_job(lab.submit("--nodelist=dgx04", script="true"), "COMPLETED")
    assert [(node, f"(hook {name} " in reason) for node, reason in reasons(lab).items()] == [("dgx03", True)]
    output = lab.folder / f"job-{first}.out"
    assert (output.exists() and "ran" in output.read_text()) == (name == "epilog")
    lab.cancel_jobs()
    done = head(site, "resume", "-w", "dgx03", "--apply")
    assert (done.code, reasons(lab)) == (0, {}), done.out + done.err


def test_if_scontrol_cannot_drain_slurm_does_so_for_the_prolog_within_the_cap(site, lab):
    for node in ("dgx03", "dgx04"):
        site.plant(node)
        site.plant(node, "prolog-on")
    broken = f'#!/bin/sh\ncase $* in *State=DRAIN*) exit 1 ;; esac\nexec {program("scontrol")} "$@"\n'
    executable(site.folder / "scontrol", broken)
    try:
        lab.submit("--nodelist=dgx03", script="true")
        wait_until(lambda: lab.state("dgx03")[0] == "drained", "the first node is drained", 90)
        lab.wait_for_job(lab.submit("--nodelist=dgx04", script="true"), "COMPLETED")
    finally:
        (site.folder / "scontrol").unlink()
    assert reasons(lab) == {"dgx03": "Prolog error"}


@pytest.mark.parametrize("example", ["prolog.sh", "epilog.sh", "health-check.sh"])
def test_a_broken_installation_drains_nothing(tmp_path, example):
    executable(tmp_path / "rackvet", "#!/bin/sh\necho Traceback >&2; exit 1\n")
    executable(tmp_path / "logger", f'#!/bin/sh\necho "$@" >{tmp_path}/log\n')
    assert subprocess.run([install(tmp_path, example)], env={}, capture_output=True).returncode == 0
    assert "not checked: rackvet exited" in (tmp_path / "log").read_text()
