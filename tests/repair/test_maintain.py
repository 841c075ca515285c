"""`rackvet maintain` on a site whose nodes are files. test_maintain_for_real.py has Ansible and the schedulers."""

import threading

import pytest

from rackvet.repair import node_maintenance, rollout
from rackvet.repair.journal_writer import Stopped
from rackvet.repair.rules import Rule, rules
from tests.support.commands import rackvet


@pytest.fixture
def maintain(site, monkeypatch):
    monkeypatch.setattr(rollout, "hosts_of", lambda ansible, playbook, nodes, extra: set(nodes))
    (site.folder / "upgrade.yml").write_text("[]")
    site.on_playbook = lambda node: None
    return lambda *more: rackvet("maintain", site.folder / "upgrade.yml", "-w", "dgx[01-04]", "--settle", 0, *more)


def played(site, name="upgrade"):
    return [node for node, playbook in site.played if playbook == name]


def test_the_plan_changes_nothing(site, scheduler, maintain):
    scheduler.set("dgx01", busy=True)
    done = maintain("--batch", 3)
    assert (
        "dgx02 goes first, alone, as the canary. Nodes go 1 at a time, idle ones first, since the cap is 1" in done.out
    )
    assert (done.code, site.played, scheduler.drained, site.journal()) == (0, [], {}, [])


def test_a_canary_goes_alone_and_then_a_batch_at_once_under_the_cap(site, scheduler, maintain):
    out, pair = {}, threading.Barrier(2, timeout=30)

    def play(node):
        out[node] = sorted(scheduler.drained)
        if node in ("dgx02", "dgx03"):
            pair.wait()

    site.on_playbook = play
    done = maintain("--batch", 3, "--max-nodes", 2, "--apply")
    both = ["dgx02", "dgx03"]
    assert out == {"dgx01": ["dgx01"], "dgx02": both, "dgx03": both, "dgx04": ["dgx04"]}
    assert (done.code, scheduler.drained) == (0, {})
    steps = [(action, ending) for node, action, ending in site.journal() if node == "dgx01"]
    assert steps == [(action, "done") for action in ("maintain", "drain", "playbook", "resume")]


def test_busy_nodes_go_last_and_keep_their_jobs(site, scheduler, maintain):
    scheduler.set("dgx01", busy=True, jobs=("7",))
    done = maintain("--wait", 0, "--apply")
    assert (done.code, played(site), list(scheduler.drained)) == (1, ["dgx02", "dgx03", "dgx04"], ["dgx01"])
    scheduler.set("dgx01", busy=False, jobs=())
    assert (maintain("--apply").code, played(site)[3:], scheduler.drained) == (0, ["dgx01"], {})


@pytest.mark.slow
@pytest.mark.parametrize("harm", ["fail", "unknown", "error"])
@pytest.mark.parametrize("kind", ["slurm", "none"])
def test_a_broken_canary_stops_the_rollout_each_time_until_it_is_mended(
    site, scheduler, maintain, monkeypatch, harm, kind
):
    if kind == "none":
        site.configure(scheduler="none")
        monkeypatch.setattr("rackvet.repair.operation.open_scheduler", lambda settings, implied: None)

    def play(node):
        if harm == "error":
            raise Stopped("the playbook failed")
        site.plant(node, status=harm)

    site.on_playbook = play
    for times in (1, 2):
        done = maintain("--batch", 4, "--max-nodes", 4, "--apply")
        assert (done.code, played(site)) == (1, ["dgx01"] * times), done.out + done.err
    assert ["unfit after maintenance" in reason for reason in scheduler.drained.values()] == [True] * (kind == "slurm")
    site.on_playbook = site.mend
    assert (maintain("--apply").code, played(site)[2:], scheduler.drained) == (0, site.names, {})


def test_with_no_scheduler_an_unfit_node_fills_the_cap_until_it_is_resumed(make_site, site, maintain):
    site.configure(scheduler="none")
    site.on_playbook = site.plant
    maintain("--apply")
    others = ("maintain", site.folder / "upgrade.yml", "-w", "dgx02", "--apply")
    assert "over the cap of 1" in rackvet(*others).out
    site.mend("dgx01")
    site.on_playbook = site.mend
    assert (rackvet("resume", "-w", "dgx01", "--apply").code, rackvet(*others).code) == (0, 0)


def test_with_no_scheduler_a_node_at_work_is_left(site, maintain):
    site.configure(scheduler="none")
    (site.folder / "at-work").touch()
    assert (maintain("--apply").code, played(site)) == (1, [])


def test_a_node_that_was_only_waiting_is_put_back_when_the_rollout_stops(site, scheduler, maintain):
    for node in ("dgx03", "dgx04"):
        scheduler.set(node, busy=True)
    site.on_playbook = lambda node: node == "dgx02" and site.plant(node)
    done = maintain("--batch", 2, "--max-nodes", 2, "--apply")
    assert (done.code, played(site), list(scheduler.drained)) == (1, ["dgx01", "dgx02"], ["dgx02"])
    assert "dgx03  was resumed untouched" in done.out


@pytest.mark.parametrize(("at", "plays"), [(3, ["upgrade", "upgrade", "reboot"]), (4, ["upgrade", "reboot", "reboot"])])
def test_it_goes_on_where_it_was_interrupted(site, scheduler, maintain, at, plays):
    def play(node):
        if len(site.played) == at:
            raise KeyboardInterrupt

    site.on_playbook = play
    assert (maintain("--reboot", "--apply").code, list(scheduler.drained)) == (130, ["dgx02"])
    assert (maintain("--reboot", "--again", "--apply").code, scheduler.drained) == (0, {})
    assert ([name for node, name in site.played if node == "dgx02"], played(site).count("dgx01")) == (plays, 1)


def test_a_node_that_was_resumed_as_it_was_killed_is_not_played_again(site, scheduler, maintain, monkeypatch):
    def resume_and_die(node, resume=scheduler.resume):
        resume(node)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(scheduler, "resume", resume_and_die)
        assert maintain("--apply").code == 130
    assert (maintain("--apply").code, played(site)) == (0, site.names)


@pytest.mark.slow
def test_a_finished_rollout_is_repeated_only_when_asked_or_changed(site, scheduler, maintain):
    counts = []
    for more in ([], [], ["--again"], ["-e", "driver=580"]):
        assert maintain(*more, "--apply").code == 0
        counts.append(len(site.played))
    assert counts == [4, 4, 8, 12]


def test_other_drains_are_left_alone_and_rackvets_count_for_the_cap(site, scheduler, maintain):
    scheduler.drain("dgx01", "bad fan")
    site.audit("dgx02")
    rackvet("drain", "last", "--apply")
    before = scheduler.drained
    assert ("over the cap of 1" in maintain("--apply").out, site.played) == (True, [])
    assert (maintain("--max-nodes", 2, "--apply").code, played(site)) == (1, ["dgx03", "dgx04"])
    assert scheduler.drained == before


def test_a_drain_that_an_administrator_takes_over_meanwhile_stays_and_stops_it(site, scheduler, maintain):
    site.on_playbook = lambda node: scheduler.drain(node, "smells of smoke")
    assert (maintain("--apply").code, scheduler.drained, played(site)) == (1, {"dgx01": "smells of smoke"}, ["dgx01"])


@pytest.mark.parametrize(("harm", "since"), [("unfit", "taken over"), ("unfit", "busy"), ("cut short", "silent")])
def test_a_canary_that_cannot_be_tried_again_keeps_the_others_untouched(
    site, scheduler, maintain, monkeypatch, harm, since
):
    def play(node):
        site.plant(node)
        if harm == "cut short":
            raise KeyboardInterrupt

    def greet(job, patience):
        if job.node == "dgx01":
            raise Stopped("takes no login; left alone")

    site.on_playbook = play
    maintain("--apply")
    site.on_playbook = lambda node: None
    if since == "taken over":
        scheduler.drain("dgx01", "looking into it")
    elif since == "busy":
        scheduler.set("dgx01", busy=True)
    else:
        monkeypatch.setattr(node_maintenance.NodeMaintenance, "_greet", greet)
    options = ("--max-nodes", 4, "--wait", 0, "--apply")
    done = maintain(*options)
    assert (done.code, played(site), list(scheduler.drained)) == (1, ["dgx01"], ["dgx01"]), done.out
    assert "leave it out of -w" in done.out
    assert rackvet("maintain", site.folder / "upgrade.yml", "-w", "dgx[02-04]", *options).code == 0


def test_the_controller_is_never_rebooted(site, scheduler, maintain, monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "dgx01")
    done = maintain("--reboot", "--apply")
    assert (done.code, "controller itself" in done.out, played(site, "reboot")) == (1, True, site.names[1:])


def test_the_rollouts_own_mixed_versions_are_no_fault(site, scheduler, maintain, monkeypatch):
    changed = rules().model_copy(update={"mixed_versions": [Rule(action="fix-config")]})
    monkeypatch.setattr(node_maintenance, "rules", lambda: changed)

    def play(node):
        site.plant(node, "service", "odd")
        site.plant(node, "cable", action="fix-config", summary="the versions differ")

    site.on_playbook = play
    done = maintain("--apply")
    assert (done.code, done.out.count("the versions differ; as is to be expected")) == (0, 4)
