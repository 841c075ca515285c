"""The hooks that the first release shipped, and that sites have copied, under real Slurm.

Each slurmd has a simulated node for its hardware. Today's hooks are in test_hooks_on_slurm.py.
"""

import os
import shlex
import subprocess
from pathlib import Path
from unittest import mock

import pytest

from rackvet_sim import demo
from rackvet_sim.cluster import Cluster
from tests.support.commands import PROGRAM, rackvet
from tests.support.gate import as_local
from tests.support.required import CHECKOUT, program, wait_until
from tests.support.slurm import running_slurm

pytestmark = pytest.mark.slow

FAULTS = {"dgx01": [], "dgx02": ["gpu-leftover"], "dgx03": ["remap-failed"], "dgx04": ["remap-failed"]}


def executable(path, text):
    path.write_text(text)
    path.chmod(0o755)
    return path


def install(folder, example):
    """As it was shipped, but for the folder that holds rackvet, and with no pause."""
    text = (CHECKOUT / "tests/examples/older_hooks" / example).read_text()
    text = text.replace("/opt/rackvet/bin", str(folder)).replace(" in 0 5 15;", " in 0 0;")
    return executable(folder / example, text.replace("timeout -k 1 9 ", "timeout -k 1 70 "))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The folder of the hooks. Its `rackvet` runs on the simulated node of that name, and notes what it said."""
    folder = tmp_path_factory.mktemp("hooks")
    cluster = Cluster.create(folder / "cluster", len(FAULTS))
    lines = ["#!/bin/sh", "case $SLURMD_NODENAME in"]
    for name, faults in FAULTS.items():
        for fault in faults:
            cluster.plant(name, fault)
        settings = {"fanout": "many"} if name == "dgx04" else {}
        environment = as_local(cluster.render(name), **settings)
        lines.append(f"{name}) export {shlex.join(f'{key}={value}' for key, value in environment.items())} ;;")
    lines += ["esac", f'{PROGRAM} "$@" --budget 1m --only "gpu.*" | tee -a {folder}/$SLURMD_NODENAME.said']
    executable(folder / "rackvet", "\n".join(lines))
    return folder


@pytest.fixture(scope="module")
def lab(site):
    """The file `epilog-only` picks the hook, so that each is tested alone."""
    prolog, epilog = install(site, "prolog.sh"), install(site, "epilog.sh")
    hooks = {
        "prolog": executable(site / "before", f"#!/bin/sh\n[ -e {site}/epilog-only ] || exec {prolog}\n"),
        "epilog": executable(site / "after", f"#!/bin/sh\n[ ! -e {site}/epilog-only ] || exec {epilog}\n"),
    }
    with running_slurm(len(FAULTS), **hooks, settings=["BatchStartTimeout=90"]) as running:
        yield running


def said(site, node):
    path = site / f"{node}.said"
    return path.read_text() if path.exists() else ""


def test_the_prolog_stops_a_job_only_on_a_faulty_node(site, lab):
    jobs = {node: lab.submit(f"--nodelist={node}", "--gres=gpu:2", script="echo ran") for node in FAULTS}
    for node in ("dgx01", "dgx02", "dgx04"):
        lab.wait_for_job(jobs[node], "COMPLETED")
        assert lab.state(node)[1] == "none"
    wait_until(lambda: lab.state("dgx03") == ("drained", "Prolog error"), "the faulty node is drained", 60)
    ran = {path.name for path in lab.folder.glob("job-*.out") if "ran" in path.read_text().splitlines()}
    assert ran == {f"job-{job}.out" for node, job in jobs.items() if node != "dgx03"}
    assert said(site, "dgx01").startswith("rackvet gate: pass: ")
    assert said(site, "dgx02").startswith("rackvet gate: pass: ")  # its busy GPU is not the job's
    assert said(site, "dgx03").startswith("rackvet gate: fail: gpu.memory: ")
    assert said(site, "dgx04").startswith("rackvet gate: not checked: ")  # its settings are broken
    lab.reset()


def test_the_epilog_drains_a_node_whose_job_left_a_process(site, lab):
    (site / "epilog-only").touch()
    try:
        jobs = [lab.submit(f"--nodelist={node}", "--gres=gpu:8", script="true") for node in ("dgx01", "dgx02")]
        wait_until(lambda: lab.state("dgx02") == ("drained", "Epilog error"), "the node is drained", 90)
        lab.wait_for_job(jobs[0], "COMPLETED")
    finally:
        (site / "epilog-only").unlink()
    assert lab.state("dgx01")[1] == "none"
    assert said(site, "dgx02").count("fail: gpu.idle") == 2
    lab.reset()


def test_preflight_checks_an_allocation_and_ends_with_what_to_exclude(lab):
    job = lab.start_job("dgx[01-02]")
    with demo.running(3, "dgx-h100", ["dgx02:gpu-leftover", "dgx03:xid-79"]) as cluster:
        settings = Path(cluster.environment["RACKVET_CONFIG"])
        settings.write_text(settings.read_text().replace("scheduler: none", "scheduler: slurm"))
        with mock.patch.dict(os.environ, cluster.environment), lab.in_use():
            done = rackvet("run", "preflight", "--job", job)
    assert (done.code, done.out.splitlines()[-1]) == (1, "--exclude=dgx02")
    lab.reset()


def test_the_health_check_drains_with_the_reason_and_keeps_an_administrators(tmp_path):
    def stand_in(line):
        executable(tmp_path / "draft", f"#!/bin/sh\necho 'rackvet gate: {line}'\n")
        (tmp_path / "draft").replace(tmp_path / "rackvet")

    stand_in("unknown: gpu.count: nvidia-smi was not found")
    hook = install(tmp_path, "health-check.sh")
    with running_slurm(2, health_check=hook) as lab:
        for name in ("sinfo", "scontrol"):  # a health check gets no SLURM_CONF, and this one is not in /etc
            executable(tmp_path / name, f'#!/bin/sh\nSLURM_CONF={lab.conf} exec {program(name)} "$@"\n')
        lab.drain("dgx01", "bad fan")
        assert subprocess.run([hook], env={"SLURMD_NODENAME": "dgx02"}).returncode == 0
        assert lab.state("dgx02")[1] == "none"

        stand_in("fail: gpu.count: 7 of 8 GPUs")
        wait_until(lambda: lab.state("dgx02") == ("drained", "rackvet: gpu.count: 7 of 8 GPUs"), "Slurm ran the hook")
        subprocess.run([hook], env={"SLURMD_NODENAME": "dgx01"}, check=True)
        assert lab.state("dgx01")[1] == "bad fan"


@pytest.mark.parametrize("example", ["prolog.sh", "epilog.sh"])
@pytest.mark.parametrize("broken", ["#!/no/python\n", "#!/bin/sh\necho Traceback >&2; exit 1\n"])
def test_a_broken_installation_drains_nothing(tmp_path, example, broken):
    executable(tmp_path / "rackvet", broken)
    executable(tmp_path / "logger", f'#!/bin/sh\necho "$@" >{tmp_path}/log\n')
    assert subprocess.run([install(tmp_path, example)], env={}, capture_output=True).returncode == 0
    assert "not checked: rackvet exited" in (tmp_path / "log").read_text()


@pytest.mark.parametrize(
    ("sinfo", "scontrol", "cause"),
    [
        ("exit 127", "true", "sinfo exited 127"),
        ("echo Unable to contact slurm controller >&2; exit 1", "true", "sinfo exited 1: Unable to contact"),
        ("true", "true", "sinfo does not list dgx01"),
        ("echo a warning >&2; echo 'row|dgx01|none'", "echo Invalid user id; exit 1", "scontrol exited 1: Invalid"),
    ],
)
def test_the_health_check_logs_an_unfit_node_that_it_could_not_drain(tmp_path, sinfo, scontrol, cause):
    gate = "echo 'rackvet gate: fail: gpu.count: 7 of 8 GPUs'"
    tools = {"rackvet": gate, "sinfo": sinfo, "scontrol": scontrol, "logger": f'echo "$@" >{tmp_path}/log'}
    for name, script in tools.items():
        executable(tmp_path / name, f"#!/bin/sh\n{script}\n")
    assert subprocess.run([install(tmp_path, "health-check.sh")], env={"SLURMD_NODENAME": "dgx01"}).returncode == 1
    assert f"unfit (gpu.count: 7 of 8 GPUs), but not drained: {cause}" in (tmp_path / "log").read_text()
