"""The rules. tests/scheduler has both checks against real servers."""

from dataclasses import replace

import pytest

from rackvet.api import ClusterState, Evidence, NodeState
from rackvet.engine.judge import judge_node
from rackvet.scheduler.kubernetes_objects import node_states
from rackvet_checks.software.kubernetes import k8s_node
from rackvet_checks.software.slurm import slurm_node
from rackvet_sim.cluster import Cluster
from tests.support.judging import collect, judge, only, step, view

EIGHT = {"gpu": 8}
OURS = {"drained": True, "schedulable": False, "reason": "rackvet: gpu.xid: Xid 79"}


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    return collect(slurm_node, Cluster.create(tmp_path_factory.mktemp("cluster"), 1).render("dgx01"))


def status(check, node, state, **params):
    cluster = ClusterState("slurm" if check is slurm_node else "kubernetes", {node.name: state})
    return only(judge(check, replace(node, cluster=cluster), **params)).status.value


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        (NodeState("MIXED", resources=EIGHT), "pass"),
        (NodeState("IDLE"), "pass"),
        (NodeState("IDLE+DRAIN", resources=EIGHT, **OURS), "pass"),
        (NodeState("DOWN+DRAIN", **OURS), "pass"),
        (NodeState("IDLE+DRAIN", drained=True, reason="fan swap"), "pass"),
        (NodeState("IDLE+POWERED_DOWN+NOT_RESPONDING"), "pass"),
        (NodeState("DOWN+DRAIN+NOT_RESPONDING", **OURS), "warn"),
        (NodeState("IDLE*"), "warn"),
        (NodeState("DOWN", reason="Node unexpectedly rebooted"), "warn"),
        (NodeState("IDLE+DRAIN", drained=True, reason="Kill task failed"), "warn"),
        (NodeState("IDLE", resources={"gpu": 7}), "warn"),
        (NodeState("IDLE", resources={"gpu": 9}), "fail"),
        (NodeState("IDLE+DRAIN+INVALID_REG", drained=True), "fail"),
    ],
)
def test_slurm(healthy, state, expected):
    assert status(slurm_node, healthy, state) == expected


def test_slurm_is_not_blamed_for_gpus_that_a_job_hides(sim_node):
    node = collect(slurm_node, sim_node("login-confined"))
    assert status(slurm_node, node, NodeState("MIXED", resources=EIGHT)) == "unknown"


def test_slurm_counts_instances_under_mig(sim_node):
    node = collect(slurm_node, sim_node("mig-left-on"))
    assert status(slurm_node, node, NodeState("IDLE", resources={"gpu": 14})) == "pass"


@pytest.mark.parametrize("smi", [Evidence("", exit_status=127), "garbage", Evidence("", timed_out=True)])
def test_gpus_that_cannot_be_counted_are_unknown(smi):
    node = view({"nvidia-smi": smi}, profile="dgx-h100")
    assert status(slurm_node, node, NodeState("IDLE", resources=EIGHT)) == "unknown"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "pass"),
        (OURS, "pass"),
        ({"resources": {"nvidia.com/gpu": 32}}, "pass"),
        ({"resources": {"nvidia.com/gpu": 0, "nvidia.com/mig-1g.10gb": 56}}, "pass"),
        ({"unready_daemons": {"fluent-bit": "CrashLoopBackOff"}}, "pass"),
        ({"unready_daemons": {"nvidia-device-plugin-daemonset": "CrashLoopBackOff"}}, "warn"),
        ({"conditions": {"MemoryPressure": "low"}}, "warn"),
        ({"resources": {}}, "warn"),
        ({"resources": {"nvidia.com/gpu": 7, "nvidia.com/mig-1g.10gb": 0}}, "fail"),
        ({"resources": {}, "conditions": {"NotReady": "no heartbeat"}}, "fail"),
    ],
)
def test_kubernetes(healthy, fields, expected):
    assert status(k8s_node, healthy, NodeState("Ready", **{"resources": {"nvidia.com/gpu": 8}, **fields})) == expected


def test_without_a_device_plugin_no_gpu_is_expected(healthy):
    assert status(k8s_node, healthy, NodeState("Ready"), device_plugin=False) == "pass"


def test_with_no_profile_the_bus_gives_the_count(healthy):
    seven = NodeState("Ready", resources={"nvidia.com/gpu": 7})
    assert status(k8s_node, replace(healthy, profile=view({}).profile), seven) == "fail"
    assert status(k8s_node, view({}), seven) == "unknown"


@pytest.mark.parametrize(
    ("check", "own", "other"), [(slurm_node, "slurm", "kubernetes"), (k8s_node, "kubernetes", "slurm")]
)
def test_skipped_without_that_scheduler_and_unknown_when_it_is_down(check, own, other):
    clusters = (None, ClusterState(other), ClusterState(own), ClusterState(own, problem="no answer"))
    found = [only(judge(check, view({}, cluster=cluster))).status.value for cluster in clusters]
    assert found == ["skip", "skip", "skip", "unknown"]


def kubernetes_node(labels, allocatable):
    status = {"conditions": [{"type": "Ready", "status": "True"}], "allocatable": allocatable}
    return node_states([{"metadata": {"name": "dgx01", "labels": labels}, "status": status}], {})["dgx01"]


@pytest.mark.parametrize("resource", ["nvidia.com/gpu", "nvidia.com/gpu.shared"])
@pytest.mark.parametrize(
    ("replicas", "offered", "expected"),
    [("10", "80", "pass"), ("10", "70", "fail"), ("10", "0", "fail"), ("1", "8", "pass"), ("0", "8", "pass")],
)
def test_the_replicas_of_a_time_sliced_gpu_count_as_one(healthy, resource, replicas, offered, expected):
    state = kubernetes_node({"nvidia.com/gpu.replicas": replicas}, {resource: offered})
    assert status(k8s_node, healthy, state) == expected


def test_the_scheduler_gives_labels(healthy):
    def labels(check, scheduler, state):
        return judge_node(step(check), replace(healthy, cluster=ClusterState(scheduler, {"dgx01": state}))).labels

    assert labels(slurm_node, "slurm", NodeState("IDLE", groups=("long", "batch"))) == {"partition": "batch,long"}
    state = kubernetes_node({"topology.kubernetes.io/rack": "r7", "topology.kubernetes.io/zone": "su2", "a": "b"}, {})
    assert labels(k8s_node, "kubernetes", state) == {"rack": "r7", "unit": "su2"}
