"""Whether Slurm or Kubernetes can use the node, and counts its GPUs as they are."""

import re

from rackvet.api import Action, Blind, Label, NodeState, NodeView, Outcomes, check, fail, ok, on_node, skip, warn
from rackvet_checks.common.gpu_access import GPU_DEVICE_FILES, require_whole_node
from rackvet_checks.common.gpus import has_no_gpu, read_gpus
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI
from rackvet_checks.sources.pci import PCI_DEVICES

SLURMS_OWN_REASON = re.compile(
    r"Prolog error|Epilog error|Kill task failed|Duplicate jobid|Low RealMemory|.*count reported lower than configured"
)
SHOW_NODE = "scontrol show node {node}"
DESCRIBE_NODE = "kubectl describe node {node}"
GPU_RESOURCE = "nvidia.com/gpu"
SHARED_GPU = "nvidia.com/gpu.shared"  # time-sliced GPUs have either name
MIG_RESOURCES = "nvidia.com/mig-"
REPLICAS = "nvidia.com/gpu.replicas"
TOPOLOGY = {"rack": "topology.kubernetes.io/rack", "unit": "topology.kubernetes.io/zone"}
OPERATOR_DAEMONS = ("nvidia-", "gpu-feature-discovery", "gpu-operator-")


def _state_in(scheduler: str, node: NodeView) -> NodeState | str:
    """Or why the check does not apply."""
    name = scheduler.capitalize()
    if not node.cluster or node.cluster.scheduler != scheduler:
        return f"this run does not use {name}"
    if node.cluster.problem:
        advice = "This says nothing about the node. Try the command by hand, or set `scheduler: none`."
        raise Blind(f"{name} could not be read: {node.cluster.problem}", advice)
    return node.state or f"{name} has no node of this name"


def _labels(state: NodeState) -> list[Label]:
    labels = {name: state.labels.get(theirs) for name, theirs in TOPOLOGY.items()}
    labels["partition"] = ",".join(sorted(state.groups))
    return [Label(name, value) for name, value in labels.items() if value]


@check("slurm.node", probes=[PCI_DEVICES, NVIDIA_SMI, GPU_DEVICE_FILES])
def slurm_node(node: NodeView) -> Outcomes:
    """Slurm is in touch with the node, and is configured with the GPUs that it has.

    Fails if Slurm has rejected the node's registration [invalid-registration], or would hand out more GPUs than answer
    [too-many-gpus]. Warns if it offers fewer [too-few-gpus], if slurmd does not respond [not-responding], if the node
    is down [down], or if Slurm itself drained it [drained]; Slurm already keeps jobs off those. A drain by a person or
    by rackvet is no fault. GPUs are not compared under MIG, or where none is configured, and cannot be from a login
    that sees only some [confined]. The node's partitions become its label `partition`.
    """
    state = _state_in("slurm", node)
    if isinstance(state, str):
        yield skip(state)
        return
    yield from _labels(state)
    yield from _slurm_state(state)
    if configured := state.resources.get("gpu"):
        gpus = () if has_no_gpu(node) else read_gpus(node)
        if configured != len(gpus) and not any(gpu.mig for gpu in gpus):
            require_whole_node(node)
            yield (fail if configured > len(gpus) else warn)(
                f"Slurm is configured with {configured} GPUs, but the node has {len(gpus)}",
                code="too-many-gpus" if configured > len(gpus) else "too-few-gpus",
                action=Action.FIX_CONFIG,
                observed=len(gpus),
                expected=configured,
                advice="If the node has all its GPUs, correct Gres= in slurm.conf and gres.conf, and restart slurmd.",
                command=SHOW_NODE,
            )
    yield ok(f"Slurm has it as {state.state}")


def _slurm_state(state: NodeState) -> Outcomes:
    flags = set(state.state.replace("*", "+NOT_RESPONDING").split("+"))
    if flags & {"POWERED_DOWN", "POWERING_DOWN", "POWERING_UP", "REBOOT_ISSUED", "FUTURE"}:
        return  # Slurm does not expect to hear from it
    if "INVALID_REG" in flags:
        advice = "slurmd found less than slurm.conf promises. Correct the node or the file, and restart slurmd."
        summary = "Slurm has rejected the node's registration"
        yield fail(
            summary,
            code="invalid-registration",
            action=Action.FIX_CONFIG,
            observed=state.reason,
            advice=advice,
            command=SHOW_NODE,
        )
    elif flags & {"NOT_RESPONDING", "UNKNOWN"}:
        advice = "This is usual for a moment after a boot or a resume. If it lasts, look at slurmd and munge."
        command = on_node("systemctl status slurmd munge")
        summary = "slurmd does not respond"
        yield warn(summary, code="not-responding", action=Action.RESTART_SERVICE, advice=advice, command=command)
    elif ("DOWN" in flags and not state.drained) or (state.drained and SLURMS_OWN_REASON.match(state.reason or "")):
        summary = "Slurm has drained the node" if state.drained else "the node is down in Slurm"
        code = "drained" if state.drained else "down"
        advice = "Once the cause is gone, return it with `scontrol update NodeName={node} State=RESUME`."
        yield warn(summary, code=code, action=Action.WATCH, observed=state.reason, advice=advice, command=SHOW_NODE)


@check("k8s.node", probes=[PCI_DEVICES])
def k8s_node(node: NodeView, *, device_plugin: bool = True) -> Outcomes:
    """The node is Ready, offers all its GPUs, and its GPU Operator pods are ready.

    Fails if it is not Ready [not-ready], or has fewer allocatable GPUs than the profile or, failing that, the PCI bus
    [too-few-gpus]. Warns of memory, disk or PID pressure [condition], of an operator pod that is not ready
    [pod-not-ready], and if no GPU was ever registered [no-gpus]. A cordon is no fault. The replicas of a time-sliced
    GPU count as one. GPUs are not counted under MIG's names, or if `device_plugin` is false, as with dynamic resource
    allocation.

    The node's roles become its label `partition`, and `topology.kubernetes.io/rack` and `/zone` its `rack` and `unit`.
    """
    state = _state_in("kubernetes", node)
    if isinstance(state, str):
        yield skip(state)
        return
    yield from _labels(state)
    if "NotReady" in state.conditions:  # then all else that Kubernetes says of it is stale
        yield fail(
            "the node is not Ready",
            code="not-ready",
            action=Action.RESTART_SERVICE,
            observed=state.conditions["NotReady"],
            advice="Look at the kubelet, the container runtime and the network plugin.",
            command=on_node("systemctl status kubelet"),
        )
        return
    for condition, message in state.conditions.items():
        advice = "Kubernetes keeps new pods away while it lasts, and may evict running ones."
        summary = f"the node reports {condition}"
        yield warn(
            summary, code="condition", action=Action.WATCH, observed=message, advice=advice, command=DESCRIBE_NODE
        )
    if device_plugin:
        yield from _allocatable(node, state)
    for daemon, activity in state.unready_daemons.items():
        if daemon.startswith(OPERATOR_DAEMONS):
            yield warn(
                "a GPU Operator pod is not ready",
                code="pod-not-ready",
                subject=daemon,
                action=Action.RESTART_SERVICE,
                observed=activity,
                advice="This is usual for some minutes after a boot. If it lasts, read the pod's log.",
                command="kubectl get pods --all-namespaces --field-selector spec.nodeName={node}",
            )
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
    if offered is None and expected:
        advice = "Deploy NVIDIA's device plugin or GPU Operator. If GPUs come another way, set `device_plugin: false`."
        yield warn(
            "no GPU is registered", code="no-gpus", action=Action.FIX_CONFIG, advice=advice, command=DESCRIBE_NODE
        )
    elif offered is not None and offered < expected:
        yield fail(
            f"{offered} of {expected} GPUs are allocatable",
            code="too-few-gpus",
            action=Action.RESTART_SERVICE,
            observed=offered,
            expected=expected,
            advice="The device plugin withdraws a GPU after an Xid. If the GPUs pass their checks, restart its pod.",
            command=DESCRIBE_NODE,
        )
