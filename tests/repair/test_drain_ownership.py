"""Whose a drain is, and `resume`."""

import pytest

from rackvet.config import selection
from rackvet.config.inventory import Inventory
from rackvet.repair.checking import Examiner
from rackvet.store.database import Database
from tests.support.commands import rackvet

COMMANDS = [["drain", "last"], ["repair", "last"], ["resume", "-w", "dgx01"]]


@pytest.fixture
def drained(site, scheduler):
    site.audit("dgx01")
    assert rackvet("drain", "last", "--apply").code == 0
    return scheduler.drained["dgx01"]


def resume(*options):
    return rackvet("resume", "-w", "dgx01", "--apply", *options)


def test_the_reason_is_one_line_that_names_the_finding(site, scheduler):
    site.plant("dgx01", summary='it "has"\nstopped\x1b[2J' + "!" * 500)
    site.audit()
    done = rackvet("drain", "last", "--apply")
    reason = scheduler.drained["dgx01"]
    assert reason.startswith("rackvet: service: it 'has' stopped") and reason.isprintable() and len(reason) < 200
    assert "\x1b" not in done.out + rackvet("history").out


def test_draining_twice_changes_nothing(site, scheduler, drained):
    site.audit()
    assert rackvet("drain", "last", "--apply").code == 0
    assert (scheduler.drained, site.journal()) == ({"dgx01": drained}, [("dgx01", "drain", "done")])


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    "theirs",
    [
        {"drained": True, "reason": "bad fan"},
        {"drained": True, "reason": "rackvet: service: it has stopped"},
        {"drained": True, "reason": None},
        {"drained": False, "reason": "set down for a new fan"},
    ],
)
def test_someone_elses_drain_is_left_alone(site, scheduler, command, theirs):
    site.audit("dgx01")
    site.mend("dgx01")
    scheduler.set("dgx01", **theirs)
    before = scheduler.nodes()
    assert "--take-over" in rackvet(*command, "--apply").out
    assert (scheduler.nodes(), site.played, site.journal()) == (before, [], [])


@pytest.mark.parametrize("command", COMMANDS)
def test_take_over_keeps_the_old_reason_in_the_journal(site, scheduler, command):
    site.audit("dgx01")
    if "resume" in command:
        site.mend("dgx01")
    scheduler.drain("dgx01", "bad fan")
    assert rackvet(*command, "--take-over", "--apply").code == 0
    assert "bad fan" not in scheduler.drained.values()
    assert "drained by root: bad fan" in rackvet("history", "-w", "dgx01").out


@pytest.mark.parametrize("reason", ["bad fan", "{ours}, and a bad fan", "{ours} : bad fan"])
def test_our_drain_is_not_ours_once_its_reason_has_changed(site, scheduler, drained, reason):
    site.mend("dgx01")
    scheduler.drain("dgx01", reason.format(ours=drained))
    assert (resume().code, list(scheduler.drained)) == (1, ["dgx01"])


def test_what_slurm_says_of_a_rebooted_node_is_nobodys_drain(site, scheduler):
    site.audit("dgx01")
    scheduler.set("dgx01", reason="Not responding")
    rackvet("drain", "last", "--apply")
    site.mend("dgx01")
    scheduler.drain("dgx01", f"{scheduler.drained['dgx01']} : Not responding")
    assert (resume().code, scheduler.drained) == (0, {})


def test_a_reason_is_no_longer_ours_after_we_resumed(site, scheduler, drained):
    site.mend("dgx01")
    assert resume().code == 0
    scheduler.drain("dgx01", drained)
    assert (resume().code, list(scheduler.drained)) == (1, ["dgx01"])


@pytest.mark.parametrize("options", [[], ["--take-over"]])
@pytest.mark.parametrize(("moment", "playbooks"), [("confirm", 0), ("verify", 1)])
def test_a_drain_that_comes_during_a_repair_is_kept(site, scheduler, monkeypatch, moment, playbooks, options):
    step = getattr(Examiner, moment)
    monkeypatch.setattr(Examiner, moment, lambda *a: (step(*a), scheduler.drain("dgx01", "bad fan"))[0])
    site.audit("dgx01")
    assert rackvet("repair", "last", "--apply", *options).code == 1
    assert (scheduler.drained, len(site.played)) == ({"dgx01": "bad fan"}, playbooks)


def test_a_drain_that_did_not_hold_gets_no_playbook(site, scheduler):
    site.audit("dgx01")
    scheduler.is_deaf = True
    done = rackvet("repair", "last", "--apply")
    assert (done.code, "did not hold" in done.out, site.played) == (1, True, [])
    assert ("dgx01", "drain", "failed") in site.journal()


def test_a_resume_that_did_not_hold_is_reported(site, scheduler, drained):
    site.mend("dgx01")
    scheduler.is_deaf = True
    assert (resume().code, site.journal()[-1]) == (1, ("dgx01", "resume", "failed"))


def test_resume_runs_nothing_without_apply(site, scheduler, drained):
    site.mend("dgx01")
    done = rackvet("resume", "-w", "dgx[01-02]")
    assert (done.code, "dgx01  will run toy" in done.out, "dgx02  is not drained" in done.out) == (0, True, True)
    assert (len(rackvet("history", "--format", "json").json["runs"]), list(scheduler.drained)) == (1, ["dgx01"])


@pytest.mark.parametrize(
    ("check", "status", "resumed"),
    [
        ("service", "fail", False),
        ("service", "skip", False),
        ("cable", "fail", False),
        ("cable", "unknown", False),
        ("cable", "warn", True),
    ],
)
def test_resume_needs_evidence(site, scheduler, drained, check, status, resumed):
    site.mend("dgx01")
    site.plant("dgx01", check, status)
    assert (resume().code == 0, not scheduler.drained) == (resumed, resumed)


@pytest.mark.parametrize("check", ["service", "cable"])
def test_a_silenced_failure_is_no_pass(site, scheduler, drained, check):
    site.mend("dgx01")
    site.plant("dgx01", check)
    rackvet("silence", "dgx01", check, "--until", "1d", "--reason", "known")
    assert (resume().code, list(scheduler.drained)) == (1, ["dgx01"])


def test_a_fault_that_shows_only_beside_peers_is_not_cleared_alone(site, scheduler):
    site.plant("dgx01", status="odd")
    site.audit()
    rackvet("drain", "last", "--apply")
    assert ("only beside other nodes" in resume().out, resume("-w", "dgx[02-03]").code) == (True, 1)
    site.mend("dgx01")
    assert (resume("-w", "dgx[02-03]").code, scheduler.drained) == (0, {})


@pytest.mark.parametrize(("group", "peers", "is_resumed"), [(3, "4-5", False), (3, "2-3", True), (1, "4-5", True)])
def test_only_peers_with_the_nodes_own_variables_vouch_for_it(make_site, monkeypatch, group, peers, is_resumed):
    site = make_site(5)
    scheduler = site.fake_scheduler()
    hosts = {name: {"rackvet_vars": {"pin": "new"}} if name in site.names[:group] else {} for name in site.names}
    monkeypatch.setattr(selection, "read_inventory", lambda path: Inventory(hosts))
    site.plant("dgx01", status="odd")
    site.audit()
    rackvet("drain", "last", "--apply")
    site.mend("dgx01")
    done = resume("-i", "hosts.ini", "-w", f"dgx0[{peers}]")
    assert ("only beside other nodes" in done.out, bool(scheduler.drained)) == (not is_resumed, not is_resumed)


@pytest.mark.parametrize(("peers", "vouch"), [("4-5", False), ("2,4", False), ("2-3", True)])
def test_only_peers_of_its_own_rack_vouch_for_a_node_that_is_compared_within_it(make_site, monkeypatch, peers, vouch):
    site = make_site(5)
    scheduler = site.fake_scheduler()
    hosts = {
        name: {
            "ansible_connection": "local",
            "rackvet_labels": {"rack": "a" if name < "dgx04" else "b"},
            "rackvet_sysroot": str(site.folder / name),
        }
        for name in site.names
    }
    monkeypatch.setattr(selection, "read_inventory", lambda path: Inventory(hosts))
    for name in site.names:
        (site.folder / name).mkdir()
        (site.folder / name / "value").write_text("odd" if name == "dgx01" else "usual")
    site.runbook.write_text("checks: [{id: same, run: 'cat $SYSROOT/value', expect: {same_across_nodes: rack}}]")
    assert rackvet("run", site.runbook, "-i", "hosts.ini").code == 1
    assert rackvet("drain", "last", "--apply").code == 0
    (site.folder / "dgx01" / "value").write_text("usual")
    done = resume("-i", "hosts.ini", "-w", f"dgx0[{peers}]")
    assert ("only beside other nodes" in done.out, bool(scheduler.drained)) == (not vouch, not vouch)
    assert ("has passed since" in rackvet("drain", "last~1").out) == vouch


def test_the_audit_alone_does_not_resume_a_node_that_failed_another_runbook(site, scheduler):
    nightly = site.folder / "nightly.yml"
    nightly.write_text("checks: [{id: extra, use: planted, with: {name: extra}}]")
    site.plant("dgx01", "extra")
    rackvet("run", nightly, "-w", "dgx01")
    rackvet("drain", "last", "--apply")
    assert "drained for extra" in resume().out
    assert resume("--runbook", nightly).code == 1
    site.mend("dgx01")
    assert (resume("--runbook", nightly).code, scheduler.drained) == (0, {})


def test_a_drain_whose_journal_row_is_damaged_is_left_alone_and_stops_nothing_else(site, scheduler, drained):
    with Database().writing() as store:
        store.execute("UPDATE journal SET entry = '{bad'")
    site.mend("dgx01")
    assert (resume().code, list(scheduler.drained)) == (1, ["dgx01"])
    assert (resume("--take-over").code, scheduler.drained) == (0, {})
