from dataclasses import replace

import pytest

from rackvet.api import ClusterState, Evidence, NodeState
from rackvet_checks.burnin.ready import ready
from tests.support.judging import collect, judge, only, view

DRAINED = NodeState("IDLE+DRAIN", schedulable=False, drained=True)
OURS = NodeState("ALLOCATED", busy=True, jobs=("7",), own_job="7")


def result(cluster, idle="idle\n"):
    return only(judge(ready, view({"idle": idle}, profile="dgx-h100", cluster=cluster)))


@pytest.mark.parametrize(
    ("state", "status", "words"),
    [
        (DRAINED, "pass", "drained"),
        (OURS, "pass", "job 7"),
        (NodeState("IDLE"), "unknown", "could still give"),
        (NodeState("DOWN", schedulable=False), "unknown", "could still give"),
        (replace(DRAINED, busy=True, jobs=("8",)), "unknown", "has jobs"),
        (replace(DRAINED, busy=True), "unknown", "has jobs"),
        (replace(OURS, jobs=("7", "8")), "unknown", "has jobs"),
    ],
)
def test_only_a_node_that_the_scheduler_leaves_alone_is_ready(state, status, words):
    found = result(ClusterState("slurm", {"node": state}))
    assert (found.status, words in found.summary) == (status, True)


def test_a_scheduler_that_cannot_be_read_refuses_and_none_does_not():
    assert result(ClusterState("slurm", problem="no answer")).status == "unknown"
    assert (result(None).status, result(ClusterState("slurm")).status) == ("pass", "pass")


@pytest.mark.parametrize("idle", ["", "garbage", Evidence("", exit_status=None, timed_out=True)])
def test_a_node_that_was_not_seen_idle_is_not_ready(idle):
    assert result(None, idle).status == "unknown"


@pytest.mark.parametrize(("known_as", "host_name"), [("dgx01", "DGX01.example.org"), ("dgx01.example.org", "dgx01")])
def test_a_node_in_service_is_refused_under_any_name(known_as, host_name):
    cluster = ClusterState("slurm", {known_as: NodeState("IDLE")})
    found = result(cluster, f"idle\n{host_name}\n")
    assert (found.status, f"NodeName={known_as} " in found.command) == ("unknown", True)
    assert result(cluster, "idle\ndgx02\n").status == "pass"


@pytest.mark.parametrize(
    ("fault", "why"), [("gpu-leftover", "the node is in use: 40211, python"), ("mig-left-on", "a GPU is in MIG mode")]
)
def test_a_gpu_process_or_mig_refuses_the_node(sim_node, fault, why):
    found = only(judge(ready, collect(ready, sim_node(fault))))
    assert (found.status, found.summary) == ("unknown", f"not loaded: {why}")
