"""What the history knows of a job's nodes and time, as evidence for a triage."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rackvet.engine.plan import Plan
from rackvet.model.given import EARLIER_RUNS, EarlierLook, FailedJob, KnownProblem, Past, RecallProbe
from rackvet.model.probe import IDENTITY, LOGIN, Evidence
from rackvet.model.recording import NodeRecord
from rackvet.model.result import Change, Status
from rackvet.store.codec import to_json
from rackvet.store.database import Database
from rackvet.store.job_history import Looks, runs_of_jobs
from rackvet.store.node_history import Event, load_events

LOOKS_BACK = 30 * 86400
AFTERMATH = 3600  # seconds after a job, in which a new problem may be what ended it
MOST_LOOKS = 3
_NO_FAILURE = ("COMPLETED", "CANCELLED", "PREEMPTED", "RUNNING", "TIMEOUT")


def recall(database: Database, plan: Plan, start: float, end: float) -> dict[str, dict[str, Evidence]]:
    """By node and probe key."""
    nodes = {node.name for node in plan.nodes}
    probes = {probe.key: probe for step in plan.steps for probe in step.probes}
    events = load_events(database, start - LOOKS_BACK, nodes)
    given: dict[str, dict[str, Evidence]] = defaultdict(dict)
    for probe in (probe for probe in probes.values() if isinstance(probe, RecallProbe)):
        for node, looks in _looks(Looks(database, probe.recalls, start), nodes, events, end):
            given[node][probe.key] = Evidence(probe.command, to_json(looks).decode())
    if EARLIER_RUNS.key in probes:
        past = Past(_open_problems(events, plan, start, end), list(_failed_jobs(database, plan, start)))
        given[plan.nodes[0].name][EARLIER_RUNS.key] = Evidence(EARLIER_RUNS.command, to_json(past).decode())
    return given


def _looks(
    stored: Looks, nodes: set[str], events: Sequence[Event], end: float
) -> Iterator[tuple[str, list[EarlierLook]]]:
    """Of each node, the runs that first saw something wrong with it, and the first run after the job's end."""
    with_news = defaultdict(set)
    for event in (event for event in events if event.result.change is not Change.CLEARED):
        with_news[event.result.node].add(event.run_id)
    for node in nodes:
        runs = stored.runs_of(node)
        chosen = [run_id for run_id in runs if run_id in with_news[node]]
        chosen = [*chosen[:MOST_LOOKS], *chosen[-1:], *[run_id for run_id, began in runs.items() if began >= end][:1]]
        records = {run_id: stored.record(run_id, node) for run_id in chosen}
        if looks := [look for run_id, record in records.items() if (look := _look(run_id, record, stored.probe))]:
            yield node, looks


def _look(run_id: str, record: NodeRecord, probe: str) -> EarlierLook | None:
    try:
        identity, evidence = IDENTITY.parse(record.evidence[IDENTITY.key]), record.evidence[probe]
    except (KeyError, ValueError):
        return None
    if record.now is None or identity.uptime is None or evidence.exit_status != 0:
        return None
    taken = record.now + (record.evidence[LOGIN.key].duration if LOGIN.key in record.evidence else 0)
    return EarlierLook(run_id, taken - identity.uptime, taken, identity.boot_id, evidence.stdout)


def _open_problems(events: Sequence[Event], plan: Plan, start: float, end: float) -> list[KnownProblem]:
    """Without the triages' own, which are about their jobs."""
    found: dict[object, KnownProblem] = {}
    for event in (event for event in events if event.runbook not in ("triage", plan.runbook.name)):
        result, seen = event.result, event.when.timestamp()
        key = result.node, result.check, result.subject
        if result.change is Change.CLEARED:
            if seen < start:
                found.pop(key, None)
        elif result.status in (Status.WARN, Status.FAIL) and seen <= end + AFTERMATH:
            summary = f"{result.subject}: {result.summary}" if result.subject else result.summary
            problem = KnownProblem(str(result.node), result.check, result.status.value, summary, seen, event.run_id)
            found.setdefault(key, problem)
    return sorted(found.values(), key=lambda problem: (problem.status != "fail", -problem.seen))[:500]


def _failed_jobs(database: Database, plan: Plan, start: float) -> Iterator[FailedJob]:
    nodes = {node.name for node in plan.nodes}
    seen = {plan.job.id if plan.job else None}
    for run in runs_of_jobs(database, {"triage", plan.runbook.name}, start - LOOKS_BACK, nodes):
        if not run.job or run.job.id in seen:
            continue
        seen.add(run.job.id)
        suspects = sorted(node for node, status in run.statuses.items() if status is Status.FAIL and node in nodes)
        if suspects or run.job.state not in _NO_FAILURE:
            ending = run.ending or {}
            shared = sorted(nodes.intersection(run.profiles))
            yield FailedJob(run.job.id, shared, suspects, ending.get("code", ""), ending.get("host"), ending.get("gpu"))
