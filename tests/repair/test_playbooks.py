"""The shipped playbooks, through real ansible-runner, on simulated nodes. See tests/sim/test_confine.py."""

import os
import zipfile
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
import yaml

from rackvet.collect.ansible import Ansible
from rackvet.collect.ssh_config import SshConfig
from rackvet.config.plugins import load_checks
from rackvet.config.selection import Selection
from rackvet.config.settings import load_settings
from rackvet.config.shipped import shipped
from rackvet.engine.audit import run_plan
from rackvet.engine.plan import make_plan, prepare
from rackvet.model.choices import Choices
from rackvet.repair import outage
from rackvet.repair.candidates import own_problems
from rackvet.repair.journal_writer import Journal, Stopped
from rackvet.repair.remedies import RESTARTS, prescribe
from rackvet.repair.rules import rules, shipped_playbook
from rackvet.repair.run_playbook import run_playbook
from rackvet.store.database import Database
from rackvet_sim import demo
from rackvet_sim.cluster import known_faults
from tests.support.commands import installed, rackvet

pytestmark = pytest.mark.slow

NODE = "dgx01"
MENDED_BY = {
    "fabric-manager-old": "align-fabric-manager",
    "service-down": "restart-service",
    "persistence-off": "enable-persistence",
    "peermem-missing": "load-peermem",
    "clock-unsynced": "resync-clock",
    "mount-stale": "remount",
    "mount-missing": "remount",
    "remap-pending": "reset-gpu",
    "xid-79": "reboot",
}


class Bench:
    def __init__(self, running):
        self.cluster = running.cluster
        self.settings = load_settings(None)
        self.plan = prepare("audit", Selection(), Choices(), self.settings)
        self.node = self.plan.nodes[0]
        self.ansible = Ansible(self.plan.inventory.source, SshConfig(self.settings.ssh_config))

    def remedy(self, fault):
        self.cluster.plant(NODE, fault)
        self.cluster.wait_until_followed()
        plan = self.plan
        plan = make_plan(
            plan.runbook, plan.nodes, plan.inventory, Choices((known_faults()[fault].check,)), self.settings
        )
        results = own_problems(run_plan(plan, self.settings, warn=print, store=False).run, NODE)
        steps = {step.id: step for step in plan.steps}
        (remedy,) = prescribe(results, steps, Journal(Database()), set(RESTARTS), False).remedies
        self.cluster.mend(NODE, fault)
        return remedy

    def play(self, playbook, bmc=None, **variables):
        self.cluster.wait_until_followed()
        run_playbook(self.ansible, playbook, self.node, variables, bmc, lambda task: None)

    @property
    def faults(self):
        return self.cluster.node(NODE).faults.keys() - {"rebooted"}


@pytest.fixture(scope="module")
def running():
    with demo.running(1, "dgx-h100", []) as cluster, mock.patch.dict(os.environ, cluster.environment):
        yield Bench(cluster)


@pytest.fixture
def bench(running):
    yield running
    for fault in running.cluster.node(NODE).faults:
        running.cluster.mend(NODE, fault)
    running.cluster.wait_until_followed()


def test_the_table_names_real_checks_probes_and_playbooks(bench):
    every = [*rules().repairs, *rules().evidence, *rules().hindrances]
    assert {rule.check for rule in every if "*" not in rule.check} <= load_checks(None).keys()
    assert {probe for probe, _ in rules().identity.values()} <= {"identity"} | {
        probe.key for step in bench.plan.steps for probe in step.probes
    }
    named = {name for rule in every for name in rule.playbooks} | {rules().idle_check}
    assert named == {path.stem for path in shipped("playbooks").glob("*.yml")}


def test_each_fault_gets_the_playbook_that_mends_it(bench, tmp_path):
    remedies = {fault: bench.remedy(fault) for fault in MENDED_BY}
    assert {fault: remedy.name for fault, remedy in remedies.items()} == MENDED_BY
    plays = [{"import_playbook": str(remedy.playbook), "vars": remedy.variables} for remedy in remedies.values()]
    plays[:0] = [{"import_playbook": str(shipped_playbook(name))} for name in ("collect-bug-report", "restart-dcgm")]
    (tmp_path / "all.yml").write_text(yaml.safe_dump(plays))  # in one, since Ansible is slow to start
    for fault in MENDED_BY:
        bench.cluster.plant(NODE, fault)
    bench.play(tmp_path / "all.yml")
    assert not bench.faults
    assert (bench.cluster.node(NODE).folder / "effects").read_text().split() == [
        "bug-report",
        *("restart-nvidia-dcgm", "install-fabric-manager", "restart-nvidia-fabricmanager", "restart-slurmd"),
        *("persistence", "peermem", "clock", "mount-/home", "mount-/scratch", "reset-gpu", "reboot"),
    ]


def test_a_dead_node_is_powered_on_through_its_bmc(bench):
    remedy = bench.remedy("node-down")
    bench.cluster.plant(NODE, "node-down")
    bench.play(remedy.playbook, bench.node.bmc, rackvet_only_if_off=True)
    assert (remedy.name, bench.faults) == ("power-cycle", set())


def test_a_node_whose_gpus_are_in_use_is_not_idle(bench):
    bench.cluster.plant(NODE, "gpu-leftover")
    with pytest.raises(Stopped, match="the GPUs are in use"):
        bench.play(shipped_playbook("require-idle"))


def test_a_warning_of_nvidia_smi_is_no_process(bench, request):
    smi = bench.cluster.render(NODE).bin / "nvidia-smi"
    request.addfinalizer(partial(smi.write_text, smi.read_text()))

    def play_with(more):
        smi.write_text(f"#!/bin/sh\necho 'WARNING: infoROM'; {more}")
        bench.play(shipped_playbook("require-idle"))

    play_with("true")
    with pytest.raises(Stopped, match="the GPUs are in use: 77, python"):
        play_with("echo '77, python'")


@pytest.mark.parametrize(
    "play", ["{hosts: login, tasks: [ping: ]}", "{hosts: all, tasks: [{debug: {msg: hello}}, {ping: , when: false}]}"]
)
def test_a_playbook_that_does_nothing_is_no_repair(bench, tmp_path, play):
    (tmp_path / "ours.yml").write_text(f"- {play}")
    with pytest.raises(Stopped, match="ran no task"):
        bench.play(tmp_path / "ours.yml")


def test_hardware_to_replace_gets_a_summary_for_the_vendor(bench, monkeypatch):
    def fetch(ansible, playbook, node, variables, *_):
        Path(variables["bug_report_folder"], "report.log.gz").touch()

    monkeypatch.setattr(outage, "run_playbook", fetch)
    bench.cluster.plant(NODE, "remap-failed")
    rackvet("run", "audit")
    done = rackvet("repair", "last", "--apply")
    assert (done.code, bench.faults) == (1, {"remap-failed"})
    (path,) = (bench.cluster.folder / "state" / "vendor").glob("*.txt")
    summary, gpu = path.read_text(), bench.cluster.node(NODE).gpus[3]
    assert str(path) in done.out and "not in this run" not in summary
    for fact in (
        gpu.serial,
        gpu.uuid,
        "driver 570.124.06",
        "serial 166",
        "dcgm ",
        "collect-bug-report, done",
        "EVIDENCE",
    ):
        assert fact in summary
    evidence = summary.partition("\nEVIDENCE\n")[2]
    assert "<remapped_row_failure>Yes" in evidence and "<remapped_row_failure>No" not in evidence
    assert [other.uuid in evidence for other in bench.cluster.node(NODE).gpus] == [index == 3 for index in range(8)]
    assert f"{path.with_suffix('')}/report.log.gz" in summary
    assert f"evidence/{NODE}.json" in zipfile.ZipFile(path.with_suffix(".zip")).namelist()


def test_the_demo_repairs_a_node():
    script = "rackvet run audit; rackvet repair last --apply; rackvet run audit"
    done = installed("demo", "--nodes", 1, "--fault", "dgx01:fabric-manager-down", "--", "sh", "-c", script)
    assert done.code == 0, done.out + done.err
    assert "restart-fabric-manager: Restart the service" in done.out and "CLEARED dgx01" in done.out
