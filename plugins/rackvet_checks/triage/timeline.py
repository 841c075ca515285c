"""One timeline across the nodes, on the controller's clock, with the first fault set apart from its fallout."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from statistics import median_low

from rackvet.api import (
    LOGIN,
    Action,
    Blind,
    Duration,
    Exhibit,
    Fact,
    NodeView,
    Outcomes,
    Peer,
    Result,
    SchedulerJob,
    Trouble,
    check,
    fail,
    ok,
    on_node,
    skip,
    warn,
)
from rackvet_checks.bmc.probes import BMC_LOGIN, EVENT_PROBES
from rackvet_checks.ib_sysfs import ETHERNET, IB_SYSFS, INFINIBAND, compute_ports
from rackvet_checks.kernel_log import KERNEL_LOG
from rackvet_checks.triage.events import CLOCKS, Happening, Nature, from_bmc, from_kernel, reboot
from rackvet_checks.triage.gpu_sample import gpu_sample
from rackvet_checks.triage.sample import Seconds, Weight, began, is_hung, sampled_gpus, trouble, weighed
from rackvet_checks.xid import SYMPTOMS_OF_A_LOST_GPU

IN_STEP = 2  # seconds; a smaller offset may be the delay of the login, so the node's own clock is the better one
SAME_MOMENT = 3  # a GPU's neighbours can log their dead links before its own driver notices
FALLOUT = 1800  # the longest that ranks usually wait for a lost one
AFTER_THE_END = 60  # an error is often logged as the job is torn down
REPEATED = 3
WORTH_SAYING = 10  # seconds by which a clock is off
EXPLAINS = {
    "xid": ("gpu.xid", "triage.gpus", *(glob for glob in SYMPTOMS_OF_A_LOST_GPU if not glob.startswith("!"))),
    "mlx5": ("ib.ports", "triage.ports"),
    "oom": ("triage.gpus", "triage.hosts"),
    "reboot": ("triage.gpus",),
    "bmc": ("bmc.events",),
}


@dataclass(frozen=True)
class Story:
    """One node's part of the timeline."""

    start: float
    end: float | None  # None while the job runs
    happenings: Sequence[Happening]
    is_silent: bool
    runs_on: bool  # the job is at work on it
    has_every_rank: bool  # each of the job's GPUs is busy, if only with waiting
    booted: float | None  # on the controller's clock, give or take the delay of the login
    offset: float | None  # by which the node's clock is ahead
    log_drift: float
    bmc_offset: float | None


@dataclass
class Entry:
    time: float
    node: str
    what: Happening
    nature: Nature
    runs_on: bool
    role: str = "context"


def _stamp(time: float) -> str:
    return f"{datetime.fromtimestamp(time, timezone.utc):%Y-%m-%dT%H:%M:%S.%f}"[:-3] + "Z"


def _spoken(time: float) -> str:
    return f"{datetime.fromtimestamp(time, timezone.utc):%Y-%m-%d %H:%M:%S} UTC"


def _entries(peers: Sequence[Peer[Story]], start: float, end: float) -> Iterator[Entry]:
    shared_offset = median_low([peer.fact.offset for peer in peers if peer.fact.offset is not None] or [0])
    for peer in peers:
        story = peer.fact
        lead = (story.offset or 0) - shared_offset
        booted = (story.booted or 0) + (lead if story.offset is not None and abs(lead) <= IN_STEP else 0)
        repeats: Counter[tuple[str | None, str]] = Counter()
        found = []
        for what in story.happenings:
            times = (t if what.kind == "bmc" else booted + t * (1 + story.log_drift) for t in (what.first, what.last))
            if inside := [time for time in times if start <= time <= end]:
                found.append((inside[0], what))
                repeats[what.subject, what.text] += what.count
        for time, what in found:
            keeps_flapping = what.kind == "mlx5" and repeats[what.subject, what.text] >= REPEATED
            killed_no_rank = what.kind == "oom" and story.has_every_rank
            was_survived = killed_no_rank or (story.runs_on and what.ends_a_job and not keeps_flapping)
            yield Entry(time, peer.node, what, Nature.NOTE if was_survived else what.nature, story.runs_on)


def _cast(entries: Sequence[Entry], nodes: int, one_is_silent: bool) -> Entry | None:
    """Gives each entry its role, and returns the first fault."""
    struck = defaultdict(set)
    for entry in entries:
        if entry.nature is Nature.FAULT:
            struck[entry.what.kind, entry.what.text].add(entry.node)
    for entry in entries:
        if entry.nature is Nature.FAULT and len(struck[entry.what.kind, entry.what.text]) > max(nodes / 2, 1):
            entry.role = "shared"
    live = [entry for entry in entries if entry.nature is not Nature.NOTE and entry.role != "shared"]
    has_other_cause = one_is_silent or any(entry.role == "shared" for entry in entries)
    serious = [e for e in live if e.nature is Nature.FAULT or (e.nature is Nature.ECHO and not has_other_cause)]
    candidates = serious or ([] if has_other_cause else live)
    opening = [entry for entry in candidates if entry.time <= candidates[0].time + SAME_MOMENT]
    first = min(opening, key=lambda entry: entry.nature is not Nature.FAULT, default=None)
    for entry in live:
        follows = has_other_cause or bool(first and -SAME_MOMENT <= entry.time - first.time <= FALLOUT)
        if entry is first:
            entry.role = "first"
        elif entry.nature is not Nature.FAULT and follows:
            entry.role = "fallout"
        elif entry.nature is not Nature.SYMPTOM:
            entry.role = "fault"
    return first


def _verdicts(entries: Sequence[Entry]) -> Iterator[Result | Exhibit]:
    """One for each node that had a fault of its own, and one for each fault that most nodes had."""
    blamed, shared = set(), defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry.role != "first"):
        what = entry.what
        if entry.role == "shared":
            shared[what.text].append(entry)
        elif entry.role in ("first", "fault") and entry.node not in blamed:
            blamed.add(entry.node)
            is_decisive = entry.role == "first" and entry.nature is Nature.FAULT and not entry.runs_on
            result = (warn if entry.nature is Nature.SYMPTOM else fail)(
                what.text,
                action=what.action,
                subject=what.subject,
                observed=f"{'the first fault, ' if entry.role == 'first' else ''}at {_spoken(entry.time)}",
                advice=what.advice,
                command=on_node(what.command),
                explains=EXPLAINS.get(what.kind, ()),
            )
            yield from weighed(result, entry.node, Weight.FIRST_FAULT if is_decisive else Weight.LATER_FAULT)
    for text, alike in shared.items():
        summary = f"on {len({entry.node for entry in alike})} nodes, {text}"
        advice = "Nodes do not fail together: look at what they share, which is the job, a switch or the power."
        action = Action.CHECK_APPLICATION if alike[0].what.kind == "oom" else Action.WATCH
        yield warn(summary, action=action, subject=alike[0].what.kind, advice=advice)
        yield trouble("shared-fault", f"{summary}, first on {alike[0].node} at {_spoken(alike[0].time)}")


def merge(peers: Sequence[Peer[Story]]) -> Iterator[Result | Exhibit]:
    start, end = min(peer.fact.start for peer in peers), peers[0].fact.end
    entries = sorted(_entries(peers, start, end + AFTER_THE_END if end else math.inf), key=lambda entry: entry.time)
    _cast(entries, len(peers), any(peer.fact.is_silent for peer in peers))
    yield from _verdicts(entries)
    rows = [
        {"time": _stamp(e.time), "node": e.node, "role": e.role}
        | {name: getattr(e.what, name) for name in ("kind", "subject", "text", "count")}
        for e in entries
    ]
    yield Exhibit("timeline", rows)
    yield Exhibit("window", [_stamp(start), end and _stamp(end)])
    yield Exhibit("suspects", [])
    for peer in peers:
        for clock, ahead in (("node", peer.fact.offset), ("bmc", peer.fact.bmc_offset)):
            if ahead and abs(ahead) > WORTH_SAYING:
                yield Exhibit("clock_offsets", [{"node": peer.node, "clock": clock, "ahead": round(ahead)}])


def _window(job: SchedulerJob | None, now: float, since: float | None) -> tuple[float, float | None]:
    """With an ended job, `since` counts back from its end."""
    if not job:
        return now - (since or 3600), None
    return (job.ended or now) - since if since else job.started, job.ended


@check(
    "triage.timeline", probes=[KERNEL_LOG, CLOCKS, LOGIN, IB_SYSFS, gpu_sample, *EVENT_PROBES, BMC_LOGIN], fleet=merge
)
def timeline(node: NodeView, *, since: Duration | None = None, sample: Seconds = 10, roce: bool = False) -> Outcomes:
    """No node had a fault of its own in the job's time.

    That is the last `since`, or else the life of the job named with --job, or else the last hour. A serious Xid, a
    fatal SXid, an uncorrected host error, a compute adapter's error (set `roce` on an Ethernet fabric), an OOM kill and
    a reboot fail. Not so if it follows from a fault on another node, if most nodes had it, or if it would have ended a
    job and the `sample` shows the GPUs still at work. A critical BMC event fails on a node that is silent or rebooted.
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
    happenings = []
    if booted is not None:
        ports = compute_ports(node, ETHERNET if roce else INFINIBAND) if node.get(IB_SYSFS) else []
        names = {port.address: port.name for port in ports if port.address}
        happenings += [
            reboot(-back_after if took_the_job_down else 0),
            *from_kernel(node.get(KERNEL_LOG) or (), gpus, names),
        ]
    bmc_offset = None
    if log := next(filter(None, map(node.get, EVENT_PROBES)), None):
        has_rebooted = (booted or 0) >= start
        happenings += from_bmc(node, log, is_silent or has_rebooted)
        bmc_offset = log.clock - (log.read_at or node.now) if log.clock else None
    offset = clocks.booted - booted if clocks and booted is not None else None
    drift = clocks.log_drift if clocks else 0
    yield Fact(Story(start, end, happenings, is_silent, runs_on, has_every_rank, booted, offset, drift, bmc_offset))

    if is_silent:
        yield skip("the node does not answer, so only its BMC's log was read" if log else "the node does not answer")
        return
    if any(event.first.since_boot is None for event in node.read(KERNEL_LOG)) or booted is None:
        raise Blind("the kernel log's events have no times", "Boot with printk.time=1, and see that /proc is mounted.")
    if back_after and not took_the_job_down:
        advice = "Read the log of that boot, if the journal has kept it: `sudo journalctl -k -b -1`."
        raise Blind("the node has rebooted since the job ended, so its kernel log of that time is gone", advice)
    yield ok("no fault of its own in the job's time")
