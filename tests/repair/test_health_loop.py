"""The hooks' decisions, against a Slurm that is a dictionary. tests/examples has the real one."""

import os
import shutil
import time
from dataclasses import replace
from importlib.metadata import entry_points
from unittest import mock

import pytest
import yaml

from rackvet.model.scheduling import NodeState
from rackvet.repair import health_loop, hook_record, operation
from rackvet.repair.hook_record import HookDrain, Outlook, Trail, hook_drain
from rackvet.repair.rules import Rule, rules
from rackvet.scheduler import SchedulerError, reading
from rackvet_sim.cluster import Cluster
from tests.support.commands import rackvet
from tests.support.gate import as_local
from tests.support.hooks import HookSite
from tests.support.repairing import FakeScheduler

NODES = ["dgx01", "dgx02", "dgx03"]


class FakeSlurm:
    def __init__(self):
        self.fake = FakeScheduler(NODES)

    def __getattr__(self, name):
        return getattr(self.fake, name)

    def states(self):
        return self.nodes()

    def state(self, node):
        return self.nodes()[node]

    def comment(self, node, text):
        self.set(node, comment=text or None)


@pytest.fixture
def slurm(monkeypatch):
    fake = FakeSlurm()
    for module in (health_loop, hook_record):
        monkeypatch.setattr(module, "Slurm", lambda deadline: fake)
    for module in (operation, reading):
        monkeypatch.setattr(module, "open_scheduler", lambda settings, implied: fake)
    monkeypatch.setattr("rackvet.config.plugins.entry_points", lambda group: ())
    return fake


@pytest.fixture
def site(tmp_path, slurm):
    return HookSite(tmp_path)


def hook(site, node="dgx01", name="health-check", *more):
    with mock.patch.dict(os.environ, site.environment(node)):
        return rackvet("gate", "--hook", name, "--runbook", site.runbook, "--budget", "30s", *more)


def head(site, *command):
    with mock.patch.dict(os.environ, site.environment("head")):
        return rackvet(*command)


def history(site):
    return [(e["node"], e["action"], e["who"]) for e in head(site, "history", "--format", "json").json["journal"]]


def out_and_mended(site, fault="service", name="health-check"):
    site.plant("dgx01", fault)
    done = hook(site, "dgx01", name)
    assert (done.code, done.out.startswith(f"rackvet gate: fail: {fault}: ")) == (1, True), done.out
    site.mend("dgx01", fault)


@pytest.mark.parametrize("name", ["health-check", "prolog", "epilog"])
def test_a_drain_that_came_and_went_is_in_the_head_nodes_history_once(site, slurm, name):
    out_and_mended(site, name=name)
    assert slurm.drained["dgx01"].startswith("rackvet: service: ")
    assert (hook(site, "dgx01", "prolog").code, list(slurm.drained)) == (0, ["dgx01"])
    assert (hook(site).out.endswith("-> resumed\n"), slurm.drained) == (True, {})
    expected = [("dgx01", "drain", f"{name}@dgx01"), ("dgx01", "resume", "health-check@dgx01")]
    assert (history(site), history(site)) == (expected, expected)


@pytest.mark.parametrize("setback", [None, "service", "blind", "slurm", "boot"])
def test_it_has_to_be_well_at_every_look_for_a_while(site, slurm, monkeypatch, tmp_path, setback):
    site.configure(well_for="10m")
    out_and_mended(site)
    assert "has been well for" in hook(site).out
    if setback == "slurm":
        slurm.fake.is_down = True
        hook(site)
        slurm.fake.is_down = False
    elif setback == "boot":
        (tmp_path / "boot_id").write_text("another")
        monkeypatch.setattr(health_loop, "OWN_BOOT_ID", tmp_path / "boot_id")
    elif setback:
        site.plant("dgx01", setback)
        hook(site)
        site.mend("dgx01", setback)
    later = time.monotonic_ns() + 601 * 10**9
    monkeypatch.setattr(time, "monotonic_ns", lambda: later)
    hook(site)
    assert bool(slurm.drained) == bool(setback)


@pytest.mark.parametrize(
    ("fault", "health", "is_resumed"),
    [
        ("cable", {}, True),
        ("memory", {}, False),
        ("lost", {}, False),
        ("lost", {"resume": ["lo*"]}, True),
        ("service", {"keep": ["*"]}, False),
    ],
)
def test_only_a_fault_that_is_safe_to_clear_is_cleared(site, slurm, fault, health, is_resumed):
    site.configure(**health)
    out_and_mended(site, fault)
    assert ("not safe to clear" in hook(site).out, bool(slurm.drained)) == (not is_resumed, not is_resumed)


def test_a_worse_fault_during_the_drain_is_not_forgotten(site, slurm):
    out_and_mended(site)
    out_and_mended(site, "memory")
    out_and_mended(site, "cable")
    hook(site)
    assert " service,memory!,cable stays " in slurm.drained["dgx01"]


def test_no_resume_without_evidence(site, slurm):
    out_and_mended(site)
    assert "did not run service" in hook(site, "dgx01", "health-check", "--skip", "service").out
    site.plant("dgx01", "blind")
    assert ("blind does not show it to be well" in hook(site).out, list(slurm.drained)) == (True, ["dgx01"])


def test_a_leftover_gets_time_in_an_epilog_and_clears_only_on_a_node_without_jobs(site, slurm, monkeypatch):
    changed = rules().model_copy(update={"leftovers": [Rule(check="*")]})
    monkeypatch.setattr(health_loop, "rules", lambda: changed)
    monkeypatch.setattr(health_loop, "EPILOG_PAUSES", (0.0123,))
    site.plant("dgx01")
    with mock.patch("time.sleep", lambda seconds: seconds == 0.0123 and site.mend("dgx01")):
        assert (hook(site, "dgx01", "epilog").code, slurm.drained) == (0, {})
    out_and_mended(site, name="epilog")
    slurm.set("dgx01", busy=True)
    assert "cannot tell while it has jobs" in hook(site).out
    slurm.set("dgx01", busy=False)
    assert "resumed" in hook(site).out


@pytest.mark.parametrize("lost", ["disk", "comment"])
def test_a_node_that_flaps_stays_out_until_a_person_resumes_it(site, slurm, tmp_path, lost):
    if lost == "comment":
        slurm.comment("dgx01", "rack 4")
    for _ in range(3):
        assert not slurm.drained
        out_and_mended(site)
        said = hook(site).out
        if lost == "disk":
            shutil.rmtree(tmp_path / "state-dgx01")
    assert ("it flaps" in said, slurm.drained["dgx01"].startswith("rackvet: out 3 times in ")) == (True, True)
    assert (slurm.state("dgx01").comment == "rack 4") == (lost == "comment")
    assert (head(site, "resume", "-w", "dgx01", "--apply").code, slurm.drained) == (0, {})


@pytest.mark.parametrize("name", ["health-check", "prolog"])
@pytest.mark.parametrize("obstacle", ["rackvet: x (run 1)", "Prolog error", "Epilog error", "down"])
def test_over_the_cap_or_without_slurm_a_hook_drains_nothing_and_exits_0(site, slurm, name, obstacle):
    slurm.drain("dgx03", obstacle)
    slurm.fake.is_down = obstacle == "down"
    site.plant("dgx01")
    done = hook(site, "dgx01", name)
    assert (done.code, done.out.startswith("rackvet gate: unfit, but not drained: ")) == (0, True)
    assert (list(slurm.drained), slurm.fake.states["dgx01"].comment) == (["dgx03"], None)


@pytest.mark.parametrize("is_down", [False, True])
@pytest.mark.parametrize(("fault", "code"), [("memory", 1), ("service", 0)])
def test_a_fault_that_the_site_puts_past_the_cap_always_keeps_the_job_off(site, slurm, is_down, fault, code):
    site.configure(past_cap=["memory"])
    slurm.drain("dgx03", "rackvet: x (run 1)")
    slurm.fake.is_down = is_down
    site.plant("dgx01", fault)
    assert (hook(site, "dgx01", "prolog").code, "dgx01" in slurm.drained) == (code, bool(code) and not is_down)


@pytest.mark.parametrize(("comment", "codes"), [("", [1, 0]), ("rack 4", [0, 0])])
def test_if_scontrol_fails_a_prolog_with_a_place_under_the_cap_has_slurm_drain_it(site, slurm, comment, codes):
    slurm.drain = mock.Mock(side_effect=SchedulerError("scontrol gave no answer within 5 s"))
    for node in NODES:
        slurm.comment(node, comment)
        site.plant(node)
    assert [hook(site, node, "prolog").code for node in NODES[:2]] == codes


@pytest.mark.parametrize(("age", "drained"), [(0, []), (600, ["dgx02"])])
def test_another_nodes_claim_counts_until_it_is_stale(site, slurm, age, drained):
    slurm.comment("dgx01", str(Trail(claimed=int(time.time()) - age)))
    site.plant("dgx02")
    hook(site, "dgx02")
    assert list(slurm.drained) == drained


@pytest.mark.parametrize(
    "edit", [lambda r: "bad fan", lambda r: f"{r} keep it out", lambda r: r.replace("service: ", "service: keep out ")]
)
def test_an_administrators_reason_is_never_touched(site, slurm, edit):
    out_and_mended(site)
    slurm.drain("dgx01", edit(slurm.drained["dgx01"]))
    slurm.set("dgx01", since=1.0)
    before = slurm.nodes()
    hook(site)
    assert "--take-over" in head(site, "resume", "-w", "dgx01", "--apply").out
    out_and_mended(site, "memory")
    assert slurm.nodes() == before


def test_a_disk_that_cannot_be_written_does_not_stop_a_drain(site, slurm, tmp_path):
    (tmp_path / "state-dgx01").write_text("not a folder")
    out_and_mended(site)
    assert list(slurm.drained) == ["dgx01"]


@pytest.mark.parametrize(
    ("name", "wanted", "drains"),
    [("health-check", None, 1), ("health-check", [], 0), ("prolog", None, 0), ("prolog", ["host.mounts"], 1)],
)
def test_a_dead_mount_drains_from_the_health_check_unless_the_site_says_otherwise(
    slurm, tmp_path, monkeypatch, name, wanted, drains
):
    monkeypatch.setattr("rackvet.config.plugins.entry_points", entry_points)
    cluster = Cluster.create(tmp_path / "cluster", 1)
    cluster.plant("dgx01", "mount-stale")
    environment = as_local(cluster.render("dgx01"), health={"drain": wanted})
    with mock.patch.dict(os.environ, environment, SLURMD_NODENAME="dgx01", RACKVET_STATE_DIR=str(tmp_path)):
        done = rackvet("gate", "--hook", name, "--only", "host.mounts", "--budget", "1m")
    assert ("host.mounts" in done.out, done.code, len(slurm.drained)) == (True, drains, drains)


def test_observing_changes_nothing(site, slurm):
    site.plant("dgx01")
    assert ("would fail" in hook(site, "dgx01", "prolog", "--observe").out, slurm.drained) == (True, {})


@pytest.mark.parametrize("reason", ["rackvet: service: it has stopped", "Prolog error", "Epilog error"])
def test_an_older_hooks_drain_is_recorded_and_resumable_but_not_by_itself(site, slurm, reason):
    slurm.drain("dgx01", reason)
    slurm.set("dgx01", since=time.time() - 60)
    hook(site)
    assert slurm.drained == {"dgx01": reason}
    assert (head(site, "resume", "-w", "dgx01", "--apply").code, slurm.drained) == (0, {})
    assert [action for _, action, _ in history(site)] == ["drain", "resume"]


def test_a_resume_by_hand_closes_the_drain_in_the_history(site, slurm):
    out_and_mended(site)
    slurm.resume("dgx01")
    assert [history(site)[1:] for _ in range(2)] == [[("dgx01", "resume", "someone")]] * 2


def test_drain_leaves_the_node_to_its_hook_and_repair_takes_it_over(site, slurm, monkeypatch, tmp_path):
    runbook = yaml.safe_load(site.runbook.read_text())
    runbook["checks"][0]["remedy"]["playbook"] = "restart-dcgm"
    site.runbook.write_text(yaml.safe_dump(runbook))
    (tmp_path / "here").write_text("dgx01")
    site.plant("dgx01")
    hook(site)
    head(site, "run", site.runbook, "-w", "dgx01")
    assert "is already drained" in head(site, "drain", "last", "--apply").out

    def play(*_, **__):
        site.mend("dgx01")
        hook(site)
        assert list(slurm.drained) == ["dgx01"]

    monkeypatch.setattr("rackvet.repair.outage.run_playbook", play)
    done = head(site, "repair", "last", "--apply")
    assert (done.code, slurm.drained) == (0, {}), done.out + done.err


def test_a_reason_proves_itself_only_on_its_own_node_and_only_once():
    fault = hook_record._fault("gpu.count", True)
    drain = HookDrain("dgx01", "prolog", 1700000000, '"é" | (hook x) [a@b]\n' * 30, (fault,), Outlook.STAYS)
    state = NodeState("IDLE+DRAIN", drained=True, reason=f"{drain.reason} : Not responding", by="root", since=1.0)
    assert [f.for_technician for f in hook_drain("dgx01", state).faults] == [True]
    assert hook_drain("dgx02", state) is None
    assert hook_drain("dgx01", replace(state, comment=str(replace(drain, ended=1700000001)))) is None
