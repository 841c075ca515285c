"""The one answer of a triage: what the job's output says, held against the nodes and their history."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rackvet.api import (
    EARLIER_RUNS,
    LOGIN,
    Action,
    Component,
    Evidence,
    Exhibit,
    Fact,
    NodeView,
    Outcomes,
    Past,
    Peer,
    Probe,
    Result,
    SchedulerJob,
    SoFar,
    Status,
    check,
    fail,
    ok,
    skip,
    unknown,
    warn,
)
from rackvet_checks.joblog.clues import Attempt, Clue, Digest
from rackvet_checks.joblog.digest import job_log
from rackvet_checks.joblog.history import follows_one_gpu, what_was_known
from rackvet_checks.joblog.places import unambiguous
from rackvet_checks.joblog.ras import NCCL_RAS
from rackvet_checks.joblog.reasoning import Accused, Reading, read_attempt, read_digest
from rackvet_checks.joblog.signatures import Signature
from rackvet_checks.triage.sample import Weight, weighed

MOST_LINES = 4
AT_WORK = {"compute-bound", "memory-bound", "straggler"}
BY_STATE = {
    "TIMEOUT": Reading("scheduler", "time-limit", "the job reached its time limit"),
    "DEADLINE": Reading("scheduler", "time-limit", "the job reached its deadline"),
    "PREEMPTED": Reading("scheduler", "preempted", "the job was preempted"),
    "CANCELLED": Reading("scheduler", "cancelled", "the job was cancelled"),
    "OUT_OF_MEMORY": Reading("application", "host-memory", "the job ran out of host memory"),
    "NODE_FAIL": Reading("node", "node-failure", "the scheduler lost a node, but the output does not say which"),
    "FAILED": Reading("undecided", "no-error", "the job failed, but its output shows no error that is known"),
}


def parse_names(evidence: Evidence) -> list[str]:
    return re.findall(r"^(?:name|address) ([\w.-]+)$", evidence.stdout, re.MULTILINE)


NODE_NAMES = Probe(
    "node-names",
    """\
sed 's/^/name /; s/[.].*//' "$SYSROOT/proc/sys/kernel/hostname"
awk '/32 host LOCAL/ { print "address " above } { above = $2 }' "$SYSROOT/proc/net/fib_trie" | sort -u
""",
    parse_names,
    timeout=5,
)


@dataclass(frozen=True)
class Witness:
    """What one node adds. Only the run's first has the job's output and the history."""

    is_real: bool  # and not the stand-in for files that came without a cluster
    names: Sequence[str]
    job: SchedulerJob | None
    ras: Sequence[Clue]
    digest: Digest | None
    past: Past | None


def _of_the_job(peers: Sequence[Peer[Witness]], so_far: SoFar) -> Reading | None:
    """What the job itself says, in its output or through RAS."""
    job = peers[0].fact.job
    nodes = {
        name.lower(): peer.node for peer in peers if peer.fact.is_real for name in (peer.node.split(".")[0], peer.node)
    }
    aliases = unambiguous((name.lower(), peer.node) for peer in peers for name in peer.fact.names) | nodes
    digest = next((peer.fact.digest for peer in peers if peer.fact.digest), None)
    reading = read_digest(digest, job, aliases) if digest else None
    is_at_work = any(row["kind"] in AT_WORK for row in so_far.exhibits.get("trouble", ()))
    if reading and job and not job.ended and is_at_work:
        return Reading("none", "at-work", "the job is at work, so nothing in its output has ended it")
    ras = next((peer.fact.ras for peer in peers if any(clue.peer for clue in peer.fact.ras)), ())
    if ras and not is_at_work and not (reading and (reading.cause == "application" or reading.accused)):
        known = digest.attempts[-1] if digest else Attempt()
        return read_attempt(replace(known, clues=list(ras)), job, aliases)
    if reading and job and (reading.cause == "none" or reading.code in ("not-recognised", "stopped")):
        return BY_STATE.get(job.state, replace(reading, cause="none"))
    return reading


def _with_the_nodes(said: Reading | None, job: SchedulerJob | None, so_far: SoFar) -> Reading:
    """The nodes' own evidence outranks the job's word."""
    failures = [finding for finding in so_far.findings if finding.status is Status.FAIL]
    results = [result for finding in failures for result in finding.results]
    agrees = said and (
        {one.host for one in said.accused} & {result.node for result in results}
        or (said.cause == "application" and all(result.action is Action.CHECK_APPLICATION for result in results))
    )
    if said and agrees and said.cause == "undecided":
        return replace(said, cause="node")
    if results and not agrees:
        weights = {(row["node"], row["summary"]): row["weight"] for row in so_far.exhibits.get("suspects", ())}
        first = max(results, key=lambda r: weights.get((r.node, r.summary), Weight.USUAL) if r.node else 0)
        if said and any(one.is_own_fault for one in said.accused) and first.check != "triage.timeline":
            return said
        where = " ".join(filter(None, (first.node, first.subject if first.node else None)))
        summary = f"{where}: {first.summary}" if where else first.summary
        own = Reading("node" if first.node else "fabric", "on-the-nodes", summary)
        return replace(own, proof=said.proof, accused=said.accused, derived=said.derived) if said else own
    if said and said.cause != "none":
        return said
    if any(finding.status is Status.UNKNOWN for finding in so_far.findings):
        return Reading("undecided", "on-the-nodes", "no fault was found, but not all could be checked")
    by_state = BY_STATE.get(job.state) if job else None
    if by_state and by_state.cause in ("scheduler", "application"):
        return by_state
    return said or Reading("none", "on-the-nodes", "the nodes show no fault, and no output of the job was read")


def _confirmation(host: str, so_far: SoFar) -> tuple[bool, str]:
    own = [result for result in so_far.results if result.node == host]
    if failed := [result for result in own if result.status is Status.FAIL]:
        return True, f"Confirmed on {host}: {failed[0].summary} ({failed[0].check})."
    if not own:
        return False, f"{host} was not looked at. To confirm, give the same files again with -w and the node's name."
    if any(result.status is Status.UNKNOWN for result in own):
        return False, f"Not confirmed: {host} could not be checked in full."
    return False, f"Not confirmed: the checks that ran on {host} show no fault."


def _suspicion(one: Accused, reading: Reading, is_confirmed: bool) -> tuple[Result, Exhibit]:
    part = None if one.gpu is None else Component("gpu", f"GPU {one.gpu}", index=one.gpu)
    how = f" ({reading.derived[one.host]})" if one.host in reading.derived else ""
    result = fail(
        f"by the job's output, {one.why}",
        code="own-fault" if one.is_own_fault else "named-by-peers",
        action=Action.CHECK_FABRIC if one.clue.cause in ("fabric", "closed", "port") else Action.INSPECT_HARDWARE,
        component=Component("adapter", one.clue.adapter) if one.clue.adapter else part,
        observed=one.clue.text + how,
        advice="" if is_confirmed else "A job's output alone drains no node. Confirm it on the node first.",
        command="" if is_confirmed else "rackvet run audit -w {node}",
    )
    weight = Weight.CONFIRMED if is_confirmed else Weight.OWN_WORD if one.is_own_fault else Weight.PEERS_WORD
    return weighed(replace(result, is_hearsay=True), one.host, weight - reading.accused.index(one) / 100)


def _as_a_whole(reading: Reading) -> Result:
    """For a reading that names no node of this run."""
    summary, advice = reading.summary, reading.advice
    if reading.cause == "node":
        return fail(summary, code="unnamed-node", action=Action.INSPECT_HARDWARE, advice=advice)
    if reading.cause == "fabric":
        return fail(summary, code="fabric", action=Action.CHECK_FABRIC, advice=advice)
    if reading.cause == "application":
        return warn(summary, code="application", action=Action.CHECK_APPLICATION, advice=advice)
    return unknown(summary, code="undecided", advice=advice) if reading.cause == "undecided" else ok(summary)


def conclude(peers: Sequence[Peer[Witness]], so_far: SoFar) -> Iterator[Result | Exhibit]:
    job, past = peers[0].fact.job, next((peer.fact.past for peer in peers if peer.fact.past), Past())
    said = _of_the_job(peers, so_far)
    reading = _with_the_nodes(said and follows_one_gpu(said, past), job, so_far)
    at_hand = {peer.node for peer in peers if peer.fact.is_real}
    confirmations = {one.host: _confirmation(one.host, so_far) for one in reading.accused}
    # With a cluster at hand, a name that is not among its nodes is only text.
    accused = [one for one in reading.accused if one.host in at_hand or not at_hand]
    for one in accused:
        yield from _suspicion(one, reading, confirmations[one.host][0])
    if said and not accused and reading.code != "on-the-nodes":
        yield replace(_as_a_whole(reading), is_hearsay=True)
    failed = (node for found in so_far.findings if found.status is Status.FAIL for node in found.nodes)
    suspects = {*confirmations, *failed}
    row: Mapping[str, Any] = {
        "cause": reading.cause,
        "code": reading.code,
        "summary": reading.summary,
        "advice": reading.advice,
        "from_output": bool(said) and reading.code != "on-the-nodes",
        "lines": [{"file": c.file, "line": c.line, "text": c.text} for c in reading.proof[:MOST_LINES] if c.text],
        "ranks": list(reading.ranks),
        "host": reading.where.host,
        "gpu": reading.where.gpu,
        "confirmed": [host for host, (is_confirmed, _) in confirmations.items() if is_confirmed],
        "notes": [
            *(note for _, note in confirmations.values()),
            *what_was_known(past, job, suspects, reading.cause),
        ],
    }
    yield Exhibit("ending", [row])


@check("triage.ending", probes=[job_log, LOGIN, NODE_NAMES, NCCL_RAS, EARLIER_RUNS], fleet=conclude)
def ending(node: NodeView, *, signatures: Sequence[Signature] = ()) -> Outcomes:
    """The job's own output blames no node.

    It reads the files of `triage --log` or `--job` by the built-in `signatures` and the site's, and asks NCCL's RAS
    service while the job runs. A node fails if it reported a hardware fault itself [own-fault], or if the other ranks'
    errors and timeouts lead to it [named-by-peers]. Such a failure never causes a drain or a repair. A hardware fault
    on a node that cannot be named [unnamed-node] and network errors with no node in common [fabric] fail the cluster.
    The job's own error warns [application], and output that does not tell is unknown [undecided].
    """
    is_over = bool(node.job and node.job.ended)  # a service that answers now is another job's
    ras = () if is_over else node.get(NCCL_RAS) or ()
    names = node.get(NODE_NAMES) or ()
    yield Fact(Witness(node.now is not None, names, node.job, ras, node.get(job_log()), node.get(EARLIER_RUNS)))
    yield skip("the job's output does not name this node")
