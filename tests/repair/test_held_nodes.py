"""What a node is held for, and what that rules out later."""

import pytest

from tests.support.commands import rackvet


def repair(*options):
    return rackvet("repair", "last", "--apply", *options)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "action"), [("slurm", "inspect-hardware"), ("none", "replace-hardware")])
def test_a_node_that_waits_for_a_technician_is_not_switched_on(make_site, kind, action):
    site = make_site(1, kind)
    if kind == "slurm":
        site.fake_scheduler()
    site.plant("dgx01", "cable", action=action)
    site.audit()
    repair()
    site.plant("dgx01", "cable", "skip")
    site.plant("dgx01", "power")
    site.audit()
    done = repair("--allow", "power-cycle")
    assert (done.code, "waits for a technician" in done.out, site.played) == (1, True, [])
    assert repair("--allow", "power-cycle", "--take-over").code == 0


@pytest.mark.slow
def test_the_repair_of_another_fault_does_not_resume_an_escalated_node(site, scheduler):
    for _ in range(3):
        site.audit("dgx01")
        repair()
    site.mend("dgx01")  # as a boot clears the kernel's log
    site.plant("dgx01", "power")
    site.audit()
    assert (repair("--allow", "power-cycle").code, len(site.played), list(scheduler.drained)) == (1, 2, ["dgx01"])


@pytest.mark.parametrize("was_drained", [False, True])
@pytest.mark.parametrize("command", ["drain", "repair"])
def test_a_milder_form_of_the_check_does_not_resume_a_node(site, scheduler, command, was_drained):
    if was_drained:
        site.plant("dgx01", "cable")
        site.audit()
        rackvet("drain", "last", "--apply")
    harder = site.folder / "harder.yml"
    harder.write_text("checks: [{id: cable, use: planted, with: {name: under-load}}]")
    site.plant("dgx01", "under-load")
    rackvet("run", harder, "-w", "dgx01")
    rackvet(command, "last", "--apply")
    site.plant("dgx01", "cable", "pass")
    assert "runs another way" in rackvet("resume", "-w", "dgx01", "--apply").out
    site.on_playbook = lambda node: site.plant(node, status="pass")
    site.audit("dgx01")
    assert ("also drained for" in repair().out, list(scheduler.drained)) == (True, ["dgx01"])


@pytest.mark.parametrize("broken", ["service", "cable"])
def test_with_no_scheduler_a_pass_of_other_checks_makes_no_room_under_the_cap(make_site, broken):
    site = make_site(2, "none")
    site.on_playbook = lambda node: (site.mend(node), site.plant(node, broken))
    site.audit("dgx01")
    repair()
    site.audit()
    site.plant("dgx02", "power")
    rackvet("run", site.runbook, "-w", "dgx[01-02]", "--only", "power")
    assert "over the cap" in repair("--allow", "power-cycle").out


def test_with_no_scheduler_an_old_failed_repair_exempts_no_node_from_the_cap(make_site):
    site = make_site(2, "none")
    site.on_playbook = lambda node: None
    for node in site.names:
        site.audit(node)
        assert "is still unfit" in repair().out
        site.mend(node)
        site.audit()
    site.audit(*site.names)
    assert "over the cap" in repair().out


@pytest.mark.parametrize("why", ["about the cluster", "silenced"])
def test_an_unfinished_repair_waits_while_its_fault_is_off_limits(site, scheduler, why):
    site.runbook.write_text("checks: [{id: rack, use: planted, with: {name: rack}, remedy: {playbook: restart-dcgm}}]")
    site.plant("dgx01", "rack")
    site.audit()
    scheduler.set("dgx01", busy=True)
    repair("--wait", 0)
    scheduler.set("dgx01", busy=False)
    if why == "silenced":
        rackvet("silence", "dgx01", "rack", "--until", "1d", "--reason", "known")
    else:
        site.plant("dgx02", "rack")
    site.audit()
    done = repair()
    assert (why in done.out, "will confirm" in done.out, site.played) == (True, False, [])


def test_an_unfinished_repair_that_cannot_be_taken_up_holds_up_no_other(site, scheduler):
    (site.folder / "ours.yml").touch()
    nightly = site.folder / "nightly.yml"
    nightly.write_text("extends: toy.yml\nchecks: [{id: service, remedy: {playbook: ours.yml}}]")
    site.plant("dgx01")
    scheduler.set("dgx01", busy=True)
    rackvet("run", nightly, "-w", "dgx01")
    repair("--wait", 0)
    (site.folder / "ours.yml").unlink()
    site.mend("dgx01")
    site.audit("dgx02")
    done = repair("--max-nodes", 2)
    assert (done.code, "cannot be taken up" in done.out, site.played) == (1, True, [("dgx02", "restart-dcgm")])
