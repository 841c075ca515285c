"""What each node adds to the timeline: its events, its clocks, and whether the job still works on it."""

from collections.abc import Iterator
from contextlib import suppress

from rackvet.api import (
    LOGIN,
    Blind,
    Duration,
    EarlierLook,
    Evidence,
    Fact,
    NodeView,
    Outcomes,
    SchedulerJob,
    Trouble,
    check,
    earlier,
    ok,
    skip,
)
from rackvet_checks.bmc.probes import BMC_LOGIN, EVENT_PROBES
from rackvet_checks.sources.ib_sysfs import ETHERNET, IB_SYSFS, INFINIBAND, compute_ports
from rackvet_checks.sources.kernel_log import KERNEL_LOG, Event
from rackvet_checks.triage.events import CLOCKS, Nature, from_bmc, from_history, from_kernel, reboot
from rackvet_checks.triage.first_fault import AFTER_THE_END, FALLOUT, IN_STEP, NodeTimeline, merge
from rackvet_checks.triage.gpu_sample import gpu_sample
from rackvet_checks.triage.sample import Seconds, began, has_ended, is_hung, sampled_gpus

ENDED_BY_ITSELF = ("COMPLETED", "FAILED", "OUT_OF_MEMORY", "NODE_FAIL")  # any other may have hung for hours first
EARLIER_LOGS = earlier(KERNEL_LOG)


def _stored_logs(node: NodeView) -> Iterator[tuple[EarlierLook, list[Event]]]:
    """Without the events that the log still has. It loses them at a reboot, or when its ring buffer wraps."""
    logged = {event.key for event in node.get(KERNEL_LOG) or ()}
    for look in node.get(EARLIER_LOGS) or ():
        with suppress(Blind, ValueError):
            events = KERNEL_LOG.parse(Evidence("", look.stdout))
            yield look, [event for event in events if look.boot_id != node.boot_id or event.key not in logged]


def _window(job: SchedulerJob | None, now: float, since: float | None) -> tuple[float, float | None]:
    """With an ended job, `since` counts back from its end."""
    if not job:
        return now - (since or 3600), None
    return (job.ended or now) - since if since else job.started, job.ended


def _at_work_until(job: SchedulerJob | None) -> float:
    if job and job.ended and job.state in ENDED_BY_ITSELF:
        return max(job.started, job.ended - FALLOUT)
    return job.started if job else 0


@check(
    "triage.timeline",
    probes=[KERNEL_LOG, CLOCKS, LOGIN, IB_SYSFS, gpu_sample, *EVENT_PROBES, BMC_LOGIN, EARLIER_LOGS],
    fleet=merge,
)
def timeline(node: NodeView, *, since: Duration | None = None, sample: Seconds = 10, roce: bool = False) -> Outcomes:
    """No node had a fault of its own in the job's time.

    That is the last `since`, or else the life of the job named with --job, or else the last hour. These fail: a serious
    error of the GPU driver [xid], a fatal SXid [sxid], an uncorrected memory [edac], CPU [mce] or PCIe [aer] error, a
    compute adapter's error [mlx5] (set `roce` on an Ethernet fabric), an OOM kill [oom] and a reboot [reboot]. Not so
    if it follows from a fault on another node, is on another job's GPU, or was outlived: the `sample` shows the GPUs
    still at work, or the job went on for half an hour. A job's own Xid or a hung task [hung-task] warns if it came
    first. What most nodes had together fails the cluster, and no node [shared-fault]. A critical BMC event fails on a
    node that is silent or rebooted [bmc]. Stored runs give the logs of earlier boots. A log without times [no-times] is
    unknown, and so is one of a later boot where no run has kept the job's time [log-gone].
    """
    if node.now is None:
        yield skip("a file has no time")
        return
    login, clocks = node.read(LOGIN), node.get(CLOCKS)
    is_silent = login.trouble in (Trouble.REFUSED, Trouble.NO_ROUTE, Trouble.TIMEOUT)
    booted = None if node.uptime is None else began(node) - node.uptime
    start, end = _window(node.job, node.now, since)
    gpus = sampled_gpus(node, sample)
    working = [gpu for gpu in gpus if gpu.in_job]
    runs_on = bool(working) and not is_hung(working) and all(gpu.in_job for gpu in gpus if gpu.allocated)
    ranks = [gpu for gpu in gpus if gpu.allocated is not False]
    has_every_rank = bool(ranks) and all(gpu.in_job and not gpu.stays_below("utilisation", 10) for gpu in ranks)

    # A node that crashed may come back only after the scheduler has given its job up.
    back_after = booted - end if booted and end and booted > end + AFTER_THE_END else 0
    took_the_job_down = bool(node.job and node.job.state == "NODE_FAIL" and 0 < back_after < FALLOUT)
    # Whatever holds the GPUs now was started after the boot, so the boot did it no harm.
    went_down = (booted or 0) >= (node.job.started if node.job else start) and not working
    ports = compute_ports(node, ETHERNET if roce else INFINIBAND) if node.get(IB_SYSFS) else []
    names = {port.address: port.name for port in ports if port.address}
    stored = list(_stored_logs(node))
    happenings = from_history(stored, gpus, names, has_ended(node))
    is_kept = any(look.booted <= start and end and end <= look.taken for look, _ in stored) or any(
        what.nature is Nature.FAULT and start <= what.last and what.first <= (end or node.now) for what in happenings
    )
    if booted is not None:
        happenings += [
            reboot(went_down, -back_after if took_the_job_down else 0),
            *from_kernel(node.get(KERNEL_LOG) or (), gpus, names, has_ended(node)),
        ]
    bmc_offset = None
    if log := next(filter(None, map(node.get, EVENT_PROBES)), None):
        happenings += from_bmc(node, log, is_silent or went_down)
        bmc_offset = log.clock - (log.read_at or node.now) if log.clock else None
    offset = clocks.booted - booted if clocks and booted is not None else None
    drift = clocks.log_drift if clocks else 0
    yield Fact(
        NodeTimeline(
            start,
            end,
            _at_work_until(node.job),
            happenings,
            is_silent,
            runs_on,
            has_every_rank,
            booted,
            offset,
            drift,
            bmc_offset,
            node.evidence(LOGIN).duration or IN_STEP,
        )
    )

    if is_silent:
        yield skip("the node does not answer, so only its BMC's log was read" if log else "the node does not answer")
        return
    if any(event.first.since_boot is None for event in node.read(KERNEL_LOG)) or booted is None:
        advice = "Boot with printk.time=1, and see that /proc is mounted."
        raise Blind("the kernel log's events have no times", advice, code="no-times")
    if back_after and not (took_the_job_down or is_kept):
        advice = "Read the log of that boot, if the journal has kept it: `sudo journalctl -k -b -1`."
        summary = "the node has rebooted since the job ended, so its kernel log of that time is gone"
        raise Blind(summary, advice, code="log-gone")
    yield ok("no fault of its own in the job's time")
