"""What `drain` and `repair` refuse to do."""

import socket
import time
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

from rackvet.collect.ssh_config import SshConfig
from rackvet.config.settings import RepairLimits
from rackvet.model.errors import ConfigError
from rackvet.model.node import Node
from rackvet.model.run import Run
from rackvet.repair import drain_ownership, guards, node_repair, operation
from rackvet.store.database import Database
from rackvet.store.locks import locked
from tests.support.commands import rackvet

both = pytest.mark.parametrize("command", ["drain", "repair"])


def untouched(site, scheduler):
    return (scheduler.drained, site.played, site.journal()) == ({}, [], [])


@both
def test_nothing_changes_without_apply(site, scheduler, command):
    site.audit("dgx02")
    done = rackvet(command, "last")
    assert (done.code, "dgx02  service: it has stopped" in done.out, "Add --apply" in done.out) == (0, True, True)
    assert untouched(site, scheduler)


@pytest.mark.parametrize(("size", "cap"), [(1, 1), (9, 1), (19, 1), (20, 2), (49, 4), (50, 5), (4096, 5)])
def test_the_cap_is_the_smaller_of_five_and_a_tenth_but_at_least_one(size, cap):
    assert guards.cap_for(size, RepairLimits()) == cap


@both
def test_over_the_cap_nothing_is_done(site, scheduler, command):
    site.audit("dgx01", "dgx02")
    for apply in ([], ["--apply"]):
        done = rackvet(command, "last", *apply)
        assert (done.code, "over the cap of 1" in done.out, "--max-nodes 2" in done.out) == (1, True, True)
    assert untouched(site, scheduler)
    assert rackvet(command, "last", "--max-nodes", 2, "--apply").code == 0
    assert {node for node, _, _ in site.journal()} == {"dgx01", "dgx02"}


@both
def test_repeated_runs_cannot_creep_past_the_cap(site, scheduler, command):
    site.configure(repair={"max_percent": 50})
    site.on_playbook = lambda node: None
    for node in site.names:
        site.audit(node)
        done = rackvet(command, "last", "-w", node, "--apply")
    assert "dgx[01-02] that rackvet already holds" in done.out
    assert list(scheduler.drained) == ["dgx01", "dgx02"]


def test_the_cap_counts_another_rackvets_drains_and_no_administrators(site, scheduler):
    site.audit("dgx01")
    scheduler.drain("dgx03", "bad fan")
    assert rackvet("drain", "last").code == 0
    scheduler.drain("dgx03", "rackvet: from another account")
    assert rackvet("drain", "last").code == 1


def test_with_no_scheduler_the_cap_counts_nodes_that_a_repair_left_unfit(make_site):
    site = make_site(4, "none")
    site.on_playbook = lambda node: None
    site.audit("dgx01", "dgx02")
    rackvet("repair", "last", "-w", "dgx01", "--apply")
    assert "over the cap" in rackvet("repair", "last", "-w", "dgx02", "--apply").out
    assert {node for node, _ in site.played} == {"dgx01"}


@both
def test_no_action_on_a_cluster_finding(site, scheduler, command):
    for node in ("dgx01", "dgx02"):
        site.plant(node, "rack", action="reboot")
    site.audit()
    done = rackvet(command, "last", "--max-nodes", 4, "--apply")
    assert (done.code, "about the cluster" in done.out) == (1, True)
    assert untouched(site, scheduler)


@both
@pytest.mark.parametrize("status", ["unknown", "warn"])
def test_no_action_on_what_is_not_a_failure(site, scheduler, command, status):
    site.plant("dgx01", status=status)
    site.audit()
    assert rackvet(command, "last", "--apply").code == 0
    assert untouched(site, scheduler)


@both
def test_no_action_on_a_finding_silenced_before_or_after_the_run(site, scheduler, command):
    site.audit("dgx01", "dgx02")
    rackvet("silence", "dgx01", "service", "--until", "1d", "--reason", "known")
    site.audit()
    rackvet("silence", "dgx02", "service", "--until", "1d", "--reason", "known too")
    done = rackvet(command, "last", "--apply")
    assert (done.code, done.out.count("it is silenced")) == (0, 2)
    assert untouched(site, scheduler)


@both
def test_no_action_on_a_stale_or_imported_run(site, scheduler, command, monkeypatch):
    site.audit("dgx01")
    rackvet("bundle", "last", "-o", site.folder / "ticket.zip")
    imported = rackvet(command, site.folder / "ticket.zip", "--apply")
    later = time.time() + 3700
    monkeypatch.setattr(guards.time, "time", lambda: later)
    stale = rackvet(command, "last", "--apply")
    assert (imported.code, stale.code, "from a bundle" in imported.err, "is stale" in stale.err) == (2, 2, True, True)
    assert untouched(site, scheduler)


@pytest.mark.parametrize("flaw", [{"kind": "replay"}, {"kind": "inspect"}, {"interrupted": True}])
def test_no_action_on_a_replayed_or_interrupted_run(site, scheduler, monkeypatch, flaw):
    site.audit("dgx01")
    recording = operation.open_run("last")
    vars(recording.run).update(flaw)
    monkeypatch.setattr(operation, "open_run", lambda name: recording)
    assert rackvet("repair", "last", "--apply").code == 2
    assert untouched(site, scheduler)


def test_an_older_run_does_not_drain_a_node_that_has_passed_since(site, scheduler):
    site.audit("dgx01")
    site.mend("dgx01")
    site.audit()
    assert "has passed since" in rackvet("drain", "last~1", "--apply").out
    assert untouched(site, scheduler)


@both
def test_no_action_on_a_run_from_the_future(site, scheduler, command, monkeypatch):
    site.audit("dgx01")
    a_year_ago = time.time() - 365 * 86400
    monkeypatch.setattr(guards.time, "time", lambda: a_year_ago)
    done = rackvet(command, "last", "--apply")
    assert (done.code, "in the future" in done.err) == (2, True)
    assert untouched(site, scheduler)


@both
def test_no_action_on_the_nodes_behind_a_dead_switch(site, scheduler, command):
    for node in ("dgx01", "dgx02", "dgx03"):
        site.plant(node, "rack", "switch")
    site.audit("dgx01", "dgx02")
    done = rackvet(command, "last", "--apply")
    assert "dgx[01-03]  rack: the switch is dead; no action, since it is about the switch leaf1" in done.out
    assert "over the cap" not in done.out and untouched(site, scheduler)
    site.audit("dgx04")  # which is on another switch
    done = rackvet(command, "last", "-w", "dgx04", "--apply")
    assert (done.code, {node for node, _, _ in site.journal()}) == (0, {"dgx04"})


@pytest.mark.parametrize(("behind", "resumed"), [("dgx01", False), ("dgx02", True)])
def test_a_dead_switch_keeps_only_its_own_nodes_drained(site, scheduler, behind, resumed):
    site.audit("dgx01")
    rackvet("drain", "last", "--apply")
    site.mend("dgx01")
    site.plant(behind, "rack", "switch")
    rackvet("resume", "-w", "dgx[01-02]", "--apply")
    assert (not scheduler.drained) == resumed


def race(scheduler, monkeypatch, rival):
    """Another account's rackvet drains a node in the same moment as ours."""
    drain = scheduler.drain
    monkeypatch.setattr(scheduler, "drain", lambda *ours: (drain(rival, "rackvet: theirs"), drain(*ours)))
    monkeypatch.setattr(drain_ownership, "RIVAL_SECONDS", 0.01)


@both
@pytest.mark.parametrize("rival", ["dgx01", "dgx03"])
def test_a_drain_that_raced_past_the_cap_is_withdrawn(site, scheduler, monkeypatch, command, rival):
    site.audit("dgx02")
    race(scheduler, monkeypatch, rival)
    done = rackvet(command, "last", "--apply")
    assert (done.code, "over the cap of 1" in done.out, list(scheduler.drained), site.played) == (1, True, [rival], [])
    assert ("dgx02", "drain", "failed") in site.journal()


def test_the_first_node_by_name_keeps_its_drain_when_the_rival_withdraws(site, scheduler, monkeypatch):
    site.audit("dgx02")
    race(scheduler, monkeypatch, "dgx03")
    monkeypatch.setattr(drain_ownership, "RIVAL_SECONDS", 60)
    monkeypatch.setattr(drain_ownership.time, "sleep", lambda _: scheduler.resume("dgx03"))
    assert (rackvet("drain", "last", "--apply").code, list(scheduler.drained)) == (0, ["dgx02"])


def test_a_withdrawn_take_over_gives_the_old_reason_back(site, scheduler, monkeypatch):
    site.audit("dgx02")
    scheduler.drain("dgx02", "bad fan")
    race(scheduler, monkeypatch, "dgx01")
    assert (rackvet("drain", "last", "--take-over", "--apply").code, scheduler.drained["dgx02"]) == (1, "bad fan")


@pytest.mark.parametrize("command", [["drain", "last"], ["repair", "last"], ["resume", "-w", "dgx01"]])
def test_nothing_is_done_if_the_scheduler_cannot_be_read(site, scheduler, command):
    site.audit("dgx01")
    scheduler.is_down = True
    done = rackvet(*command, "--apply")
    assert (done.code, "nothing was done" in done.err) == (3, True)
    assert untouched(site, scheduler)


@both
def test_a_node_that_the_scheduler_does_not_know_is_left_alone(site, scheduler, command):
    site.audit("dgx01")
    del scheduler.states["dgx01"]
    done = rackvet(command, "last", "--apply")
    assert (done.code, "has no node named dgx01" in done.out) == (1, True)
    assert untouched(site, scheduler)


def test_a_site_has_to_say_that_it_has_no_scheduler(site, monkeypatch):
    monkeypatch.setattr(operation, "open_scheduler", lambda settings, implied: None)
    site.configure(scheduler=None)
    site.audit("dgx01")
    assert (rackvet("repair", "last", "--apply").code, site.played) == (2, [])
    site.configure(scheduler="none")
    assert [rackvet(*words).code for words in (["drain", "last"], ["resume", "-w", "dgx01"])] == [2, 0]


@pytest.mark.parametrize(
    ("check", "needed", "other"), [("boot", "reboot", "power-cycle"), ("power", "power-cycle", "reboot")]
)
def test_a_restart_needs_its_own_permission(site, scheduler, check, needed, other):
    site.plant("dgx01", check, action="reboot")
    site.audit()
    done = rackvet("repair", "last", "--allow", other, "--apply")
    assert (done.code, f"needs --allow {needed}" in done.out) == (1, True)
    assert (site.played, list(scheduler.drained)) == ([], ["dgx01"])
    assert rackvet("repair", "last", "--allow", needed, "--apply").code == 0
    assert (site.played, scheduler.drained) == ([("dgx01", "collect-bug-report"), ("dgx01", needed)], {})


@pytest.mark.parametrize("check", ["boot", "power"])
def test_the_controller_is_never_restarted(site, scheduler, monkeypatch, check):
    monkeypatch.setattr(node_repair, "boot_id", lambda *_: Path("/proc/sys/kernel/random/boot_id").read_text().strip())
    site.plant("dgx01", check, action="reboot")
    site.audit()
    done = rackvet("repair", "last", "--allow", "reboot", "--allow", "power-cycle", "--apply")
    assert (done.code, "the controller itself" in done.out, site.played) == (1, True, [])


@pytest.mark.parametrize(
    ("node", "boot_id", "expected"),
    [
        (Node("alias", local=True), "another", True),
        (Node(f"{socket.gethostname().upper()}.invalid"), "another", True),
        (Node("alias", host="127.0.0.1"), None, True),
        (Node("tunnelled", host="127.0.0.1", port=2222), None, False),
        (Node("redirected", host="127.0.0.1"), "another", False),
    ],
)
def test_the_controller_is_known_by_name_or_address_too(node, boot_id, expected):
    assert guards.is_controller(node, boot_id, SshConfig(Path("/dev/null"))) is expected


@both
def test_two_commands_never_work_on_one_node(site, scheduler, command):
    site.audit("dgx01")
    with locked(Database(), "node-dgx01"):
        done = rackvet(command, "last", "--apply")
    assert (done.code, "another rackvet" in done.out) == (1, True)
    assert untouched(site, scheduler)


@both
def test_nothing_is_done_that_cannot_be_journalled(site, scheduler, command):
    site.audit("dgx01")
    with Database().writing() as store:
        store.execute("CREATE TRIGGER full BEFORE INSERT ON journal BEGIN SELECT RAISE(FAIL, 'disk is full'); END")
    done = rackvet(command, "last", "--apply")
    assert (done.code, "disk is full" in done.err) == (2, True)
    assert untouched(site, scheduler)


@pytest.mark.parametrize(
    "words",
    [
        ["drain", "last", "-w", "dgx09"],
        ["repair", "last", "-w", "@nobody"],
        ["repair", "last~7"],
        ["repair", "last", "--wait", "soon"],
        ["repair", "last", "--allow", "everything"],
        ["repair", "last", "--max-nodes", "0"],
        ["repair", "last", "--local"],
        ["resume"],
        ["resume", "-w", "dgx01", "--runbook", "nonesuch"],
    ],
)
def test_bad_usage_changes_nothing(site, scheduler, words):
    site.audit("dgx01")
    done = rackvet(*words, "--apply")
    assert (done.code, "Traceback" in done.err) == (2, False)
    assert untouched(site, scheduler)


@both
def test_a_silence_holds_for_a_triage_too(site, scheduler, command):
    site.runbook.write_text(f"name: triage\n{site.runbook.read_text()}")
    site.audit("dgx01")
    rackvet("silence", "dgx01", "service", "--until", "1d", "--reason", "known")
    assert "it is silenced" in rackvet(command, "last", "--apply").out
    assert untouched(site, scheduler)


def test_a_long_run_is_fresh_when_it_ends():
    run = Run("id", "burn-in", datetime.now(timezone.utc) - timedelta(hours=4), 4 * 3600, {}, (), ())
    guards.require_fresh(run, RepairLimits())
    with pytest.raises(ConfigError, match="is stale"):
        guards.require_fresh(replace(run, duration=2 * 3600), RepairLimits())


@both
def test_a_node_that_the_scheduler_has_switched_off_is_left_alone(site, scheduler, command):
    site.audit("dgx01")
    scheduler.set("dgx01", parked=True)
    assert "left alone" in rackvet(command, "last", "--take-over", "--apply").out
    assert untouched(site, scheduler)


def test_no_resume_cancels_a_reboot_that_someone_asked_for(site, scheduler):
    site.on_playbook = lambda node: (site.mend(node), scheduler.set(node, parked=True))
    site.audit("dgx01")
    assert (rackvet("repair", "last", "--apply").code, list(scheduler.drained)) == (1, ["dgx01"])
