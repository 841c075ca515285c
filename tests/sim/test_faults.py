"""The shipped audit against the demo cluster, over its SSH and Redfish servers."""

from contextlib import contextmanager
from dataclasses import replace

import pytest

from rackvet.config.plugins import load_checks
from rackvet.config.selection import Selection
from rackvet.config.settings import Settings, load_settings
from rackvet.engine.build_run import new_run
from rackvet.engine.fanout import LongRun, audit_nodes
from rackvet.engine.plan import open_runbook, prepare
from rackvet.model.choices import Choices
from rackvet_sim import demo
from rackvet_sim.cluster import known_faults
from rackvet_sim.hardware import MODELS

AUDITED = {step.id for step in open_runbook("audit", Settings(), {}).steps}
VICTIM = "dgx02"
NOT_ON_H100 = {"dpu-stuck"}
# The probes whose deadline is cut short. Not that of the mounts: the sound ones have to answer before it.
HANGS = {"smi-hang": "nvidia-smi"}
FAULTS = [fault for fault in known_faults().values() if fault.check in AUDITED and fault.runs_to_show <= 2]


class Audited:
    """A healthy cluster that has been audited once. Later audits look again at some nodes, and reuse the others."""

    def __init__(self, running):
        self.cluster = running.cluster
        self.settings = load_settings(self.cluster.folder / "config.yml")
        self.plan = prepare("audit", Selection(), Choices(), self.settings)
        self.baseline = {}
        self.baseline = self._outcomes(self.plan, self.cluster.names)

    def _outcomes(self, plan, names):
        plan = replace(plan, nodes=tuple(node for node in plan.nodes if node.name in names))

        def memories(name):
            return self.baseline[name].memories if name in self.baseline else {}

        return audit_nodes(plan, self.settings, None, memories, lambda node, record: None, LongRun("run"))[0]

    def again(self, names, hang=None):
        def hasty(probe):
            return replace(probe, timeout=1) if probe.name == hang else probe

        plan = replace(self.plan, steps=tuple(replace(s, probes=tuple(map(hasty, s.probes))) for s in self.plan.steps))
        return new_run(plan, self.baseline | self._outcomes(plan, names), 0)


@contextmanager
def planted(cluster, fault, names):
    for name in names:
        cluster.plant(name, fault.name)
    try:
        cluster.wait_until_followed()
        yield
    finally:
        for name in names:
            cluster.mend(name, fault.name)
        cluster.wait_until_followed()


@pytest.fixture(scope="module")
def h100():
    with demo.running(3, "dgx-h100", []) as running:
        yield Audited(running)


@pytest.fixture(scope="module")
def b200():
    with demo.running(2, "dgx-b200", []) as running:
        yield Audited(running)


@pytest.mark.slow
@pytest.mark.parametrize("fault", [fault for fault in FAULTS if not fault.only_on], ids=lambda fault: fault.name)
def test_each_fault_is_one_finding_on_its_node_alone(request, fault):
    audited = request.getfixturevalue("b200" if fault.name in NOT_ON_H100 else "h100")
    struck = audited.cluster.names if fault.cluster_wide else [VICTIM]
    with planted(audited.cluster, fault, struck):
        run = audited.again(struck, hang=HANGS.get(fault.name))
    blamed = () if fault.cluster_wide else (VICTIM,)
    assert [(f.lead.check, f.status.value, f.nodes) for f in run.findings] == [(fault.check, fault.status, blamed)]
    assert run.findings[0].lead.advice
    if fault.name == "smi-hang":
        assert {r.status.value for r in run.results if r.check in ("ib.ports", "bmc.reachable")} == {"pass"}


@pytest.fixture(scope="module")
def rack():
    with demo.running(4, "gb200", []) as running:
        yield Audited(running)


@pytest.mark.slow
@pytest.mark.parametrize("fault", [fault for fault in FAULTS if fault.only_on], ids=lambda fault: fault.name)
def test_each_fault_of_a_rack_is_one_finding(rack, fault):
    """Every tray is asked again, since each sees the others."""
    everyone = tuple(rack.cluster.names)
    struck = everyone if fault.cluster_wide else (VICTIM,)
    with planted(rack.cluster, fault, struck):
        run = rack.again(everyone)
    expected = [(fault.check, fault.status, struck, fault.cluster_wide)]
    if fault.name == "tray-pulled":
        others = tuple(name for name in everyone if name != VICTIM)
        expected = [("node.reachable", "fail", struck, False), (fault.check, fault.status, others, True)]
    assert [(f.lead.check, f.status.value, f.nodes, bool(f.lead.group)) for f in run.findings] == expected


def test_each_fault_names_a_check():
    """A check need not have a fault, but a fault that names no check would never be planted here."""
    assert {fault.check for fault in known_faults().values()} <= load_checks(None).keys()


@pytest.mark.slow
@pytest.mark.parametrize("profile", MODELS)
def test_a_healthy_cluster_of_each_model_gives_no_finding(profile):
    with demo.running(1, profile, []) as running:
        audited = Audited(running)
        for run in (audited.again([]), audited.again(["dgx01"])):
            assert (run.findings, run.profiles, run.exit_code(strict=True)) == ([], {"dgx01": profile}, 0)
