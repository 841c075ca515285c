"""A burn-in on a real sshd, whose connection drops, whose controller dies, or that is interrupted."""

import json
import os
import signal
import subprocess
from contextlib import suppress

import pytest

from rackvet.report.progress import Stages
from rackvet_checks.burnin.nccl_trial import Member, trial_probe
from rackvet_sim.cluster import Cluster
from tests.support.collecting import PATIENCE, processes, report_of, start_cli
from tests.support.commands import rackvet
from tests.support.offline import write
from tests.support.required import wait_until
from tests.support.slurm import running_slurm
from tests.support.sshd import Sshd

pytestmark = pytest.mark.slow

# Waits for the test's word, and notes what became of it. After TERM nobody reads its output, so the shell's
# "Terminated" would end it with SIGPIPE before the trap could run.
SLOW_BURN = """\
#!/bin/sh
trap 'echo TERM >>"$HOME/events"' TERM
echo started >>"$HOME/events"
until [ -e "$HOME/go" ] || [ ! -d "$HOME" ]; do sleep 0.1; done 2>/dev/null
exec gpu_burn "$@"
"""


class Site:
    def __init__(self, folder, lab):
        self.folder = folder
        self.cluster = Cluster.create(folder / "cluster", 2)
        self.homes = [self.cluster.node(name).folder for name in self.cluster.names]
        self.config = lab.serve(self.cluster)
        self.started = []
        self.configure(scheduler="none")
        for name, home in zip(self.cluster.names, self.homes, strict=True):
            lab.set_login(name, environment=self.cluster.node(name).environment, first=f"echo $PPID >{home}/sshd")
        (folder / "slow_burn").write_text(SLOW_BURN)
        (folder / "slow_burn").chmod(0o755)

    def configure(self, **settings):
        self.config.write_text(json.dumps({**json.loads(self.config.read_text()), **settings}))

    def burn(self, *more):
        """Returns once every node is under load."""
        tool = f"gpu_burn={self.folder}/slow_burn"
        process = self.start("burn-in", "--only", "gpu.burn", "--only", "burnin.*", "--var", tool, *more)
        wait_until(lambda: all(self.events()), "the load runs", PATIENCE)
        return process

    def start(self, *arguments):
        self.started.append(start_cli("run", *arguments))
        return self.started[-1]

    def events(self):
        return [(home / "events").read_text().split() if (home / "events").exists() else [] for home in self.homes]

    def let_end(self):
        for home in self.homes:
            (home / "go").touch()

    def assert_clean(self):
        assert not list(self.cluster.folder.glob("nodes/*/rackvet-*"))
        wait_until(lambda: not processes(lambda words: str(self.folder) in " ".join(words)), "no process is left")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with Sshd(tmp_path_factory.mktemp("sshd"), ["dgx01", "dgx02"]) as running:
        yield running


@pytest.fixture
def site(tmp_path, lab, monkeypatch):
    site = Site(tmp_path, lab)
    monkeypatch.setenv("RACKVET_CONFIG", str(site.config))
    monkeypatch.setenv("RACKVET_STATE_DIR", str(tmp_path / "state"))
    yield site
    site.let_end()
    for process in site.started:
        with process, suppress(ProcessLookupError):
            process.terminate()


def verdicts(results, check):
    return [result["status"] for (_, name), result in results.items() if name == check]


def test_the_load_outlives_its_connection_and_keeps_a_second_burn_in_off(site, lab):
    first = site.burn()
    logins = lab.logins
    for home in site.homes:
        os.kill(int((home / "sshd").read_text()), signal.SIGKILL)  # the lab's sshd, for this one session
    wait_until(lambda: lab.logins >= logins + 2, "rackvet has logged in again", PATIENCE)

    second = rackvet("run", "burn-in", "-w", "dgx02", "--only", "gpu.burn", "--format", "json")
    refusal = "not loaded: another intrusive test holds the node"
    assert (second.code, [finding["summary"] for finding in second.json["findings"]]) == (3, [refusal])
    assert "still going" in rackvet("run", "--resume", "last").err

    site.let_end()
    code, results = report_of(first)
    assert (code, verdicts(results, "gpu.burn"), site.events()) == (0, ["pass"] * 2, [["started"]] * 2)
    site.assert_clean()


def test_another_process_finishes_the_run_of_one_that_was_killed(site):
    first = site.burn("--only", "ib.bandwidth")
    first.kill()
    run_id = first.communicate()[1].split("--resume ")[1].split()[0]
    site.let_end()

    site.configure(vars={"duration": "2h"})
    changed = rackvet("run", "--resume", run_id)
    assert (changed.code, "other nodes or commands" in changed.err) == (2, True)
    site.configure(vars={})

    done = rackvet("run", "--resume", run_id, "--format", "json")
    passed = [result["check"] for result in done.json["results"] if result["status"] == "pass"]
    assert (done.code, done.json["run_id"], site.events()) == (0, run_id, [["started"]] * 2)
    assert [passed.count(check) for check in ("gpu.burn", "ib.bandwidth", "burnin.errors")] == [2, 2, 2]
    assert rackvet("run", "--resume", run_id).code == 2
    site.assert_clean()


def test_ctrl_c_stops_the_load_on_every_node_with_term_however_often_it_is_pressed(site):
    process = site.burn()
    process.send_signal(signal.SIGINT)
    wait_until(lambda: all("TERM" in events for events in site.events()), "each load is told to stop", PATIENCE)
    process.send_signal(signal.SIGINT)
    site.let_end()
    code, results = report_of(process)
    assert (code, [events[:2] for events in site.events()]) == (130, [["started", "TERM"]] * 2)
    assert (verdicts(results, "burnin.ready"), verdicts(results, "gpu.burn")) == (["pass"] * 2, ["unknown"] * 2)
    site.assert_clean()


def test_real_slurm_decides_which_nodes_get_load_and_gets_back_one_that_passed(site, monkeypatch):
    site.configure(scheduler=None)  # it is found without being named

    def ready(*options):
        report = rackvet("run", "burn-in", "--only", "burnin.ready", "--format", "json", *options).json
        return [result["summary"] for result in report["results"] if result["check"] == "burnin.ready"]

    with running_slurm(nodes=2) as slurm, slurm.in_use():
        slurm.drain("dgx01", "new")
        assert ready() == ["the node is idle and drained", "not loaded: the scheduler could still give the node a job"]
        job = slurm.start_job("dgx02", "--exclusive")
        assert ready("-w", "dgx02") == ["not loaded: the node has jobs"]
        assert ready("--job", job) == [f"the node is idle and in the caller's job {job}"]
        launch = trial_probe(("dgx02",), Member(3, 0, job), "echo", ()).command
        ranks = subprocess.run(["sh", "-c", launch], capture_output=True, text=True, timeout=PATIENCE).stdout
        assert ranks.splitlines() == ["-b 8G -e 8G -c 1 -g 1"] * 3

        stages = []
        monkeypatch.setattr(Stages, "note", lambda _, node, stage, seconds: stages.append(stage.split()[0]))
        soak = write(site.folder / "soak.yml", "checks: [{use: burnin.ready}, {use: gpu.burn, needs: [burnin.ready]}]")
        done = rackvet("resume", "-w", "dgx01", "--runbook", soak, "--take-over", "--apply")
        assert (done.code, slurm.state("dgx01")[1], stages[-2:]) == (0, "none", ["gpu.burn", "done"])
