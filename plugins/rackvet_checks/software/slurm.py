"""Whether Slurm can use the node, and counts its GPUs as they are."""

import re

from rackvet.api import Action, NodeState, NodeView, Outcomes, ok, on_node
from rackvet_checks.common.gpu_access import GPU_DEVICE_FILES, require_whole_node
from rackvet_checks.common.gpus import has_no_gpu, read_gpus
from rackvet_checks.common.reporter import Reporter
from rackvet_checks.software.schedulers import scheduler_check
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI
from rackvet_checks.sources.pci import PCI_DEVICES

SLURMS_OWN_REASON = re.compile(
    r"Prolog error|Epilog error|Kill task failed|Duplicate jobid|Low RealMemory|.*count reported lower than configured"
)
SHOW_NODE = "scontrol show node {node}"


@scheduler_check("slurm.node", "slurm", PCI_DEVICES, NVIDIA_SMI, GPU_DEVICE_FILES)
def slurm_node(node: NodeView, state: NodeState) -> Outcomes:
    """Slurm is in touch with the node, and is configured with the GPUs that it has.

    Fails if Slurm has rejected the node's registration [invalid-registration], or would hand out more GPUs than answer
    [too-many-gpus]. Warns if it offers fewer [too-few-gpus], if slurmd does not respond [not-responding], if the node
    is down [down], or if Slurm itself drained it [drained]; Slurm already keeps jobs off those. A drain by a person or
    by rackvet is no fault. GPUs are not compared under MIG, or where none is configured, and cannot be from a login
    that sees only some [confined]. The node's partitions become its label `partition`.
    """
    yield from _slurm_state(state)
    if configured := state.resources.get("gpu"):
        gpus = () if has_no_gpu(node) else read_gpus(node)
        if configured != len(gpus) and not any(gpu.mig for gpu in gpus):
            require_whole_node(node)
            report = Reporter(Action.FIX_CONFIG, observed=len(gpus), expected=configured, command=SHOW_NODE)
            verdict, code = (report.fail, "too-many-gpus") if configured > len(gpus) else (report.warn, "too-few-gpus")
            advice = "If the node has all its GPUs, correct Gres= in slurm.conf and gres.conf, and restart slurmd."
            yield verdict(code, f"Slurm is configured with {configured} GPUs, but the node has {len(gpus)}", advice)
    yield ok(f"Slurm has it as {state.state}")


def _slurm_state(state: NodeState) -> Outcomes:
    flags = set(state.state.replace("*", "+NOT_RESPONDING").split("+"))
    if flags & {"POWERED_DOWN", "POWERING_DOWN", "POWERING_UP", "REBOOT_ISSUED", "FUTURE"}:
        return  # Slurm does not expect to hear from it
    report = Reporter(Action.WATCH, observed=state.reason, command=SHOW_NODE)
    resume = "Once the cause is gone, return it with `scontrol update NodeName={node} State=RESUME`."
    if "INVALID_REG" in flags:
        summary = "Slurm has rejected the node's registration"
        advice = "slurmd found less than slurm.conf promises. Correct the node or the file, and restart slurmd."
        yield report.fail("invalid-registration", summary, advice, action=Action.FIX_CONFIG)
    elif flags & {"NOT_RESPONDING", "UNKNOWN"}:
        report = Reporter(Action.RESTART_SERVICE, command=on_node("systemctl status slurmd munge"))
        advice = "This is usual for a moment after a boot or a resume. If it lasts, look at slurmd and munge."
        yield report.warn("not-responding", "slurmd does not respond", advice)
    elif state.drained and SLURMS_OWN_REASON.match(state.reason or ""):
        yield report.warn("drained", "Slurm has drained the node", resume)
    elif "DOWN" in flags and not state.drained:
        yield report.warn("down", "the node is down in Slurm", resume)
