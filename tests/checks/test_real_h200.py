"""The audit, the gate and triage on a healthy H200 in a virtual machine, replayed behind a real sshd."""

import json
from contextlib import contextmanager

import pytest

from rackvet_checks.burnin.errors import errors
from rackvet_checks.burnin.ready import ready
from tests.support.commands import installed, rackvet
from tests.support.gate import as_local
from tests.support.h200 import BUSY, IDLE, h200_node
from tests.support.judging import collect, judge, only, view
from tests.support.operator import move_driver_to_the_operator
from tests.support.sshd import Sshd


@contextmanager
def served(folder, report, change=lambda node: None):
    """Gives the site's settings."""
    node = h200_node(folder / "cluster", report)
    change(node)
    with Sshd(folder / "lab", [node.name]) as lab:
        lab.set_login(node.name, environment=node.environment)
        hosts = {"all": {"hosts": {node.name: {"rackvet_sysroot": str(node.sysroot)}}}}
        (folder / "hosts.json").write_text(json.dumps(hosts))
        (folder / "config.yml").write_text(json.dumps({"inventory": "hosts.json", "ssh_config": str(lab.ssh_config)}))
        yield folder / "config.yml"


@pytest.fixture(autouse=True)
def _own_history(tmp_path, monkeypatch):
    monkeypatch.setenv("RACKVET_STATE_DIR", str(tmp_path / "state"))


def problems(report):
    found = (result for result in report["results"] if result["status"] not in ("pass", "skip"))
    return {(result["status"], result["check"], result["action"]) for result in found}


def statuses(report):
    return {result["check"]: result["status"] for result in report["results"]}


@pytest.mark.slow
@pytest.mark.parametrize("smi", [IDLE, BUSY], ids=["idle", "busy"])
def test_the_audit(tmp_path, smi):
    with served(tmp_path, smi) as settings:
        report = rackvet("--config", settings, "run", "audit", "--format", "json").json
    assert problems(report) == {("warn", "gpu.xid", "check-application")}  # the recorded job indexed out of range
    found = statuses(report)
    assert {found[f"gpu.{name}"] for name in ("driver", "count", "memory", "power", "throttle", "pcie")} == {"pass"}
    assert found["nvlink.links"] == found["nvlink.errors"] == "skip"


@pytest.mark.slow
def test_triage(tmp_path):
    with served(tmp_path, IDLE) as settings:
        report = rackvet("--config", settings, "triage", "-w", "dgx01", "--sample", "2s", "--format", "json").json
    assert problems(report) == set()
    assert statuses(report)["nvlink.links"] == "skip"


@pytest.mark.slow
def test_the_gate(tmp_path):
    environment = as_local(h200_node(tmp_path / "cluster"), vars={})
    done = installed("gate", "--budget", "60s", env=environment)
    assert done.code == 0
    assert "unknown" not in done.out.lower()
    assert "gpu.xid" in done.out


@pytest.mark.parametrize(("profile", "status"), [("generic", "pass"), ("dgx-h100", "unknown")])
def test_the_burn_in_reads_its_errors_unless_nvlinks_are_due(tmp_path, profile, status):
    node = h200_node(tmp_path / "cluster")
    before, after = collect(ready, node), collect(errors, node)
    seen = view({**before._evidence, **after._evidence}, profile=profile, now=after.now, boot_id=after.boot_id)
    assert only(judge(errors, seen)).status == status


@pytest.mark.slow
@pytest.mark.parametrize("command", [("run", "audit"), ("triage", "-w", "dgx01", "--sample", "2s")], ids=" ".join)
def test_with_the_gpu_operators_driver(tmp_path, command):
    with served(tmp_path, IDLE, move_driver_to_the_operator) as settings:
        report = rackvet("--config", settings, *command, "--format", "json").json
    assert {check for _, check, _ in problems(report)} <= {"gpu.xid"}
    assert statuses(report)["gpu.driver"] == "pass"
