"""Which playbook a result gets, and what counts as a repair."""

import re
from dataclasses import replace
from functools import cache

import pytest

from rackvet.config.plugins import load_checks
from rackvet.model.recording import RecordedCheck, RecordedPlan
from rackvet.model.result import Action, Result, Status
from rackvet.model.step import Step
from rackvet.repair import outage, remedies
from rackvet.repair.candidates import check_name
from rackvet.repair.journal_writer import Journal, Stopped
from rackvet.repair.remedies import RESTARTS, prescribe
from rackvet.repair.rules import Rule, rules
from rackvet.store.database import Database
from tests.support.commands import rackvet

built_in = cache(lambda: load_checks(None))


def failure(code, action, summary="in other words"):
    return Result(Status.FAIL, summary, action=Action(action), node="dgx01", check=code.partition("/")[0], code=code)


@pytest.fixture
def treat(tmp_path):
    def treatment(*results):
        steps = {result.check: Step(result.check, built_in()[result.check]) for result in results}
        return prescribe(results, steps, Journal(Database(tmp_path)), set(RESTARTS), False)

    return treatment


def names(treatment):
    return [remedy.name for remedy in treatment.remedies]


@pytest.mark.parametrize(
    ("code", "action", "old_summary", "playbook"),
    [
        ("nvlink.fabric_manager/version-mismatch", "fix-config", "1, but the driver is 2", "align-fabric-manager"),
        ("dcgm.diag/fabric-down", "restart-service", "the NVLink fabric is not up", "restart-fabric-manager"),
        ("gpu.settings/persistence-off", "fix-config", "persistence mode is off", "enable-persistence"),
        ("host.mounts/gives-error", "fix-config", "a mounted file system gives an error: stale", "remount"),
        ("host.mounts/not-mounted", "fix-config", "a file system is not mounted", "remount"),
    ],
)
def test_a_rule_goes_by_the_code_and_by_the_wording_only_where_there_is_none(
    treat, code, action, old_summary, playbook
):
    new, worded = failure(code, action), failure(code, action, old_summary)
    stored, plugins = replace(worded, code=None), replace(worded, code=f"{new.check}/problem")
    assert [names(treat(result)) for result in (new, stored, plugins)] == [[playbook]] * 3
    assert names(treat(replace(worded, code=f"{new.check}/another"))) == []


def test_each_code_of_a_rule_is_one_that_a_check_documents():
    for rule in (rule for rule in (*rules().repairs, *rules().unsettled) if rule.code):
        docs = (check.doc for name, check in built_in().items() if rule.check in ("*", name))
        assert any(re.search(rf"[\[ ]{rule.code}[\],]", doc) for doc in docs), rule


def test_a_sites_rule_that_has_only_a_summary_still_matches():
    rule = Rule(check="host.mounts", summary="*is not mounted")
    worded = failure("host.mounts/not-mounted", "fix-config", "it is not mounted")
    assert (rule.matches("host.mounts", worded), rule.matches("host.mounts", replace(worded, summary="x"))) == (
        True,
        False,
    )


@pytest.mark.parametrize("recorded_name", ["gpu.count", ""])
def test_a_checks_name_is_found_under_another_id(recorded_name):
    runbook = {"checks": [{"id": "shell", "run": "true"}, {"id": "eight", "use": " GPU.count"}]}
    plan = RecordedPlan(runbook, {"eight": RecordedCheck("", {}, (), name=recorded_name)}, {}, {}, {}, {})
    assert [check_name(plan, id_) for id_ in ("eight", "shell", "gpu.xid")] == ["gpu.count", "shell", "gpu.xid"]


def test_only_a_power_cycle_depends_on_the_bmc(treat):
    silent = failure("bmc.reachable/silent", "inspect-hardware")
    assert names(treat(silent, failure("gpu.count/missing", "reboot"))) == ["reboot"]
    assert names(treat(silent, failure("host.services/not-running", "restart-service"))) == ["restart-service"]
    dead = treat(silent, failure("node.reachable/no-answer", "inspect-hardware"))
    assert (names(dead), "bmc.reachable rules that out" in "".join(dead.left)) == ([], True)


@pytest.mark.parametrize("check", ["gpu.memory", "dcgm.diag"])
def test_a_reset_falls_back_on_a_reboot_and_a_reboot_on_nothing(treat, check):
    (reset,) = treat(failure(f"{check}/needs-reset", "reset-gpu")).remedies
    (reboot,) = treat(failure("gpu.count/missing", "reboot")).remedies
    assert (reset.name, reset.fallback.name, reboot.fallback) == ("reset-gpu", "reboot", None)


@pytest.mark.parametrize(
    ("options", "played"),
    [(["--allow", "reboot"], ["collect-bug-report", "reset-gpu", "reboot"]), ([], ["collect-bug-report", "reset-gpu"])],
)
def test_a_refused_reset_is_followed_by_a_reboot_where_that_is_allowed(site, scheduler, monkeypatch, options, played):
    def playbook(node):
        if site.played[-1][1] == "reset-gpu":
            raise Stopped("the GPU is in use by another client")
        site.mend(node)

    toy_rules = rules().model_copy(update={"repairs": [Rule(action="reset-gpu", playbooks=("reset-gpu", "reboot"))]})
    monkeypatch.setattr(remedies, "rules", lambda: toy_rules)
    site.on_playbook = playbook
    site.plant("dgx01", "boot", action="reset-gpu")
    site.audit()
    done = rackvet("repair", "last", "--apply", *options)
    assert ([name for _, name in site.played], done.code == 0, not scheduler.drained) == (played, *[bool(options)] * 2)


@pytest.mark.parametrize("error", [Stopped("it ran no task"), KeyboardInterrupt()])
def test_a_playbook_that_did_not_run_to_its_end_is_never_counted(site, scheduler, monkeypatch, error):
    def cut_short(*_):
        raise error

    site.audit("dgx01")
    with monkeypatch.context() as patch:
        patch.setattr(outage, "run_playbook", cut_short)
        assert not any("inspected" in rackvet("repair", "last", "--apply").out for _ in range(3))
    assert (rackvet("repair", "last", "--apply").code, site.played) == (0, [("dgx01", "restart-dcgm")])


@pytest.mark.slow
@pytest.mark.parametrize("repairs", [2, 3])
def test_with_no_scheduler_resume_checks_the_node_and_clears_its_count(make_site, repairs):
    site = make_site(1, "none")

    def is_repaired():
        site.audit("dgx01")
        return rackvet("repair", "last", "--apply").code == 0

    assert [is_repaired() for _ in range(repairs)] == [True, True, False][:repairs]
    site.plant("dgx01")
    assert rackvet("resume", "-w", "dgx01", "--apply").code == 1
    site.mend("dgx01")
    assert rackvet("resume", "-w", "dgx01", "--apply").code == 0
    assert "no repair to clear" in rackvet("resume", "-w", "dgx01").out
    assert [is_repaired() for _ in range(3)] == [True, True, False]
