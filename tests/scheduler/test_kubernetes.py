"""Against a real kube-apiserver."""

import time

import pytest

from rackvet.model.errors import ConfigError
from rackvet.scheduler import SchedulerError
from rackvet.scheduler.kubernetes import Kubernetes
from rackvet_sim import demo
from tests.support.commands import rackvet
from tests.support.kubernetes import running_kubernetes

pytestmark = pytest.mark.slow

READY = [{"type": "Ready", "status": "True"}]


@pytest.fixture(scope="module")
def server():
    with running_kubernetes() as lab, lab.in_use():
        yield lab


@pytest.fixture
def lab(server):
    yield server
    if "kube-apiserver" in server.processes:
        server.reset()


def container(**state):
    return [{"name": "main", "image": "none", "imageID": "", "ready": False, "restartCount": 0, "state": state}]


def test_a_cordon_has_a_reason_only_while_it_is_ours(lab):
    kubernetes = Kubernetes()
    kubernetes.drain("dgx01", "rackvet: gpu.count: 7 of 8\n$(GPUs)")
    nodes = kubernetes.nodes()
    ours = nodes["dgx01"]
    assert (ours.drained, ours.schedulable, ours.reason) == (True, False, "rackvet: gpu.count: 7 of 8 $(GPUs)")
    assert (ours.state, ours.by, ours.groups) == ("Ready,SchedulingDisabled", "rackvet", ("gpu",))
    assert abs(ours.since - time.time()) < 120
    assert nodes["dgx02"].schedulable

    lab.kubectl("uncordon", "dgx01")
    lab.kubectl("cordon", "dgx01")
    theirs = kubernetes.nodes()["dgx01"]
    assert (theirs.drained, theirs.reason, theirs.by) == (True, None, "kubectl")

    kubernetes.drain("dgx01", "rackvet: taken over")
    assert kubernetes.nodes()["dgx01"].reason == "rackvet: taken over"
    kubernetes.resume("dgx01")
    assert not lab.is_cordoned("dgx01")
    assert "taken over" not in lab.kubectl("get", "node", "dgx01", "-o", "json").stdout


def test_draining_a_stranger_creates_no_node(server):
    with pytest.raises(SchedulerError, match="not found"):
        Kubernetes().drain("dgx99", "rackvet: gone")
    assert "dgx99" not in server.kubectl("get", "nodes").stdout


def test_only_work_makes_a_node_busy(lab):
    lab.add_pod("dns", "dgx01", owner=("ReplicaSet", "dns"))
    lab.add_pod("proxy", "dgx01", owner=("DaemonSet", "proxy"), phase="Running", conditions=READY)
    lab.add_pod("done", "dgx01", gpus=8, phase="Succeeded")
    lab.add_pod("serve", "dgx02", owner=("ReplicaSet", "serve"), gpus=1)
    lab.add_pod("prepare", "dgx03", owner=("Job", "prepare"))
    found = [(state.busy, state.jobs, state.unready_daemons) for state in Kubernetes().nodes().values()]
    assert found == [(False, (), {}), (True, ("default/serve",), {}), (True, ("default/prepare",), {})]


def test_a_job_is_the_nodes_and_times_of_its_pods(lab):
    def add(node, phase, start, end):
        ended = container(terminated={"exitCode": 0, "finishedAt": f"1970-01-01T00:00:{end}Z"})
        status = {"phase": phase, "startTime": f"1970-01-01T00:00:{start}Z", "containerStatuses": ended}
        lab.add_pod(f"train-{node}", node, labels={"job-name": "train"}, **status)

    add("dgx01", "Succeeded", 10, 50)
    add("dgx03", "Failed", 20, 40)
    job = Kubernetes().job("default/train")
    assert (job.state, job.nodes, job.started, job.ended) == ("FAILED", ("dgx01", "dgx03"), 10, 50)
    for unknown in ("other/train", "train,x=y"):
        with pytest.raises(ConfigError, match="write it"):
            Kubernetes().job(unknown)


def test_an_audit_of_simulated_nodes_that_kubernetes_knows(lab):
    Kubernetes().drain("dgx01", "rackvet: gpu.xid: Xid 79")
    lab.set_node("dgx02", gpus=7, conditions=[{"type": "DiskPressure", "status": "True", "message": "full"}])
    crashing = container(waiting={"reason": "CrashLoopBackOff"})
    lab.add_pod("dcgm", "dgx02", owner=("DaemonSet", "nvidia-dcgm"), phase="Running", containerStatuses=crashing)
    lab.set_node("dgx03", ready="Unknown")
    with demo.running(3, "dgx-h100", []) as running:
        settings = running.cluster.folder / "config.yml"
        settings.write_text(settings.read_text().replace("scheduler: none", "scheduler: kubernetes"))
        done = rackvet("run", "audit", "--config", settings, "-w", "@gpu", "--only", "k8s.node", "--format", "json")
    found = {(r["node"], r["status"], r["observed"]) for r in done.json["results"] if r["check"] == "k8s.node"}
    assert found == {
        ("dgx01", "pass", None),
        ("dgx02", "fail", 7),
        ("dgx02", "warn", "full"),
        ("dgx02", "warn", "CrashLoopBackOff"),
        ("dgx03", "fail", "as the kubelet said"),
    }
    assert [node["scheduler"]["activity"] for node in done.json["nodes"].values()] == ["drained", "idle", "down"]


def test_a_user_without_rights_is_told_so(server):
    server.kubectl("config", "use-context", "nobody")
    try:
        with pytest.raises(SchedulerError, match="Forbidden"):
            Kubernetes().nodes()
    finally:
        server.kubectl("config", "use-context", "admin")


def test_with_the_server_down_nothing_is_known_or_changed(server):
    """The last test here, since the server stays down."""
    server.stop("kube-apiserver")
    for attempt in (Kubernetes().nodes, lambda: Kubernetes().drain("dgx01", "rackvet: no")):
        with pytest.raises(SchedulerError, match="refused"):
            attempt()
