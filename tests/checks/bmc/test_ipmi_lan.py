"""The checks against a real IPMI BMC, through the real ipmitool."""

import shutil
import subprocess
from dataclasses import replace

import pytest

from rackvet_checks.bmc.reachable import reachable
from tests.support.bmc import audit, problems
from tests.support.ipmi import PASSWORD, ipmi_lab
from tests.support.judging import judge, only
from tests.support.redfish import ask

pytestmark = pytest.mark.slow


@pytest.fixture
def lab(tmp_path):
    with ipmi_lab(tmp_path) as running:
        yield running


def test_healthy_then_powered_off(lab):
    assert [(r.status, r.observed) for r in audit(lab.bmc)] == [("pass", "on"), ("pass", 4), ("pass", 2), ("pass", 0)]
    lab.set_power(False)
    assert [(r.status, r.observed) for r in audit(lab.bmc)[:2]] == [("pass", "off"), ("skip", None)]


def test_a_critical_sensor_fails_and_its_event_outlasts_it(lab):
    logged = ("bmc.events", "warn", "Temperature TEMP_GPU0")
    lab.set_reading("TEMP_GPU0", 85)
    assert problems(audit(lab.bmc)) == {("bmc.sensors", "warn", "TEMP_GPU0")}
    lab.set_reading("TEMP_GPU0", 95)
    assert problems(audit(lab.bmc)) == {("bmc.sensors", "fail", "TEMP_GPU0"), logged}
    lab.set_reading("TEMP_GPU0", 40)
    assert problems(audit(lab.bmc)) == {logged}


def test_a_failed_supply_is_seen_although_its_status_is_ok(lab):
    lab.fail_supply(1)
    expected = {("bmc.power", "warn", "PSU 1"), ("bmc.events", "warn", "Power Supply STATUS_PSU1")}
    assert problems(audit(lab.bmc)) == expected


@pytest.mark.parametrize(
    ("settings", "summary"),
    [
        ({"password": "wrong"}, "the BMC refused the login"),
        ({"user": "nobody"}, "the BMC refused the login"),
        ({"ipmi_cipher": 17}, "the BMC refused the IPMI cipher suite"),
    ],
)
def test_a_refused_login_is_unknown(lab, settings, summary):
    result = audit(replace(lab.bmc, **settings))[0]
    assert (result.status, result.summary) == ("unknown", summary)


@pytest.mark.parametrize(
    ("seconds", "status", "code"),
    [(12, "fail", "silent"), (0.6, "warn", "slow")],
    ids=["it had a fair wait", "the deadline comes first"],
)
def test_a_silent_bmc(lab, seconds, status, code):
    lab.freeze()
    result = audit(lab.bmc, seconds=seconds)[0]
    assert (result.status, result.short_code) == (status, code)


@pytest.mark.parametrize(("delay", "seconds", "status"), [(1.5, 29, "pass"), (8, 14, "warn")])
def test_a_bmc_whose_every_answer_is_late_neither_fails_nor_seems_to_refuse(lab, delay, seconds, status):
    with lab.late_by(delay) as bmc:
        assert only(judge(reachable, ask(replace(bmc, ipmi_cipher=3), reachable, seconds=seconds))).status == status


def test_commands_only_read_and_hold_no_password(lab, monkeypatch):
    commands, real = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda argv, **how: commands.append(" ".join(argv)) or real(argv, **how))
    audit(lab.bmc)
    assert len(commands) == 7
    assert all("-L USER" in command and PASSWORD not in command and "clear" not in command for command in commands)


def test_no_ipmitool_on_the_controller_is_unknown(lab, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    result = audit(lab.bmc)[0]
    assert result.status == "unknown"
    assert "Install ipmitool" in result.advice
