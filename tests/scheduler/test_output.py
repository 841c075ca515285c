"""The parsers, on captures and on forms that the labs do not produce."""

import json

import pytest

from rackvet.scheduler import SchedulerError, interface, kubernetes
from rackvet.scheduler.kubernetes_objects import node_states
from rackvet.scheduler.slurm_output import parse_accounting, parse_job, parse_nodes, parse_queue
from tests.support.required import capture


def test_captured_slurm_nodes():
    old = parse_nodes(capture("slurm/scontrol-node-multiline-20.11.txt"))
    assert {name: (s.busy, s.resources) for name, s in old.items()} == dict.fromkeys(
        ("test-node", "test-node-2"), (True, {"gpu": 8})
    )
    drained = parse_nodes(capture("lab/slurm/show-node-drained.txt"))["dgx02"]
    assert (drained.drained, drained.reason, drained.by) == (True, "health: GPU 3 Xid 79", "root")


def test_captured_slurm_jobs():
    [running] = parse_job(capture("lab/slurm/show-job-running.txt"))
    [held] = parse_job(capture("lab/slurm/show-job-prolog-failed.txt"))
    assert (running.state, running.nodes, running.ended) == ("RUNNING", ("dgx01", "dgx02", "dgx03"), None)
    assert (held.state, held.nodes) == ("PENDING", ())


def test_captured_kubernetes_nodes():
    states = node_states(json.loads(capture("lab/kubectl/nodes-faulty-json.txt"))["items"], {})
    printed = [line.split()[:2] for line in capture("lab/kubectl/nodes-faulty.txt").splitlines()[1:]]
    assert [[name, state.state] for name, state in states.items()] == printed


@pytest.mark.parametrize(
    ("gres", "resources"),
    [
        ("(null)", {}),
        ("gpu:h100:2(S:0,1),gpu:h200:4(S:1),nic:8", {"gpu": 6, "nic": 8}),
        ("gpu:1g.10gb:56", {"gpu": 56}),
    ],
)
def test_gres(gres, resources):
    assert parse_nodes(f"NodeName=a\n   Gres={gres}\n   State=IDLE\n")["a"].resources == resources


@pytest.mark.parametrize(
    ("state", "schedulable", "drained", "busy"),
    [
        ("DOWN*", False, False, False),
        ("IDLE+COMPLETING+DRAIN", False, True, True),
        ("MIXED+DYNAMIC_NORM+A_NEW_FLAG", True, False, True),
    ],
)
def test_states(state, schedulable, drained, busy):
    found = parse_nodes(f"NodeName=a\n   State={state}\n")["a"]
    assert (found.schedulable, found.drained, found.busy) == (schedulable, drained, busy)


def test_accounting_rows():
    ran, never = parse_accounting("7_2|9|CANCELLED by 1000|100|160|n[1-2]|90\n8|8|CANCELLED|None|150|None assigned|9\n")
    assert (ran.state, ran.nodes, ran.started, ran.ended) == ("CANCELLED", ("n1", "n2"), 100, 160)
    assert (never.nodes, never.started) == ((), None)


@pytest.mark.parametrize("parse", [parse_nodes, parse_queue, parse_job, parse_accounting])
def test_garbage_from_slurm_is_an_error(parse):
    with pytest.raises(SchedulerError, match="unrecognised"):
        parse("Segmentation fault\n")


@pytest.mark.parametrize("text", ["<html>", "[]", '{"items": [{}]}'])
def test_garbage_from_kubectl_is_an_error(text, monkeypatch):
    monkeypatch.setattr(kubernetes, "ask", lambda *_, **__: text)
    with pytest.raises(SchedulerError, match="unrecognised"):
        kubernetes.Kubernetes().nodes()


@pytest.mark.parametrize(("command", "words"), [(["sleep", "60"], "no answer"), (["no-such-tool"], "not on PATH")])
def test_a_command_that_hangs_or_is_missing(command, words):
    with pytest.raises(SchedulerError, match=words):
        interface.ask(command, 0.1)


@pytest.mark.parametrize(
    ("state", "parked"), [("IDLE+POWERED_DOWN", True), ("MIXED+REBOOT_REQUESTED", True), ("DOWN+NOT_RESPONDING", False)]
)
def test_a_node_whose_power_slurm_has_in_hand(state, parked):
    assert parse_nodes(f"NodeName=dgx01\n   State={state}\n")["dgx01"].parked is parked


@pytest.mark.parametrize(("second", "reason", "by"), [(1, "ours", "rackvet"), (3, None, "upgrader")])
def test_a_cordon_that_two_have_applied_is_the_later_ones(second, reason, by):
    owners = [
        {"manager": manager, "time": f"2026-01-01T00:00:0{time}Z", "fieldsV1": {"f:spec": {"f:unschedulable": {}}}}
        for manager, time in (("rackvet", 2), ("upgrader", second))
    ]
    metadata = {"name": "dgx01", "annotations": {"rackvet/reason": "ours"}, "managedFields": owners}
    state = node_states([{"metadata": metadata, "spec": {"unschedulable": True}}], {})["dgx01"]
    assert (state.reason, state.by) == (reason, by)
