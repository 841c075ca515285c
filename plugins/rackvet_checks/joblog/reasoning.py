"""From a job's clues to why it ended. One rank fails and all others complain, so the loudest are the victims."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from rackvet.api import SchedulerJob
from rackvet_checks.joblog.clues import Attempt, Clue, Digest, Writer
from rackvet_checks.joblog.places import Places
from rackvet_checks.joblog.prefixes import is_address

MOST_NAMED = 2  # hosts; more of them do not fail at once
SETTING_UP = 100  # collectives; ranks that part this early ran different code
_LOST_NODE = ("node-failure", "ended-by-node-failure")
_ROOTS = ("application", "undecided")
_VICTIMS = ("fabric", "closed", "missing", "behind", "waited", "fallout")
_KILLED = ("-9", "137", "Killed", "9 (Killed)", "SIGKILL")
_CRASHED = ("-11", "139", "-7", "135", "-4", "Segmentation", "11 (", "Bus", "7 (", "SIGSEGV", "SIGBUS")
_NAME_THE_HOSTS = "With NCCL_DEBUG=INFO, or `srun --label`, the next log will name the host."
_LOOK_AT_THE_RANK = "The rank's own code can do that too, so see what it did last, and look at the node."


@dataclass(frozen=True)
class Accused:
    host: str
    why: str
    clue: Clue
    gpu: int | None = None
    is_own_fault: bool = False  # it reported the fault itself


@dataclass(frozen=True)
class Reading:
    cause: str
    code: str
    summary: str
    proof: Sequence[Clue] = ()
    accused: Sequence[Accused] = ()
    advice: str = ""
    ranks: Sequence[int] = ()
    where: Writer = field(default_factory=Writer)  # it began, whoever is to blame
    derived: Mapping[str, str] = field(default_factory=dict)


def read_digest(digest: Digest, job: SchedulerJob | None, aliases: Mapping[str, str]) -> Reading | None:
    """The last attempt that failed, or else the last. None if the files hold nothing of the attempt in question."""
    attempts = digest.attempts
    if job and job.is_earlier_attempt:  # the file has it only if Slurm appended, and then the scheduler's last word too
        attempts = [a for a in attempts if any(c.name in ("requeued", "preempted", *_LOST_NODE) for c in a.clues)]
    if digest.is_empty or not attempts:
        return None if job else Reading("undecided", "empty", "the output is empty")
    had_its_nodes = attempts[-1]
    readings = [read_attempt(one, job if one is had_its_nodes else None, aliases) for one in attempts]
    if job and not job.is_earlier_attempt and job.state in ("FAILED", "COMPLETED", "RUNNING"):
        readings = readings[-1:]
    failed = [one for one in readings if one.cause not in ("none", "scheduler")]
    telling = [one for one in failed if one.cause != "undecided" or one.accused]
    reading = (telling or failed or readings)[-1]
    if reading.cause == "none" and not digest.is_known:
        return Reading("undecided", "not-recognised", "nothing in the output is known as a training step or an error")
    return reading


def read_attempt(attempt: Attempt, job: SchedulerJob | None, aliases: Mapping[str, str]) -> Reading:
    places = Places(attempt, job, aliases)
    clues = _in_order([clue for clue in attempt.clues if not clue.outlived])
    end = min(_of(clues, "scheduler"), key=lambda clue: "cancelled" in clue.name, default=None)
    if end:
        clues = _before_the_end(clues, end)
    elif not _of(clues, "node", *_ROOTS, *_VICTIMS) and (_of(clues, "exit") or (job and job.state == "FAILED")):
        clues = [*(clue for clue in attempt.clues if clue.outlived), *clues]
    elif not (job and job.state in ("COMPLETED", "RUNNING")):  # a dying process flushes its steps after its error
        clues = [*(clue for clue in attempt.clues if clue.outlived and clue.cause == "node"), *clues]
    for rule in (_hard_fault, _first_error, _missing, _network, _lagging, _only_fallout):
        if reading := rule(clues, places):
            if reading.code == "silent-rank":  # its last error counts even if others' steps were printed after it
                its_own = [clue for clue in attempt.clues if clue.outlived and clue.writer.rank in reading.ranks]
                reading = _first_error(its_own, places) or reading
            return replace(reading, derived=places.derived)
    if end:
        return Reading("scheduler", end.name, end.says, [end], advice=end.advice)
    if stopped := _of(clues, "stopped"):
        return Reading("undecided", "stopped", stopped[0].says, stopped[:1], advice=stopped[0].advice)
    if note := next(iter(_of(clues, "ignore")), None):
        return Reading("none", note.name, note.says, advice=note.advice)
    return Reading("none", "no-error", f"the output shows no error{' after its last step' * attempt.has_steps}")


def _of(clues: Sequence[Clue], *causes: str) -> list[Clue]:
    return [clue for clue in clues if clue.cause in causes]


def _in_order(clues: Sequence[Clue]) -> list[Clue]:
    """Within a file by line. Across files by time, where a line without one has that of the next line with one."""
    times: dict[str, str] = {}
    timed = []
    for clue in reversed(clues):
        times[clue.file] = min(clue.time or "~", times.get(clue.file, "~"))
        timed.append((times[clue.file], clue))
    timed.reverse()
    return [clue for _, clue in sorted(timed, key=lambda pair: pair[0])]


def _before_the_end(clues: Sequence[Clue], end: Clue) -> list[Clue]:
    """Nothing is evidence once the scheduler has begun to end the job, and little that did not end a process before."""
    ends = _of(clues, "scheduler")
    cuts = {clue.file: clue for clue in reversed(ends)}

    def counts(clue: Clue) -> bool:
        if clue.name in (*_LOST_NODE, "host-memory") and "cancelled" in end.name:
            return True
        is_undated = clue.file not in cuts and not (clue.time and end.time)
        return clue.precedes(cuts.get(clue.file, end)) or (is_undated and clue.cause in ("node", "waited", "fabric"))

    before = list(filter(counts, clues))
    if any(clue.status.startswith(_KILLED) or "signal: Killed" in clue.text for clue in before):
        before += [clue for clue in clues if clue.name == "host-memory"]  # which Slurm reports only at the step's end
    is_own_doing = all(clue.name == "step-cancelled" for clue in ends)  # srun cancels a step when a task fails
    has_died = is_own_doing or _of(before, "exit", "fabric", "missing", "behind", "waited")
    return before if has_died else [clue for clue in before if clue.cause == "node" or clue.name == "host-memory"]


def _spoken(host: str | None, gpu: int | None, rank: int | None) -> str:
    place = " ".join(filter(None, (host, None if gpu is None or not host else f"GPU {gpu}")))
    if rank is None:
        return f" on {place}" if place else ""
    return f" on {place} (rank {rank})" if place else f" on rank {rank}"


def _listed(names: Sequence[object]) -> str:
    words = list(map(str, names))
    words[4:] = [f"{len(words) - 4} more"] if words[4:] else []
    return " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def _first_to_end(clues: Sequence[Clue], error: Clue, places: Places) -> Clue | None:
    """The launcher's word on the one host where a process ended between this error and the first victim's."""
    later = [clue for clue in clues if error.precedes(clue)]
    victim = next(iter(_of(later, *_VICTIMS)), None)
    ended = [clue for clue in _of(later, "exit") if not (victim and victim.precedes(clue))]
    by_host = {host: clue for clue in reversed(ended) if (host := places.of(clue))}
    return next(iter(by_host.values())) if len(by_host) == 1 and error.name not in _LOST_NODE else None


def _hard_fault(clues: Sequence[Clue], places: Places) -> Reading | None:
    faults = _of(clues, "node") or (_of(clues, "port") if _of(clues, *_VICTIMS) and not _of(clues, *_ROOTS) else [])
    if not faults:
        return None
    first = min(faults, key=lambda clue: (clue.spreads, clue.name in _LOST_NODE, clue.name == _LOST_NODE[1]))
    alike = [clue for clue in faults if clue.name == first.name]
    by_host: dict[str, Clue] = {}
    for clue in alike:
        if host := places.of(clue):
            by_host.setdefault(host, clue)
    if first.spreads:
        by_host = dict(list(by_host.items())[:1])
    proof = list(by_host.values()) or [first]
    if not by_host and (report := _first_to_end(clues, first, places)):
        by_host, proof = {str(places.of(report)): first}, [first, report]
        places.derived[str(places.of(report))] = "the only host on which a process ended after the error"
    if len(by_host) > MOST_NAMED and (first.cause == "port" or 2 * len(by_host) > len(places.hosts)):
        advice = "Nodes do not fail together: look at what they share, such as the image, a setting or a switch."
        cause = "fabric" if first.cause == "port" or first.name in ("local-protection", *_LOST_NODE) else "undecided"
        return Reading(cause, first.name, f"{first.says}, on {len(by_host)} nodes at once", proof, advice=advice)

    accused = [Accused(host, clue.says, clue, places.gpu_of(clue.writer), True) for host, clue in by_host.items()]
    writer = accused[0].clue.writer if accused else first.writer
    where = Writer(accused[0].host if accused else None, writer.rank, gpu=places.gpu_of(writer))
    summary = first.says + _spoken(where.host, where.gpu, where.rank)
    if not accused:
        summary += ", but the output does not say on which node"
    advice = first.advice or ("" if accused else f"`rackvet triage --job ID` looks on the nodes. {_NAME_THE_HOSTS}")
    ranks = [] if where.rank is None else [where.rank]
    return Reading("node", first.name, summary, proof, accused, advice, ranks, where)


def _without_side_effects(roots: Sequence[Clue], clues: Sequence[Clue]) -> list[Clue]:
    """An exception is not the cause if it was raised in handling a lost peer, or if a signal ended the processes.

    A script goes on after a command that it could not run, so that counts only if no other error follows.
    """
    if any(clue.name != "not-found" for clue in _of(clues, *_ROOTS, *_VICTIMS)):
        roots = [clue for clue in roots if clue.name != "not-found"]
    ended = _of(clues, "exit")
    is_signalled = bool(ended) and all(clue.status.startswith((*_KILLED, *_CRASHED)) for clue in ended)
    lost = {clue.writer: clue for clue in reversed(clues) if clue.cause in _VICTIMS or clue.name == "outside-error"}
    handlers = {
        clue.writer: clue
        for clue in clues
        if clue.name == "chained" and clue.writer in lost and lost[clue.writer].precedes(clue)
    }
    return [
        clue
        for clue in roots
        if clue.name != "exception"
        or not (is_signalled or (clue.writer in handlers and handlers[clue.writer].precedes(clue)))
    ]


def _first_error(clues: Sequence[Clue], places: Places) -> Reading | None:
    """A timeout, or a transfer without an answer, comes long after its cause, so what follows one is not the cause."""
    late = {clue.file: clue for clue in reversed(_of(clues, "fabric", "waited", "missing"))}.values()
    earliest = min((clue.time for clue in late if clue.time), default="~")
    cuts = {clue.file: clue.line for clue in late}
    roots = [
        clue
        for clue in _without_side_effects(_of(clues, *_ROOTS), clues)
        if clue.name == "host-memory" or (clue.line < cuts.get(clue.file, clue.line + 1) and clue.time <= earliest)
    ]
    if not roots:
        return None
    first = roots[0]
    # Between files that have no times, what may be hardware goes before what is the user's.
    unordered = (clue for clue in roots if clue.cause == "undecided" and not first.precedes(clue))
    first = next((clue for clue in roots if clue.name == "host-memory"), None) or next(unordered, first)
    host = places.of(first) or places.of(_first_to_end(clues, first, places) or first)
    where = Writer(host, first.writer.rank, gpu=places.gpu_of(first.writer))
    summary = first.says + _spoken(where.host, where.gpu, where.rank)
    ranks = [] if where.rank is None else [where.rank]
    return Reading(first.cause, first.name, summary, [first], (), first.advice, ranks, where)


def _missing(clues: Sequence[Clue], places: Places) -> Reading | None:
    if not (missing := [clue for clue in _of(clues, "missing") if clue.peer]):
        return None
    by_host = {str(places.name(clue.peer)): clue for clue in reversed(missing)}
    first, ranks = missing[0], sorted({rank for clue in missing for rank in clue.ranks})
    if len(by_host) > MOST_NAMED:
        return Reading("undecided", first.name, f"{first.says}, on {len(by_host)} nodes", missing, ranks=ranks)
    gpus = {clue.writer.gpu for clue in missing}
    gpu = gpus.pop() if len(gpus) == 1 else None
    accused = [Accused(host, clue.says, clue, gpu) for host, clue in sorted(by_host.items())]
    summary = f"{first.says}:" + _spoken(_listed(sorted(by_host)), gpu, ranks[0] if len(ranks) == 1 else None)[3:]
    return Reading("node", first.name, summary, list(by_host.values()), accused, _LOOK_AT_THE_RANK, ranks)


def _network(clues: Sequence[Clue], places: Places) -> Reading | None:
    unanswered = _before_the_peer_ended(_of(clues, "fabric"), clues, places)
    pairs: dict[tuple[str | None, str | None], Clue] = {}
    for clue in unanswered or _of(clues, "closed"):
        writer, peer = places.of(clue), places.name(clue.peer)
        if (peer and peer != writer) or (unanswered and not clue.peer):
            pairs.setdefault((writer, peer), clue)
    if any(peer for _, peer in pairs):  # PyTorch repeats NCCL's last error without the host
        written = {peer for writer, peer in pairs if writer}
        pairs = {pair: clue for pair, clue in pairs.items() if pair[1] and (pair[0] or pair[1] not in written)}
    if not pairs:
        return None
    proof, says = list(pairs.values()), next(iter(pairs.values())).says
    hosts = _common_hosts(list(pairs)) if unanswered else _gone_hosts(list(pairs), clues, places)
    is_only_flushed = len(pairs) == 1 and proof[0].name == "transfer-failed"  # the writer's own set-up does that too
    if is_only_flushed or not (hosts or unanswered):
        return None
    if not hosts:
        advice = "Look at the switches with `rackvet run fabric`. Right after the start, look at NCCL's settings."
        why = "no one node is in all of them" if proof[0].peer else "the output does not name the other end"
        return Reading("fabric", proof[0].name, f"{says}, and {why}", proof, advice=advice)
    if unanswered and len(hosts) > 1:
        why = f"{says} between {_listed(hosts)}"
        advice = "Either end, or the path between them, can be at fault."
        return Reading("fabric", proof[0].name, why, proof, [Accused(host, why, proof[0]) for host in hosts], advice)
    why = f"{says}, and all of them lead to this node" if unanswered else f"{says}, and this node was at that end"
    accused = [Accused(host, why, next((c for pair, c in pairs.items() if host in pair), proof[0])) for host in hosts]
    summary = f"{says}, and they lead to {_listed(hosts)}"
    advice = "Only the job's own network has that address: `getent hosts` may name it." * is_address(hosts[0])
    return _unless_killed(Reading("node", proof[0].name, summary, proof, accused, advice), clues, places)


def _before_the_peer_ended(unanswered: list[Clue], clues: Sequence[Clue], places: Places) -> list[Clue]:
    """A victim that has ended gives no answer either, which says nothing of the network."""
    ended = {places.of(clue): clue for clue in reversed(_of(clues, "exit"))}
    complained = {places.of(clue): clue for clue in reversed(unanswered)}
    gone = {host: end for host, end in ended.items() if host and host in complained and complained[host].precedes(end)}
    return [clue for clue in unanswered if not ((end := gone.get(places.name(clue.peer) or "")) and end.precedes(clue))]


def _common_hosts(pairs: Sequence[tuple[str | None, str | None]]) -> list[str]:
    """Those in every pair, the peer first."""
    common = [host for host in reversed(pairs[0]) if host and all(host in pair for pair in pairs)]
    if common or len(pairs) < 3:
        return common if pairs[0][1] else []
    # A host can be known by its name where it writes, and only by its address where the others do.
    ((peer, count),) = Counter(peer for _, peer in pairs).most_common(1)
    rest = {writer for writer, other in pairs if other != peer}
    is_same = peer and is_address(peer) and count > 1 and len(rest) == 1 and not any((w, peer) in pairs for w in rest)
    return list(filter(None, rest)) if is_same else []


def _gone_hosts(pairs: Sequence[tuple[str | None, str | None]], clues: Sequence[Clue], places: Places) -> list[str]:
    """Each victim that ends closes its own connections, so the cause is the peer that never complained."""
    complained = {places.of(clue) for clue in _of(clues, "closed", "waited")}
    peers = [peer for peer in dict.fromkeys(peer for _, peer in pairs) if peer]
    quiet = [peer for peer in peers if peer not in complained]
    is_elsewhere = len(places.hosts) > 1 or any(writer for writer, _ in pairs)  # or it may be the writer's own address
    return quiet if len(quiet) == 1 and is_elsewhere else []


def _unless_killed(reading: Reading, clues: Sequence[Clue], places: Places) -> Reading:
    """If the launcher there saw the process die, the node lived, and why the process died is open."""
    hosts = {one.host for one in reading.accused}
    for clue in _of(clues, "exit"):
        has_died = clue.status.startswith((*_KILLED, *_CRASHED)) and places.of(clue) in hosts
        if has_died and all(map(clue.precedes, _of(clues, "fabric"))):
            summary = f"{_how_it_ended(clue)} on {places.of(clue)}, and the others lost it"
            return replace(reading, cause="undecided", summary=summary, proof=[clue, *reading.proof])
    return reading


def _how_it_ended(clue: Clue) -> str:
    if clue.status.startswith(_KILLED):
        return "a process was killed, perhaps for lack of host memory,"
    return "a process crashed" if clue.status.startswith(_CRASHED) else clue.says


def _lagging(clues: Sequence[Clue], places: Places) -> Reading | None:
    named, waited = _of(clues, "behind"), _of(clues, "waited")
    early = [clue for clue in named if clue.name == "not-joined" and (clue.sequence or 0) < SETTING_UP]
    if named and early == named:
        summary = f"the ranks parted at the job's start: rank {_listed(early[0].ranks)} did not join a collective"
        advice = "The ranks made different calls. The mistake can be in those that did join."
        return Reading("application", "desync", summary, [*waited[:1], early[0]], (), advice, early[0].ranks)
    if not (named or waited):
        return None
    ranks = sorted({rank for clue in named for rank in clue.ranks})
    tasks = sorted({task for clue in named for task in clue.tasks})
    state = "held up the others"
    if not named:
        ranks, state = _silent_ranks(waited, places)
    found = [*map(places.of_rank, ranks), *(places.of_task(task) or places.of_rank(task) for task in tasks)]
    hosts = list(dict.fromkeys(filter(None, found)))
    proof = [*named, *waited]
    if not (ranks or tasks):
        hosts = _silent_hosts(waited, places)
    who = f"{'rank' if ranks else 'task'}{'s' * (len(ranks or tasks) > 1)} {_listed(ranks or tasks or [0])}"
    if hosts and len(hosts) <= MOST_NAMED and len(places.hosts) > 1:
        who = f"{who} on {_listed(hosts)}" if ranks or tasks else f"every rank on {_listed(hosts)}"
        gpu = places.gpu_of(Writer(rank=ranks[0])) if len(ranks) == 1 else None
        accused = [Accused(host, f"{proof[0].says}, and a rank here {state}", proof[0], gpu) for host in hosts]
        summary = f"{proof[0].says}, and {who} {state}"
        reading = Reading("node", "silent-rank", summary, proof, accused, _LOOK_AT_THE_RANK, ranks or tasks)
        return _unless_killed(reading, clues, places)
    if (ranks or tasks) and not hosts[MOST_NAMED:]:
        advice = f"Its code or its GPU can be the cause. {'' if hosts else _NAME_THE_HOSTS}".strip()
        return Reading(
            "undecided", "silent-rank", f"{proof[0].says}, and {who} {state}", proof, (), advice, ranks or tasks
        )
    advice = "The ranks that say so only waited. PyTorch's flight recorder dumps would show for whom."
    return Reading("undecided", proof[0].name, f"{proof[0].says}, and no rank stands out", proof, advice=advice)


def _silent_ranks(waited: Sequence[Clue], places: Places) -> tuple[list[int], str]:
    """A launcher kills a node's other ranks when one times out, so silence tells only if nearly all have spoken."""
    sequences = {clue.writer.rank: clue.sequence for clue in reversed(waited) if clue.writer.rank is not None}
    if sequences and 4 * len(sequences) >= 3 * places.ranks:
        if silent := [rank for rank in range(places.ranks) if rank not in sequences]:
            return silent, "stayed silent"
        counts = Counter(sequence for sequence in sequences.values() if sequence is not None)
        if len(counts) == 2 and 4 * counts[min(counts)] <= len(sequences):
            return sorted(rank for rank, sequence in sequences.items() if sequence == min(counts)), "fell behind"
    return [], "stayed silent"


def _silent_hosts(waited: Sequence[Clue], places: Places) -> list[str]:
    spoke = {places.of(clue) for clue in waited}
    silent = sorted(places.hosts - spoke)
    ranks = {clue.writer.rank for clue in waited}
    has_enough = len(spoke) > 1 or 2 * len(ranks) >= places.ranks > 2
    return silent if len(silent) == 1 and None not in spoke and has_enough else []


def _only_fallout(clues: Sequence[Clue], places: Places) -> Reading | None:
    ended = _of(clues, "exit")
    died = [clue for clue in ended if clue.status.startswith((*_KILLED, *_CRASHED))]
    if not (found := died or _of(clues, *_VICTIMS) or _of(clues, "vague")[-1:] or ended):
        return None
    first = next((clue for clue in died if places.of(clue)), found[0])
    if first.cause != "exit":
        summary = first.says + ", and the output does not show what began it" * (first.cause != "vague")
        return Reading("undecided", first.name, summary, [first, *ended[:1]], advice=first.advice)
    where = Writer(places.of(first), first.writer.rank)
    summary = (_how_it_ended(first) + _spoken(where.host, None, where.rank)).rstrip(",")
    return Reading("undecided", first.name, summary, [first], advice="The node's kernel log may tell.", where=where)
