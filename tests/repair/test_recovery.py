"""What counts as having recovered since a run, and what `last` leaves out."""

import pytest

from rackvet.config import selection
from rackvet.config.inventory import Inventory
from tests.support.commands import rackvet


def drains_after_one_more_run(scheduler):
    assert rackvet("drain", "last~1", "--apply").code == 0
    return list(scheduler.drained) == ["dgx01"]


@pytest.mark.parametrize(
    ("entry", "is_recovery"),
    [
        ("{id: service, use: planted, with: {name: service}}", True),
        ("{id: cable, use: planted, with: {name: cable}}", False),
        ("{id: service, use: planted, with: {name: milder}}", False),
    ],
)
@pytest.mark.parametrize("runbook", ["toy", "nightly"])
def test_only_the_same_check_is_a_recovery_under_any_runbook(site, scheduler, runbook, entry, is_recovery):
    site.audit("dgx01")
    site.mend("dgx01")
    (site.folder / "later.yml").write_text(f"name: {runbook}\nchecks: [{entry}]")
    assert rackvet("run", site.folder / "later.yml", "-w", "dgx01").code == 0
    assert drains_after_one_more_run(scheduler) != is_recovery


@pytest.mark.parametrize("status", ["skip", "unknown", "warn"])
def test_only_a_pass_is_a_recovery(site, scheduler, status):
    site.audit("dgx01")
    site.plant("dgx01", status=status)
    site.audit()
    assert drains_after_one_more_run(scheduler)


def test_a_pass_with_no_peers_is_no_recovery_from_a_fault_that_needs_them(site, scheduler):
    site.plant("dgx01", status="odd")
    site.audit()
    assert rackvet("run", site.runbook, "-w", "dgx01").code == 0
    assert drains_after_one_more_run(scheduler)


@pytest.mark.parametrize(("peers", "is_recovery"), [("dgx0[1-3]", True), ("dgx0[1,4-5]", False)])
def test_only_peers_with_its_own_variables_show_a_recovery(make_site, monkeypatch, peers, is_recovery):
    site = make_site(5)
    scheduler = site.fake_scheduler()
    hosts = {name: {"rackvet_vars": {"pin": "new"}} if name in site.names[:3] else {} for name in site.names}
    monkeypatch.setattr(selection, "read_inventory", lambda path: Inventory(hosts))
    site.runbook.write_text(site.runbook.read_text() + "vars: {pin: old}\n")
    site.plant("dgx01", status="odd")
    assert rackvet("run", site.runbook, "-i", "hosts.ini").code == 1
    site.mend("dgx01")
    assert rackvet("run", site.runbook, "-i", "hosts.ini", "-w", peers).code == 0
    assert drains_after_one_more_run(scheduler) != is_recovery


def test_the_reason_names_only_what_has_not_recovered(site, scheduler):
    site.plant("dgx01", "cable", summary="it is cut")
    site.audit("dgx01")
    site.mend("dgx01")
    rackvet("run", site.runbook, "-w", "dgx01", "--only", "service")
    assert drains_after_one_more_run(scheduler)
    assert scheduler.drained["dgx01"].startswith("rackvet: cable: it is cut (run")


def test_a_repair_is_a_recovery_until_the_fault_is_seen_again(site, scheduler):
    site.audit("dgx01")
    assert [rackvet(command, "last", "--apply").code for command in ("repair", "drain")] == [0, 0]
    assert not scheduler.drained
    site.audit("dgx01")
    assert drains_after_one_more_run(scheduler)


@pytest.mark.parametrize("command", ["drain", "repair"])
@pytest.mark.parametrize("narrower", [["-w", "dgx01"], ["-w", "dgx01,dgx03", "--only", "cable"]])
def test_a_narrow_last_run_is_named_with_what_it_did_not_look_at(site, scheduler, command, narrower):
    site.audit("dgx03")
    run = rackvet("run", site.runbook, *narrower, "--format", "json").json["run_id"]
    first, *rest = rackvet(command, "last").out.splitlines()
    assert run in first and "dgx" in first
    assert rest[0].startswith("dgx03  service: it has stopped; still open") and rest[1:] == ["Nothing to do."]


def test_a_silenced_failure_is_not_told_of_as_still_open(site, scheduler):
    site.audit("dgx03")
    assert rackvet("silence", "dgx03", "service", "--until", "1d", "--reason", "known").code == 0
    rackvet("run", site.runbook, "-w", "dgx01")
    assert rackvet("drain", "last").out.splitlines()[1:] == ["Nothing to do."]
