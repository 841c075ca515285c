"""Whether Slurm or Kubernetes can use the node, and counts its GPUs as they are."""

import re

from rackvet.api import Action, Blind, NodeState, NodeView, Outcomes, check, fail, ok, on_node, skip, warn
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
SHARES_OF_A_GPU = ("nvidia.com/mig-", "nvidia.com/gpu.shared")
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


@check("slurm.node", probes=[PCI_DEVICES, NVIDIA_SMI, GPU_DEVICE_FILES])
def slurm_node(node: NodeView) -> Outcomes:
    """Slurm is in touch with the node, and is configured with the GPUs that it has.

    Fails if Slurm has rejected the node's registration, or would hand out more GPUs than answer. Warns if it offers
    fewer, if slurmd does not respond, if the node is down, or if Slurm itself drained it; Slurm already keeps jobs off
    those. A drain by a person or by rackvet is no fault. GPUs are not compared under MIG, or where none is configured.
    """
    state = _state_in("slurm", node)
    if isinstance(state, str):
        yield skip(state)
        return
    yield from _slurm_state(state)
    if configured := state.resources.get("gpu"):
        gpus = () if has_no_gpu(node) else read_gpus(node)
        if configured != len(gpus) and not any(gpu.mig for gpu in gpus):
            require_whole_node(node)
            yield (fail if configured > len(gpus) else warn)(
                f"Slurm is configured with {configured} GPUs, but the node has {len(gpus)}",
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
        yield fail(summary, action=Action.FIX_CONFIG, observed=state.reason, advice=advice, command=SHOW_NODE)
    elif flags & {"NOT_RESPONDING", "UNKNOWN"}:
        advice = "This is usual for a moment after a boot or a resume. If it lasts, look at slurmd and munge."
        command = on_node("systemctl status slurmd munge")
        yield warn("slurmd does not respond", action=Action.RESTART_SERVICE, advice=advice, command=command)
    elif ("DOWN" in flags and not state.drained) or (state.drained and SLURMS_OWN_REASON.match(state.reason or "")):
        summary = "Slurm has drained the node" if state.drained else "the node is down in Slurm"
        advice = "Once the cause is gone, return it with `scontrol update NodeName={node} State=RESUME`."
        yield warn(summary, action=Action.WATCH, observed=state.reason, advice=advice, command=SHOW_NODE)


@check("k8s.node", probes=[PCI_DEVICES])
def k8s_node(node: NodeView, *, device_plugin: bool = True) -> Outcomes:
    """The node is Ready, offers all its GPUs, and its GPU Operator pods are ready.

    Fails if it is not Ready, or has fewer allocatable GPUs than the profile (failing that, the PCI bus). Warns of
    memory, disk or PID pressure, of an operator pod that is not ready, and if no GPU was ever registered. A cordon is
    no fault. GPUs are not counted where they are offered under another name, as with MIG, or if `device_plugin` is
    false, as with dynamic resource allocation.
    """
    state = _state_in("kubernetes", node)
    if isinstance(state, str):
        yield skip(state)
        return
    if "NotReady" in state.conditions:  # then all else that Kubernetes says of it is stale
        yield fail(
            "the node is not Ready",
            action=Action.RESTART_SERVICE,
            observed=state.conditions["NotReady"],
            advice="Look at the kubelet, the container runtime and the network plugin.",
            command=on_node("systemctl status kubelet"),
        )
        return
    for condition, message in state.conditions.items():
        advice = "Kubernetes keeps new pods away while it lasts, and may evict running ones."
        summary = f"the node reports {condition}"
        yield warn(summary, action=Action.WATCH, observed=message, advice=advice, command=DESCRIBE_NODE)
    if device_plugin:
        yield from _allocatable(node, state)
    for daemon, activity in state.unready_daemons.items():
        if daemon.startswith(OPERATOR_DAEMONS):
            yield warn(
                "a GPU Operator pod is not ready",
                subject=daemon,
                action=Action.RESTART_SERVICE,
                observed=activity,
                advice="This is usual for some minutes after a boot. If it lasts, read the pod's log.",
                command="kubectl get pods --all-namespaces --field-selector spec.nodeName={node}",
            )
    yield ok(f"Kubernetes has it as {state.state}")


def _allocatable(node: NodeView, state: NodeState) -> Outcomes:
    if any(count for name, count in state.resources.items() if name.startswith(SHARES_OF_A_GPU)):
        return
    expected = node.profile["gpus"]
    if expected is None:
        expected = sum(device.is_gpu for device in node.read(PCI_DEVICES))
    offered = state.resources.get(GPU_RESOURCE)
    if offered is None and expected:
        advice = "Deploy NVIDIA's device plugin or GPU Operator. If GPUs come another way, set `device_plugin: false`."
        yield warn("no GPU is registered", action=Action.FIX_CONFIG, advice=advice, command=DESCRIBE_NODE)
    elif offered is not None and offered < expected:
        yield fail(
            f"{offered} of {expected} GPUs are allocatable",
            action=Action.RESTART_SERVICE,
            observed=offered,
            expected=expected,
            advice="The device plugin withdraws a GPU after an Xid. If the GPUs pass their checks, restart its pod.",
            command=DESCRIBE_NODE,
        )
