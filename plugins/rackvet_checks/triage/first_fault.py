"""One timeline across the nodes, on the controller's clock, with the first fault set apart from its fallout."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from statistics import median_low

from rackvet.api import Action, Exhibit, Peer, Result, fail, on_node, warn
from rackvet_checks.gpu.xid_results import SYMPTOMS_OF_A_LOST_GPU
from rackvet_checks.triage.events import Happening, Nature
from rackvet_checks.triage.sample import Weight, trouble, weighed

IN_STEP = 2  # seconds by which the nodes' times may still differ after they are corrected
SCRIPT_START = 0.25  # seconds from a node's first answer until it has read its uptime
SAME_MOMENT = 3  # a GPU's neighbours can log their dead links before its own driver notices
FALLOUT = 1800  # the longest that ranks usually wait for a lost one
AFTER_THE_END = 60  # an error is often logged as the job is torn down
REPEATED = 3
SURVIVABLE = ("mlx5", "oom")  # a job may well outlive one dropped link, or the kill of some other process
WORTH_SAYING = 10  # seconds by which a clock is off
EXPLAINS = {
    "xid": ("gpu.xid", "triage.gpus", *(glob for glob in SYMPTOMS_OF_A_LOST_GPU if not glob.startswith("!"))),
    "mlx5": ("ib.ports", "triage.ports"),
    "oom": ("triage.gpus", "triage.hosts"),
    "reboot": ("triage.gpus",),
    "bmc": ("bmc.events",),
}


@dataclass(frozen=True)
class NodeTimeline:
    """One node's part of the timeline."""

    start: float
    end: float | None  # None while the job runs
    at_work_until: float  # as far as the scheduler tells
    happenings: Sequence[Happening]
    is_silent: bool
    runs_on: bool  # the job is at work on it
    has_every_rank: bool  # each of the job's GPUs is busy, if only with waiting
    booted: float | None  # on the controller's clock, give or take the delay of the login
    offset: float | None  # by which the node's clock is ahead
    log_drift: float
    bmc_offset: float | None
    login: float  # seconds that it took, if the transport can tell


@dataclass
class Entry:
    time: float
    node: str
    what: Happening
    nature: Nature
    runs_on: bool
    over_at: float  # never, unless a job can outlive it
    role: str = "context"


def _stamp(time: float) -> str:
    return f"{datetime.fromtimestamp(time, timezone.utc):%Y-%m-%dT%H:%M:%S.%f}"[:-3] + "Z"


def _spoken(time: float) -> str:
    return f"{datetime.fromtimestamp(time, timezone.utc):%Y-%m-%d %H:%M:%S} UTC"


def _entries(peers: Sequence[Peer[NodeTimeline]], start: float, end: float) -> Iterator[Entry]:
    shared_offset = median_low([peer.fact.offset for peer in peers if peer.fact.offset is not None] or [0])
    usual_login = median_low(peer.fact.login for peer in peers)
    for peer in peers:
        timeline = peer.fact
        # A node that we heard late seems behind, and the others ahead. If that explains the lead, its clock is right.
        lead = 0 if timeline.offset is None else timeline.offset - shared_offset
        doubt = min(IN_STEP, (usual_login if lead > 0 else timeline.login) + SCRIPT_START)
        booted = (timeline.booted or 0) + (lead if abs(lead) <= doubt else 0)
        repeats: Counter[tuple[str | None, str]] = Counter()
        found = []
        for what in timeline.happenings:
            is_dated = what.kind == "bmc" or what.run_id
            times = (t if is_dated else booted + t * (1 + timeline.log_drift) for t in (what.first, what.last))
            if inside := [time for time in times if start <= time <= end]:
                found.append((inside[0], inside[-1], what))
                repeats[what.subject, what.text] += what.count
        for time, last, what in found:
            keeps_flapping = what.kind == "mlx5" and repeats[what.subject, what.text] >= REPEATED
            killed_no_rank = what.kind == "oom" and timeline.has_every_rank
            was_survived = killed_no_rank or (timeline.runs_on and what.ends_a_job and not keeps_flapping)
            over_at = last if what.kind in SURVIVABLE and not keeps_flapping else math.inf
            nature = Nature.NOTE if was_survived else what.nature
            yield Entry(time, peer.node, what, nature, timeline.runs_on, over_at)


def _excuse_the_outlived(entries: Sequence[Entry], at_work_until: float) -> None:
    """What came long before the job's own end, or long before a graver fault, is not what stopped it."""
    grave = (e.time for e in entries if e.nature is Nature.FAULT and e.what.kind not in SURVIVABLE)
    until = max(at_work_until, min(grave, default=0) - FALLOUT)
    for entry in entries:
        if entry.over_at < until:
            entry.nature = Nature.NOTE


def _mark_the_shared(entries: Sequence[Entry], nodes: int) -> None:
    """The faults that struck most nodes at about the same time."""
    alike = defaultdict(list)
    for entry in entries:
        if entry.nature is Nature.FAULT:
            alike[entry.what.kind, entry.what.text].append(entry)
    for struck in alike.values():
        middle = median_low(entry.time for entry in struck)
        if len({entry.node for entry in struck if abs(entry.time - middle) <= FALLOUT}) > max(nodes / 2, 1):
            for entry in struck:
                entry.role = "shared"


def _cast(entries: Sequence[Entry], one_is_silent: bool) -> None:
    """Gives the other entries their roles."""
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


def _tied_for_first(entries: Sequence[Entry]) -> set[str]:
    """The nodes whose own faults are too close to the first for the clocks to put them in order."""
    first = next((entry.time for entry in entries if entry.role == "first"), math.inf)
    tied = {e.node for e in entries if e.role in ("first", "fault") and abs(e.time - first) <= IN_STEP}
    return tied if len(tied) > 1 else set()


def _verdicts(entries: Sequence[Entry]) -> Iterator[Result | Exhibit]:
    """One for each node that had a fault of its own, and one for each fault that most nodes had."""
    blamed, shared = set(), defaultdict(list)
    tied = _tied_for_first(entries)
    for entry in sorted(entries, key=lambda entry: entry.role != "first"):
        what = entry.what
        if entry.role == "shared":
            shared[what.text].append(entry)
        elif entry.role in ("first", "fault") and entry.node not in blamed:
            blamed.add(entry.node)
            is_decisive = entry.role == "first" and entry.nature is Nature.FAULT and not entry.runs_on
            as_first = Weight.FIRST_MISHAP if what.kind in SURVIVABLE else Weight.FIRST_FAULT
            rank = "the first fault, " if entry.role == "first" else ""
            if entry.node in tied:
                rank = f"one of {len(tied)} faults within {IN_STEP} s, of which any may be the first, "
            result = (warn if entry.nature is Nature.SYMPTOM else fail)(
                what.text,
                action=what.action,
                code=what.kind,
                component=what.component,
                subject=what.subject,
                observed=f"{rank}at {_spoken(entry.time)}" + (f", as run {what.run_id} saw it" if what.run_id else ""),
                advice=what.advice,
                command=on_node(what.command),
                explains=EXPLAINS.get(what.kind, ()),
            )
            yield from weighed(result, entry.node, as_first if is_decisive else Weight.LATER_FAULT)
    for text, alike in shared.items():
        summary = f"on {len({entry.node for entry in alike})} nodes, {text}"
        advice = "Nodes do not fail together: look at what they share, which is the job, a switch or the power."
        what = alike[0].what
        verdict = warn if what.action is Action.CHECK_APPLICATION else fail
        yield verdict(summary, code="shared-fault", action=what.action, subject=what.kind, advice=advice)
        yield trouble("shared-fault", f"{summary}, first on {alike[0].node} at {_spoken(alike[0].time)}")


def merge(peers: Sequence[Peer[NodeTimeline]]) -> Iterator[Result | Exhibit]:
    start, end = min(peer.fact.start for peer in peers), peers[0].fact.end
    entries = sorted(_entries(peers, start, end + AFTER_THE_END if end else math.inf), key=lambda entry: entry.time)
    _excuse_the_outlived(entries, peers[0].fact.at_work_until)
    _mark_the_shared(entries, len(peers))
    _cast(entries, any(peer.fact.is_silent for peer in peers))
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
