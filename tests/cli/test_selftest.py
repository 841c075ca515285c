"""The shipped selftest on the demo cluster, and a burn-in on nodes that have none of the tools."""

import json
import re
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

from rackvet.config.selection import Selection
from rackvet.config.settings import Settings
from rackvet.engine.plan import prepare
from rackvet.model.choices import Choices
from rackvet_sim.cluster import Cluster
from tests.cli.test_burn_in import in_demo
from tests.support.commands import PROGRAM, rackvet
from tests.support.gate import as_local
from tests.support.payload import redescribe
from tests.support.required import CHECKOUT, SYSTEM_PATH, wait_until
from tests.support.slurm import running_slurm
from tests.support.sshd import Sshd

pytestmark = pytest.mark.slow
NO_TOOLS = [f"--var={tool}=absent" for tool in ("nvbandwidth", "all_reduce_perf", "all_reduce_perf_mpi", "gpu_burn")]


def findings(done):
    return {(f["nodes"], f["check"], f["status"]) for f in done.json["findings"]}


def test_each_fault_fails_its_node_alone_and_a_replay_agrees():
    with in_demo(4, ["dgx01:gpu-miscalculates", "dgx02:slow-gpu", "dgx03:slow-host-copy"]) as cluster:
        done = rackvet("run", "selftest", "--format", "json")
        assert rackvet("replay", "last", "--format", "json").json["results"] == done.json["results"]
        assert list(cluster.folder.glob("nodes/*/rackvet*")) == []
    assert findings(done) == {(f"dgx0{number}", "gpu.selftest", "fail") for number in (1, 2, 3)}
    assert "SM 77" in done.out
    assert {r["status"] for r in done.json["results"] if r["node"] == "dgx04"} == {"pass"}


def test_what_ran_in_part_is_told_from_what_did_not_run():
    with in_demo(1, ["dgx01:mig-left-on"]):
        said = rackvet("run", "selftest").err
    assert "gpu.selftest ran only in part on dgx01: MIG mode is on for GPU 3" in said
    assert "nccl.all_reduce did not run on dgx01: a GPU is in MIG mode" in said


def test_a_burn_in_needs_no_tool_and_no_mpi(tmp_path):
    page = tmp_path / "certificate.html"
    with in_demo(4, ["dgx01:slow-host-copy", "dgx02:slow-all-reduce", "dgx03:no-gdrdma"]):
        only = [f"--only={check}" for check in ("gpu.selftest", "gpu.bandwidth", "nccl.*")]
        done = rackvet("run", "burn-in", *only, *NO_TOOLS, "--format", "json", "-o", page)
    assert findings(done) == {
        ("dgx01", "gpu.bandwidth", "fail"),
        ("dgx02", "nccl.all_reduce", "fail"),
        ("dgx03", "nccl.multi_node", "fail"),
    }
    assert {figure["engine"] for figure in done.json["figures"]} == {"built-in"}
    assert "<td>gpu.bandwidth, built-in</td>" in page.read_text()


@pytest.mark.parametrize(
    ("opt_in", "job_gpus", "status", "said"),
    [
        ("yes", "2,3", 1, "rackvet gate: fail: gpu.selftest: "),
        ("yes", "0,1", 0, "rackvet gate: pass: "),
        ("yes", "", 0, "rackvet gate: pass: "),
        ("no", "2,3", 0, "rackvet gate: pass: "),
    ],
)
def test_the_epilog_tests_the_jobs_gpus_where_the_site_opts_in(sim_node, tmp_path, opt_in, job_gpus, status, said):
    """The stand-in for rackvet drops --hook, which would ask Slurm."""
    sim = sim_node("gpu-miscalculates")
    exports = shlex.join(f"{name}={value}" for name, value in as_local(sim).items())
    wrapper = tmp_path / "rackvet"
    wrapper.write_text(f'#!/bin/sh\nexport {exports}\nshift 3\n{PROGRAM} gate "$@" | tee {tmp_path}/said\n')
    wrapper.chmod(0o755)
    script = (CHECKOUT / "examples/slurm/epilog.sh").read_text().replace("/opt/rackvet/bin", str(tmp_path))
    script = script.replace("selftest=no", f"selftest={opt_in}")
    done = subprocess.run(["/bin/sh", "-c", script], env={"SLURM_JOB_ID": "7", "SLURM_JOB_GPUS": job_gpus})
    assert (done.returncode, (tmp_path / "said").read_text()[: len(said)]) == (status, said)
    assert (sim.folder / "burns").exists() == (opt_in == "yes" and bool(job_gpus))


@pytest.mark.parametrize(
    ("duration", "transport"), [("0", "ssh"), ("1h", "ssh"), ("1h", "openssh"), ("1h", "ansible")], ids=str
)
def test_a_controller_that_is_killed_leaves_no_process_or_file(tmp_path, duration, transport):
    """The stand-in's soak would end at once, so its GPUs hang. They are given longer than this test waits."""
    cluster = Cluster.create(tmp_path / "cluster", 1, "gb200")
    runbook, check = tmp_path / "soak.yml", "{id: gpu.selftest, with: {patience: 5m}}"
    runbook.write_text(f"extends: selftest\nchecks: [{check}]\n")
    with Sshd(tmp_path / "sshd", cluster.names) as lab:
        settings, sim = lab.serve(cluster), cluster.render("dgx01")
        settings.write_text(json.dumps(json.loads(settings.read_text()) | {"scheduler": "none"}))
        redescribe(sim, lambda described: described["calls"].update(cuMemGetInfo_v2="hang"))

        def processes(word=""):
            listed = subprocess.run(["ps", "axeww", "-o", "args"], capture_output=True, text=True).stdout
            return [line for line in listed.splitlines() if f"HOME={sim.folder} " in f"{line} " and word in line]

        options = ["--config", settings, "--transport", transport, "--only=gpu.selftest", f"--var=duration={duration}"]
        with subprocess.Popen([PROGRAM, "run", runbook, *options]) as controller:
            wait_until(lambda: controller.poll() is not None or len(processes("cuda.json")) > 4, "it runs", 200)
            controller.kill()
        assert controller.returncode == -signal.SIGKILL
        wait_until(lambda: not processes() and not list(sim.folder.glob("rackvet*")), "nothing is left", 50)


def test_only_a_burn_in_outlives_its_controller():
    def is_brief(runbook, *only, **variables):
        return prepare(
            runbook, Selection(local=True), Choices(only=only, variables=variables), Settings(scheduler="none")
        ).is_brief

    assert is_brief("selftest") and is_brief("selftest", duration="1h")
    assert not any((is_brief("burn-in"), is_brief("burn-in", "ib.bandwidth")))


@pytest.mark.parametrize(("faults", "state"), [([], "COMPLETED"), (["gpu-miscalculates"], "FAILED")])
def test_the_manuals_lines_stop_a_real_job_on_a_bad_gpu(sim_node, faults, state):
    lines = re.search(r"```sh\n(rackvet run selftest --job .*?)```", (CHECKOUT / "docs/selftest.md").read_text(), re.S)
    sim = sim_node(*faults)
    variables = as_local(sim, profile="dgx-h100") | {"RACKVET_STATE_DIR": str(sim.folder / "state")}
    variables["PATH"] += f":{Path(PROGRAM).parent}:{SYSTEM_PATH}"
    exports = shlex.join(f"{name}={value}" for name, value in variables.items())
    with running_slurm(1) as slurm:
        job = slurm.submit("--exclusive", "--gres=gpu:8", script=f"set -e\nexport {exports}\n{lines[1]}echo working")
        wait_until(lambda: slurm.job_state(job) in ("COMPLETED", "FAILED"), "the job has ended", 200)
        printed = (slurm.folder / f"job-{job}.out").read_text()
        assert (slurm.job_state(job), "working" in printed) == (state, not faults), printed
    assert ("SM 77" in printed, "UNKNOWN" in printed) == (bool(faults), False), printed
    assert (sim.folder / "burns").exists()
