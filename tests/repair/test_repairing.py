"""The course of a repair."""

import pytest

from rackvet.config.plugins import load_checks
from rackvet.model.journal import Deed, Ending, Fault
from rackvet.model.result import Action, Result, Status
from rackvet.model.step import Step
from rackvet.repair import node_repair, outage
from rackvet.repair.checking import Examiner
from rackvet.repair.journal_writer import Journal, Stopped
from rackvet.repair.remedies import Remedy, prescribe
from rackvet.store.database import Database
from tests.support.commands import rackvet

CYCLE = [("dgx01", deed, "done") for deed in ("repair", "drain", "playbook", "resume")]


def repair(*options):
    return rackvet("repair", "last", "--apply", *options)


def raising(error):
    def step(*_):
        raise error

    return step


def test_each_action_is_journalled_before_and_after(site, scheduler):
    during = []
    site.on_playbook = lambda node: (during.extend([site.journal(), list(scheduler.drained)]), site.mend(node))
    site.audit("dgx01")
    assert (repair().code, scheduler.drained, site.journal()) == (0, {}, CYCLE)
    assert during == [[("dgx01", "repair", "unfinished"), CYCLE[1], ("dgx01", "playbook", "unfinished")], ["dgx01"]]
    history = rackvet("history", "-w", "dgx01", "--format", "json").json
    assert all(entry["who"] and entry["why"] and entry["started"] <= entry["ended"] for entry in history["journal"])
    assert "playbook restart-dcgm" in rackvet("history").out
    assert "playbook" not in rackvet("history", "-w", "dgx02").out


def test_last_still_names_the_run_that_was_acted_on(site, scheduler):
    site.audit("dgx01", "dgx02")
    assert [repair("-w", node).code for node in ("dgx01", "dgx02")] == [0, 0]
    assert len(site.played) == 2


@pytest.mark.parametrize(("status", "code"), [("pass", 0), ("unknown", 1), ("skip", 1)])
def test_a_fault_that_is_not_confirmed_gets_no_action(site, scheduler, status, code):
    site.audit("dgx01")
    site.plant("dgx01", status=status)
    assert (repair().code, scheduler.drained, site.played) == (code, {}, [])


def test_a_fault_that_now_needs_a_reboot_needs_its_permission(site, scheduler):
    site.audit("dgx01")
    site.plant("dgx01", action="reboot")
    assert ("needs --allow reboot" in repair().out, site.played) == (True, [])


def test_a_busy_node_is_waited_for_and_holds_up_no_other(site, scheduler, monkeypatch):
    scheduler.set("dgx01", busy=True, jobs=("7",))
    monkeypatch.setattr(outage.time, "sleep", lambda _: site.played and scheduler.set("dgx01", busy=False))
    site.audit("dgx01", "dgx02")
    done = repair("--max-nodes", 2)
    assert (done.code, "waiting for job 7" in done.out) == (0, True)
    assert [node for node, _ in site.played] == ["dgx02", "dgx01"]


@pytest.mark.parametrize("change", [{"drained": False, "reason": None}, {"reason": "bad fan"}])
def test_no_playbook_runs_once_the_drain_is_no_longer_ours(site, scheduler, change):
    scheduler.set("dgx01", busy=True)
    site.audit("dgx01")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            outage.time, "sleep", lambda _: scheduler.drained and scheduler.set("dgx01", busy=False, **change)
        )
        assert (repair().code, site.played) == (1, [])


def test_with_no_scheduler_a_node_at_work_gets_no_repair(make_site):
    site = make_site(2, "none")
    site.audit("dgx01")
    (site.folder / "at-work").touch()
    assert [repair().code for _ in range(3)] == [1, 1, 1]
    (site.folder / "at-work").unlink()
    assert repair().code == 0
    assert [name for _, name in site.played] == ["require-idle"] * 4 + ["restart-dcgm"]


@pytest.mark.parametrize("outcome", ["no help", "playbook fails", "another failure", "blind", "just booted"])
def test_only_a_pass_resumes(site, scheduler, outcome):
    def playbook(node):
        if outcome != "no help":
            site.mend(node)
        if outcome == "playbook fails":
            raise Stopped("the playbook failed")
        status = {"another failure": "fail", "blind": "unknown", "just booted": "warn"}.get(outcome, "pass")
        site.plant(node, "cable", status, summary="a link is down, but the node has just booted")

    site.on_playbook = playbook
    site.audit("dgx01")
    assert (repair().code, list(scheduler.drained)) == (1, ["dgx01"])
    site.mend("dgx01")
    assert (repair().code, scheduler.drained, len(site.played)) == (0, {}, 1)


@pytest.mark.parametrize("comes_up", [True, False])
def test_after_a_reboot_a_link_gets_time_to_come_up(site, scheduler, monkeypatch, comes_up):
    verify = Examiner.verify
    monkeypatch.setattr(outage, "SETTLE_SECONDS", 20 if comes_up else 0.1)
    monkeypatch.setattr(Examiner, "verify", lambda *a: (verify(*a), comes_up and site.mend("dgx01"))[0])
    site.on_playbook = lambda node: (site.mend(node), site.plant(node, "cable"))
    site.plant("dgx01", "boot", action="reboot")
    site.audit()
    assert (repair("--allow", "reboot").code == 0, not scheduler.drained) == (comes_up, comes_up)


def test_a_repair_does_not_resume_a_node_that_is_also_held_for_another_runbook(site, scheduler):
    nightly = site.folder / "nightly.yml"
    nightly.write_text("checks: [{id: extra, use: planted, with: {name: extra}}]")
    site.plant("dgx01", "extra")
    rackvet("run", nightly, "-w", "dgx01")
    rackvet("drain", "last", "--apply")
    site.audit("dgx01")
    assert ("also drained for" in repair().out, len(site.played), list(scheduler.drained)) == (True, 1, ["dgx01"])
    assert rackvet("resume", "-w", "dgx01", "--runbook", nightly, "--apply").code == 0
    site.audit()
    assert repair().out.splitlines()[1:] == ["Nothing to do."]


def test_verification_is_the_whole_audit_less_what_the_site_disabled(site, scheduler):
    nightly = site.folder / "nightly.yml"
    nightly.write_text("extends: toy.yml\nchecks: [{id: boot, enabled: false}]")
    site.plant("dgx01")
    site.on_playbook = lambda node: (site.mend(node), site.plant(node, "boot"), site.plant(node, "cable"))
    rackvet("run", nightly, "-w", "dgx01", "--only", "service")
    assert repair().out.endswith("is still unfit, and stays drained: cable: it has stopped\n")


@pytest.mark.parametrize("moment", ["playbook", "verification"])
def test_an_interrupted_repair_is_picked_up_after_a_clean_audit(site, scheduler, moment):
    site.audit("dgx01")
    with pytest.MonkeyPatch.context() as patch:
        target = (site, "on_playbook") if moment == "playbook" else (Examiner, "verify")
        patch.setattr(*target, raising(KeyboardInterrupt))
        assert (repair().code, list(scheduler.drained)) == (130, ["dgx01"])
    site.mend("dgx01")
    site.audit()
    done = repair()
    assert (done.code, "was not finished" in done.out, scheduler.drained, len(site.played)) == (0, True, {}, 1)
    assert repair().out.splitlines()[1:] == ["Nothing to do."]


def test_an_unverified_node_that_someone_resumed_is_checked_and_drained_again(site, scheduler):
    site.on_playbook = raising(KeyboardInterrupt)
    site.audit("dgx01")
    repair()
    scheduler.resume("dgx01")
    site.mend("dgx01")
    site.audit()
    site.plant("dgx01", "cable")
    assert repair().code == 1
    assert "cable" in scheduler.drained["dgx01"]


def test_a_scheduler_that_goes_down_midway_leaves_the_repair_for_the_next(site, scheduler):
    site.on_playbook = lambda node: (site.mend(node), setattr(scheduler, "is_down", True))
    site.audit("dgx01")
    assert (repair().code, list(scheduler.drained)) == (3, ["dgx01"])
    scheduler.is_down = False
    site.audit()
    assert (repair().code, scheduler.drained) == (0, {})


@pytest.mark.slow
def test_a_fault_that_returns_after_two_repairs_is_escalated(site, scheduler):
    codes = []
    for _ in range(4):
        site.audit("dgx01")
        codes.append(repair().code)
    assert (codes, len(site.played)) == ([0, 0, 1, 1], 2)
    assert scheduler.drained["dgx01"].startswith("rackvet: inspect-hardware: service")
    (summary,) = (site.folder / "state" / "vendor").glob("*.txt")
    assert summary.read_text().count("restart-dcgm, done") == 2

    site.mend("dgx01")  # by a technician
    assert rackvet("resume", "-w", "dgx01", "--apply").code == 0
    site.audit("dgx01")
    assert (repair().code, len(site.played)) == (0, 3)


def test_a_fault_that_shows_only_beside_peers_is_confirmed_and_verified_beside_them(site, scheduler):
    site.plant("dgx01", status="odd")
    site.audit()
    site.on_playbook = lambda node: None
    assert (repair().code, list(scheduler.drained)) == (1, ["dgx01"])
    site.on_playbook = site.mend
    assert (repair().code, scheduler.drained, len(site.played)) == (0, {}, 2)


def test_the_second_repair_takes_the_stronger_playbook_if_it_is_allowed(tmp_path, monkeypatch):
    monkeypatch.setenv("RACKVET_STATE_DIR", str(tmp_path))
    lost = Result(Status.FAIL, "7 of 8 GPUs", action=Action.REBOOT, node="dgx01", check="gpu.count")
    steps = {"gpu.count": Step("gpu.count", load_checks(None)["gpu.count"])}
    journal = Journal(Database())

    def names(*allowed):
        return [remedy.name for remedy in prescribe([lost], steps, journal, set(allowed), False).remedies]

    assert names("reboot", "power-cycle") == ["reboot"]
    journal.begin("dgx01", Deed.PLAYBOOK, "", "", [Fault.of(lost)], "reboot").end(Ending.DONE, "")
    assert (names("reboot", "power-cycle"), names("reboot"), names()) == (["power-cycle"], ["reboot"], [])


def test_a_node_that_needs_a_technician_is_only_drained(site, scheduler):
    site.plant("dgx01", "cable", action="inspect-hardware")
    site.audit("dgx01")
    assert (repair().code, site.played, list(scheduler.drained)) == (1, [], ["dgx01"])
    entries = site.journal()
    assert ("nothing more to do" in repair().out, site.journal()) == (True, entries)


def test_a_warning_is_repaired_only_when_asked(site, scheduler):
    site.plant("dgx01", status="warn")
    site.audit()
    assert ("--strict" in repair().out, site.played) == (True, [])
    assert (repair("--strict").code, site.journal()) == (0, CYCLE)


def test_a_sites_playbook_is_found_beside_its_runbook(site, scheduler, monkeypatch):
    nightly = site.folder / "nightly.yml"
    nightly.write_text("extends: toy.yml\nchecks:\n  - id: boot\n    remedy: {playbook: ours.yml}\n")
    missing = rackvet("lint", nightly)
    assert (missing.code, "nightly.yml:4: there is no playbook" in missing.err + missing.out) == (2, True)
    (site.folder / "ours.yml").touch()
    site.plant("dgx01", "boot", action="reboot")
    monkeypatch.chdir(site.folder)
    rackvet("run", "nightly.yml", "-w", "dgx01")
    monkeypatch.chdir("/")
    assert ("needs --allow reboot" in repair().out, site.played) == (True, [])
    assert (repair("--allow", "reboot").code, site.played[1:]) == (0, [("dgx01", "ours")])
    assert site.played[0] == ("dgx01", "collect-bug-report")


def test_a_nodes_text_reaches_no_template():
    subjects = ["/home", "/{{ 6 * 7 }}", "/{% if x %}", "/home"]
    remedy = Remedy(None, tuple(Result(Status.FAIL, "", subject) for subject in subjects))
    assert remedy.variables["rackvet_subjects"] == ["/home"]


def test_an_unverified_node_is_drained_again_even_if_it_cannot_be_checked(site, scheduler):
    site.on_playbook = raising(KeyboardInterrupt)
    site.audit("dgx01")
    repair()
    scheduler.resume("dgx01")
    site.plant("dgx01", status="unknown")
    assert (repair().code, list(scheduler.drained), len(site.played)) == (1, ["dgx01"], 1)


def test_a_fault_is_confirmed_again_after_other_nodes_have_had_their_turn(site, scheduler, monkeypatch):
    monkeypatch.setattr(node_repair, "CONFIRMED_SECONDS", 0)
    site.on_playbook = lambda node: (site.mend("dgx01"), site.mend("dgx02"))
    site.audit("dgx01", "dgx02")
    assert (repair("--max-nodes", 2).code, site.played, scheduler.drained) == (0, [("dgx01", "restart-dcgm")], {})


def test_with_no_scheduler_work_that_starts_during_one_playbook_stops_the_next(make_site):
    site = make_site(1, "none")
    site.runbook.write_text(site.runbook.read_text().replace("power-cycle", "remount"))
    site.on_playbook = lambda node: (site.folder / "at-work").touch()
    site.plant("dgx01", "power")
    site.audit("dgx01")
    assert "may be at work" in repair().out
    assert [name == "require-idle" for _, name in site.played] == [True, False, True]
