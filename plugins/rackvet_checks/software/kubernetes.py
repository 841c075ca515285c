"""Whether Kubernetes can use the node, and counts its GPUs as they are."""

from rackvet.api import Action, NodeState, NodeView, Outcomes, ok, on_node
from rackvet_checks.common.reporter import Reporter
from rackvet_checks.software.schedulers import scheduler_check
from rackvet_checks.sources.pci import PCI_DEVICES

DESCRIBE_NODE = "kubectl describe node {node}"
LIST_PODS = "kubectl get pods --all-namespaces --field-selector spec.nodeName={node}"
GPU_RESOURCE = "nvidia.com/gpu"
SHARED_GPU = "nvidia.com/gpu.shared"  # time-sliced GPUs have either name
MIG_RESOURCES = "nvidia.com/mig-"
REPLICAS = "nvidia.com/gpu.replicas"
OPERATOR_DAEMONS = ("nvidia-", "gpu-feature-discovery", "gpu-operator-")


@scheduler_check("k8s.node", "kubernetes", PCI_DEVICES)
def k8s_node(node: NodeView, state: NodeState, *, device_plugin: bool = True) -> Outcomes:
    """The node is Ready, offers all its GPUs, and its GPU Operator pods are ready.

    Fails if it is not Ready [not-ready], or has fewer allocatable GPUs than the profile or, failing that, the PCI bus
    [too-few-gpus]. Warns of memory, disk or PID pressure [condition], of an operator pod that is not ready
    [pod-not-ready], and if no GPU was ever registered [no-gpus]. A cordon is no fault. The replicas of a time-sliced
    GPU count as one. GPUs are not counted under MIG's names, or if `device_plugin` is false, as with dynamic resource
    allocation.

    The node's roles become its label `partition`, and `topology.kubernetes.io/rack` and `/zone` its `rack` and `unit`.
    """
    if "NotReady" in state.conditions:  # then all else that Kubernetes says of it is stale
        report = Reporter(Action.RESTART_SERVICE, command=on_node("systemctl status kubelet"))
        advice = "Look at the kubelet, the container runtime and the network plugin."
        yield report.fail("not-ready", "the node is not Ready", advice, observed=state.conditions["NotReady"])
        return
    for condition, message in state.conditions.items():
        report = Reporter(Action.WATCH, command=DESCRIBE_NODE)
        advice = "Kubernetes keeps new pods away while it lasts, and may evict running ones."
        yield report.warn("condition", f"the node reports {condition}", advice, observed=message)
    if device_plugin:
        yield from _allocatable(node, state)
    for daemon, activity in state.unready_daemons.items():
        if daemon.startswith(OPERATOR_DAEMONS):
            report = Reporter(Action.RESTART_SERVICE, subject=daemon, command=LIST_PODS)
            advice = "This is usual for some minutes after a boot. If it lasts, read the pod's log."
            yield report.warn("pod-not-ready", "a GPU Operator pod is not ready", advice, observed=activity)
    yield ok(f"Kubernetes has it as {state.state}")


def _allocatable(node: NodeView, state: NodeState) -> Outcomes:
    shared, replicas = state.resources.get(SHARED_GPU), state.labels.get(REPLICAS, "")
    mig = any(count for name, count in state.resources.items() if name.startswith(MIG_RESOURCES))
    if mig or (shared and not replicas.isdecimal()):
        return
    expected = node.profile["gpus"]
    if expected is None:
        expected = sum(device.is_gpu for device in node.read(PCI_DEVICES))
    offered = shared or state.resources.get(GPU_RESOURCE, shared)
    if offered and replicas.isdecimal() and 1 < int(replicas) <= offered:
        offered //= int(replicas)
    report = Reporter(Action.RESTART_SERVICE, command=DESCRIBE_NODE)
    if offered is None and expected:
        advice = "Deploy NVIDIA's device plugin or GPU Operator. If GPUs come another way, set `device_plugin: false`."
        yield report.warn("no-gpus", "no GPU is registered", advice, action=Action.FIX_CONFIG)
    elif offered is not None and offered < expected:
        advice = "The device plugin withdraws a GPU after an Xid. If the GPUs pass their checks, restart its pod."
        yield report.shortfall("too-few-gpus", offered, expected, "GPUs are allocatable", advice)
