"""After a GPU's repair, the node also has to pass the built-in test."""

from datetime import datetime, timezone

import pytest

from rackvet.config.settings import Settings
from rackvet.engine.plan import open_runbook
from rackvet.model.journal import Fault
from rackvet.model.result import Result, Status
from rackvet.model.run import Run
from rackvet.repair import outage
from rackvet.repair.checking import obstacles
from rackvet.repair.rules import rules
from tests.cli.test_burn_in import in_demo
from tests.support.commands import rackvet
from tests.support.operator import move_driver_to_the_operator
from tests.support.payload import redescribe


def test_each_proof_names_checks_of_its_runbook():
    for proof in rules().proofs:
        assert set(proof.only) <= {step.id for step in open_runbook(proof.runbook, Settings(), proof.vars).steps}
    assert rules().proofs


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "check", "is_fit"), [("remap-pending", "gpu.memory", False), ("service-down", "host.services", True)]
)
def test_a_gpu_that_miscalculates_shows_only_after_the_repair_of_a_gpu(monkeypatch, fault, check, is_fit):
    with in_demo(1, [f"dgx01:{fault}", "dgx01:gpu-miscalculates"]) as cluster:
        monkeypatch.setattr(outage, "run_playbook", lambda *_: cluster.mend("dgx01", fault))
        assert rackvet("run", "audit", "--only", check).code == 1
        done = rackvet("repair", "last", "--apply")
    assert (done.code == 0, "the GPU computed wrong results" in done.out) == (is_fit, not is_fit), done.out


@pytest.mark.parametrize(("alone", "is_held"), [(False, False), (True, True)])
def test_a_comparison_that_was_skipped_holds_no_node_whose_check_passed(alone, is_held):
    about = {"node": "dgx01", "check": "nccl.all_reduce"}
    hung, passed = (Result(status, "", **about) for status in (Status.FAIL, Status.PASS))
    skipped = Result(Status.SKIP, "", by_peers=True, **about)
    results = (skipped,) if alone else (passed, skipped)
    run = Run("1", "selftest", datetime.now(timezone.utc), 1, {"dgx01": "generic"}, ("nccl.all_reduce",), results)
    assert bool(obstacles(run, open_runbook("selftest", Settings(), {}), "dgx01", [Fault.of(hung)])) == is_held


@pytest.mark.slow
@pytest.mark.parametrize("under_operator", [True, False])
def test_only_a_gpu_operators_host_is_repaired_without_libcuda(monkeypatch, under_operator):
    with in_demo(1, ["dgx01:remap-pending"]) as cluster:
        sim = redescribe(cluster.render("dgx01"), lambda described: described.update(libraries=[]))
        if under_operator:
            move_driver_to_the_operator(sim)
        else:
            monkeypatch.setattr(outage, "run_playbook", lambda *_: cluster.mend("dgx01", "remap-pending"))
        assert rackvet("run", "audit", "--only", "gpu.memory").code == 1
        done = rackvet("repair", "last", "--apply")
    said = "verified without gpu.selftest" if under_operator else "libcuda was not found"
    assert (done.code == 0, said in done.out + done.err) == (under_operator, True), done.out + done.err
