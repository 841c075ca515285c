"""What kind of trouble the job as a whole has."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from rackvet.api import Action, Evidence, Exhibit, Fact, NodeView, Outcomes, Peer, Probe, Result, check, ok, skip, warn
from rackvet_checks.infiniband.gpudirect_rdma import HOST, has_dma_buf
from rackvet_checks.sources.ib_sysfs import ETHERNET, IB_SYSFS, INFINIBAND, compute_ports
from rackvet_checks.sources.nvidia_module import KERNEL_MODULE
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI
from rackvet_checks.triage.gpu_sample import gpu_sample
from rackvet_checks.triage.host_sample import counter_sample
from rackvet_checks.triage.sample import (
    FEWEST_PEERS,
    Gpu,
    Seconds,
    has_ended,
    is_hung,
    sampled_gpus,
    trouble,
    usual,
)

QUIET_GBPS = 0.05
ADVICE = {
    "hang": "The ranks wait in a collective. With no suspect, look for one that took another path in the code: compare "
    "their stacks with `py-spy dump`, or read NCCL's flight recorder. Run again first: a checkpoint looks the same.",
    "starved": "The GPUs wait for the host. Look at the data loader and its storage, or run again in case this was a "
    "checkpoint.",
    "ethernet": "NCCL has fallen back to sockets. Run with NCCL_DEBUG=INFO and look for NET/IB; check NCCL_IB_DISABLE, "
    "NCCL_IB_HCA, and that the container has /dev/infiniband.",
    "no-gpudirect": "Traffic is copied through host memory. With NCCL_DEBUG=INFO, the channels should say GDRDMA.",
    "memory-full": "The allocator may be freeing and retrying at each step, and a longer batch may end the job. Lower "
    "the batch size. A framework that reserves all memory at its start looks the same.",
}


def parse_settings(evidence: Evidence) -> dict[int, str]:
    return {int(pid): text for pid, text in re.findall(r"^(\d+)/environ:(.*)", evidence.stdout, re.MULTILINE)}


# Only this one setting leaves the node. A process's environment can be read by its own user and by root.
GDR_SWITCHED_OFF = Probe(
    "nccl-settings",
    r"""cd "$SYSROOT/proc" && grep -Hsazx -iE 'NCCL_NET_GDR_LEVEL=(0|LOC)' [0-9]*/environ | tr '\0' '\n'""",
    parse_settings,
    timeout=5,
    partial=True,
)


@dataclass(frozen=True)
class Share:
    """One node's share of the job."""

    gpus: Sequence[Gpu]
    fabric_gbps: float | None
    ethernet_gbps: float | None
    io_wait: float | None
    no_gpudirect: str  # why, if so
    why_none: str  # of its GPUs are the job's; nothing if they could not be sampled


def _why_no_gpudirect(node: NodeView, gpus: Sequence[Gpu]) -> str:
    smi, settings = node.get(NVIDIA_SMI), node.get(GDR_SWITCHED_OFF) or {}
    addresses = {gpu.address for gpu in gpus}
    for gpu in (gpu for gpu in (smi.gpus if smi else ()) if gpu.address in addresses):
        for process in gpu.processes or ():
            if process.pid in settings:
                return f"the job has {settings[process.pid]}"
    host = node.get(HOST)
    if host and host.kernel and node.get(KERNEL_MODULE) and not (host.peermem or has_dma_buf(node, host)):
        return "neither nvidia_peermem nor DMA-BUF is available"
    return ""


def _median(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None


def _pace(gpus: Sequence[Gpu], shares: Sequence[Share], traffic: float | None) -> tuple[str, str]:
    """What sets the job's pace."""
    if not any("utilisation" in gpu.typical for gpu in gpus):
        return "unclear", "the GPUs give no utilisation, as in MIG mode"
    busy = median(fmean(values) for gpu in gpus if (values := gpu.values("utilisation")))
    power, limit = usual(gpus, "power"), usual(gpus, "power_limit")
    figures = f"{busy:.0f}% busy at {power:.0f} of {limit:.0f} W"
    if is_hung(gpus) and (traffic or 0) < QUIET_GBPS:
        quiet = "" if traffic is None else ", with no traffic on the network"
        return "hang", f"the job hangs: its GPUs are {figures}{quiet}"
    if busy < 60:
        io_wait = _median([share.io_wait for share in shares])
        waits = "" if io_wait is None else f"; I/O wait is {io_wait:.1f}%"
        return "starved", f"the GPUs are starved of input: {figures}{waits}"
    if tensor := usual(gpus, "tensor_activity"):
        memory = usual(gpus, "dram_activity")
        figures += f", tensor activity {tensor:.0f}%, DRAM activity {memory:.0f}%"
    else:
        memory = usual(gpus, "memory_utilisation")
        figures += f", memory-bandwidth utilisation {memory:.0f}%"
    if memory >= 60 and memory > tensor:
        return "memory-bound", f"the job is bound by memory bandwidth: {figures}"
    if tensor >= 45 or power >= 0.8 * limit > 0:
        return "compute-bound", f"the job is bound by compute: {figures}"
    return "waiting", f"the GPUs are busy but far from their limits, as when ranks wait for each other: {figures}"


def _kinds(shares: Sequence[Share]) -> Iterator[tuple[str, str]]:
    gpus = [gpu for share in shares for gpu in share.gpus]
    fabric, ethernet = _median([s.fabric_gbps for s in shares]), _median([s.ethernet_gbps for s in shares])
    pace = _pace(gpus, shares, None if fabric is None else max(fabric, (ethernet or 0) / 10))
    yield pace
    if len(shares) > 1 and fabric is not None:
        if ethernet and ethernet >= 1 and fabric < QUIET_GBPS:
            yield "ethernet", f"the traffic is on Ethernet, {ethernet:.0f} Gb/s a node, while the compute fabric idles"
        elif without := [share.no_gpudirect for share in shares if share.no_gpudirect]:
            yield "no-gpudirect", f"GPUDirect RDMA is not in use on {len(without)} of {len(shares)} nodes: {without[0]}"
    fill = [(max(gpu.values("memory_used")) / (gpu.typical.get("memory_total") or 1e9), gpu) for gpu in gpus]
    share, fullest = max(fill, key=lambda pair: pair[0])
    if share >= 0.97:
        yield "memory-full", f"GPU memory is nearly full: {share:.0%} on {fullest.node} {fullest.label}"


def describe(peers: Sequence[Peer[Share]]) -> Iterator[Result | Exhibit]:
    shares = [peer.fact for peer in peers if peer.fact.gpus]
    if not shares and (why := max(peer.fact.why_none for peer in peers)):
        yield trouble("not-running", f"{why}, so only the logs and the nodes' present state are evidence")
    for kind, summary in _kinds(shares) if shares else ():
        yield trouble(kind, summary)
        if kind in ADVICE:
            yield warn(summary, code=kind, action=Action.CHECK_APPLICATION, advice=ADVICE[kind])
    if (count := len(shares or peers)) < FEWEST_PEERS:
        yield trouble("weak-comparison", f"the comparison is weak: it takes {FEWEST_PEERS} nodes, and has {count}")


@check(
    "triage.job",
    probes=[gpu_sample, counter_sample, IB_SYSFS, NVIDIA_SMI, HOST, KERNEL_MODULE, GDR_SWITCHED_OFF],
    fleet=describe,
)
def job(node: NodeView, *, sample: Seconds = 10, roce: bool = False) -> Outcomes:
    """The job as a whole makes progress, over the right network.

    From the `sample` of the job's GPUs, it says whether the job is bound by compute or by memory bandwidth. It warns of
    a hang [hang], GPUs that are under 60% busy [starved], memory that is 97% full [memory-full], traffic on Ethernet
    while the compute fabric idles [ethernet], and GPUDirect RDMA that is off [no-gpudirect]. Set `roce` where the
    compute fabric is Ethernet.
    """
    sampled = sampled_gpus(node, sample)
    gpus = [gpu for gpu in sampled if gpu.in_job]
    counters = node.get(counter_sample(sample))
    ports = compute_ports(node, ETHERNET if roce else INFINIBAND) if node.get(IB_SYSFS) else []
    rates = [rate for port in ports if counters and (rate := counters.port_gbps(port)) is not None]
    ethernet, io_wait = (counters.ethernet_gbps, counters.io_wait) if counters else (None, None)
    can_tell = any("memory_used" in gpu.typical for gpu in sampled)
    why_none = "the job has ended" if has_ended(node) else "no GPU is in use" if can_tell else ""
    yield Fact(Share(gpus, sum(rates) if rates else None, ethernet, io_wait, _why_no_gpudirect(node, gpus), why_none))
    yield ok("the job holds GPUs here", observed=len(gpus)) if gpus else skip("no GPU of the job was sampled here")
