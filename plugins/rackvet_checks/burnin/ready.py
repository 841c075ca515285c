"""Whether a node may be put under load, and what is in it."""

from collections.abc import Iterator, Sequence
from typing import Any

from rackvet.api import (
    Blind,
    Evidence,
    Exhibit,
    Fact,
    NodeState,
    NodeView,
    Outcomes,
    Peer,
    Probe,
    Result,
    check,
    ok,
    unknown,
)
from rackvet_checks.common.gpus import GPU_USERS, has_no_gpu
from rackvet_checks.load.running import in_mig_mode
from rackvet_checks.nvlink.error_counts import NVLINK_ERRORS
from rackvet_checks.software.cuda import TOOLKITS
from rackvet_checks.software.fleet_versions import DCGM_VERSION
from rackvet_checks.sources.ib_sysfs import IB_SYSFS
from rackvet_checks.sources.kernel_log import KERNEL_LOG
from rackvet_checks.sources.nvidia_operator import running_nvidia_smi
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI
from rackvet_checks.sources.os_release import RELEASE
from rackvet_checks.sources.pci import PCI_DEVICES

BUSY_ADVICE = (
    "Let the node's work end, and run the burn-in again. If it is held by a burn-in whose rackvet has died, "
    "`rackvet run --resume last` takes that one up."
)


def _parse_idle(evidence: Evidence) -> str:
    """The node's own host name, if it has one to read."""
    words = [line for line in evidence.stdout.splitlines() if " " not in line]
    if "idle" not in words:
        raise Blind("the node was not seen to be idle")
    return next((word for word in words if word != "idle"), "")


# The first intrusive probe of a run also holds the node for the rest of that run, unless all of them are brief.
IDLE = running_nvidia_smi(
    Probe(
        "idle",
        'cat "$SYSROOT/proc/sys/kernel/hostname"; echo idle',
        _parse_idle,
        timeout=60,
        busy_command=GPU_USERS,
        brief=True,
    )
)


def _scheduled_as(node: NodeView) -> str | None:
    """A node that was named by its address or an alias is in service all the same."""
    known = node.cluster.nodes if node.cluster else {}
    if node.name in known:
        return node.name
    host = (node.get(IDLE) or "").partition(".")[0].lower()
    return next((name for name in known if name.partition(".")[0].lower() == host), None)


def _state(node: NodeView) -> NodeState | None:
    name = _scheduled_as(node)
    return node.cluster.nodes[name] if node.cluster and name else None


def own_job(node: NodeView) -> str | None:
    return node.state.own_job if node.state else None


def _refusal(node: NodeView) -> Result | None:
    """Unknown and not a failure: none of this says that the node is unfit."""
    cluster, state = node.cluster, _state(node)
    if cluster and cluster.problem:
        advice = "Try again when it answers. If it has no say over these nodes, set `scheduler: none`."
        return unknown(
            "not loaded: the scheduler could not be read", code="no-scheduler", observed=cluster.problem, advice=advice
        )
    if not (cluster and state):
        return None
    others = [job for job in state.jobs if job != state.own_job]
    if others or (state.busy and not state.own_job):
        advice = "Drain the node, let its jobs end, and run the burn-in again."
        return unknown("not loaded: the node has jobs", code="busy", observed=others[:5] or state.state, advice=advice)
    if not (state.drained or state.own_job):  # one that is only down may come back by itself
        name = "{node}" if node.state else _scheduled_as(node)  # as a template, equal nodes make one finding
        slurm = f"scontrol update NodeName={name} State=DRAIN Reason=burn-in"
        return unknown(
            "not loaded: the scheduler could still give the node a job",
            code="not-drained",
            observed=state.state,
            advice="Drain it first, or run the burn-in inside an exclusive allocation of it.",
            command=slurm if cluster.scheduler == "slurm" else f"kubectl cordon {name}",
        )
    return None


def _why_free(node: NodeView) -> str:
    if state := _state(node):
        return f"in the caller's job {state.own_job}" if state.own_job else "drained"
    return "unknown to the scheduler" if node.cluster else "under no scheduler"


def _contents(node: NodeView) -> dict[str, Any]:
    smi, release, toolkits = node.get(NVIDIA_SMI), node.get(RELEASE), node.get(TOOLKITS)
    versions = {
        "driver": smi and smi.driver,
        "CUDA": toolkits and toolkits.default,
        "DCGM": node.get(DCGM_VERSION),
        "DGX OS": release and release.dgx_os,
        "kernel": release and release.kernel,
    }
    parts = [(gpu.label, gpu.name, gpu.serial or gpu.uuid, gpu.vbios) for gpu in (smi.present if smi else ())]
    parts += [(p.device, p.board_id, p.guid, p.firmware) for p in node.get(IB_SYSFS) or () if p.number == 1]
    return {
        "serial": release and release.serial,
        "versions": {name: version for name, version in versions.items() if version},
        "parts": [dict(zip(("subject", "model", "serial", "firmware"), part, strict=True)) for part in parts],
    }


def _list_contents(peers: Sequence[Peer[dict[str, Any]]]) -> Iterator[Exhibit]:
    yield Exhibit("contents", [{"node": peer.node, **peer.fact} for peer in peers])


BASELINE = (KERNEL_LOG, NVIDIA_SMI, NVLINK_ERRORS, IB_SYSFS)


@check("burnin.ready", probes=[*BASELINE, IDLE, PCI_DEVICES, RELEASE, TOOLKITS, DCGM_VERSION], fleet=_list_contents)
def ready(node: NodeView, *, whole_gpus: bool = True) -> Outcomes:
    """The node is free for a burn-in.

    It is unknown, and so gets no load from the checks that need this one, if it has no GPU [no-gpu] or one in MIG mode
    [mig], if a process, a job or another burn-in uses it [busy], if the scheduler cannot be read [no-scheduler], or if
    it is neither drained nor in the caller's own allocation [not-drained]. With `whole_gpus: false`, MIG is no reason.
    Records the error counters for burnin.errors, and the serials and versions for the certificate.
    """
    if refusal := _refusal(node):
        yield refusal
        return
    if has_no_gpu(node):
        raise Blind("not loaded: the node has no NVIDIA GPU", "Leave it out of the burn-in.", code="no-gpu")
    if whole_gpus and in_mig_mode(node):
        raise Blind(
            "not loaded: a GPU is in MIG mode", "The tests need whole GPUs: `sudo nvidia-smi -mig 0`.", code="mig"
        )
    try:
        node.read(IDLE)
    except Blind as busy:
        raise Blind(f"not loaded: {str(busy).removeprefix('not run: ')}", BUSY_ADVICE, code="busy") from None
    yield Fact(_contents(node))
    yield ok(f"the node is idle and {_why_free(node)}")
