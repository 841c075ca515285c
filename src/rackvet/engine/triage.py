"""A run that samples every node over the same seconds, and ends soon after them."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from rackvet.config.settings import Settings
from rackvet.engine.audit import run_plan
from rackvet.engine.job_files import read_given, read_own_output
from rackvet.engine.plan import Plan
from rackvet.engine.recalling import recall
from rackvet.model.given import Given, JobProbe
from rackvet.model.recording import Recording
from rackvet.model.step import Step
from rackvet.store.database import Database, StoreError

PAST_THE_SAMPLE = 13  # seconds; with the start, the wind-down and the report, that stays within 20
ASKED_FOR_THE_JOB = 3  # nodes, since the one that is asked may be the one that hangs


def run_triage(
    plan: Plan,
    settings: Settings,
    *,
    logs: Sequence[str] = (),
    fanout: int | None,
    seconds: float | None,
    on_node_done: Callable[[], None],
    warn: Callable[[str], None],
) -> Recording:
    sample = max((step.params.get("sample", 0) for step in plan.steps), default=0)
    plan = replace(plan, given=_given(plan, logs, warn), steps=tuple(_asking_few(plan, step) for step in plan.steps))
    at_once = settings.model_copy(update={"fanout": fanout or len(plan.nodes)})
    return run_plan(plan, at_once, seconds=seconds or sample + PAST_THE_SAMPLE, on_node_done=on_node_done, warn=warn)


def _given(plan: Plan, logs: Sequence[str], warn: Callable[[str], None]) -> Given:
    job = plan.job
    output = read_given(plan, logs) if logs else read_own_output(plan, job, warn) if job else {}
    end = (job and job.ended) or time.time()
    since = max((step.params.get("since") or 0 for step in plan.steps), default=0)
    try:
        given = recall(Database(patience=2), plan, job.started if job and not since else end - (since or 3600), end)
    except StoreError:  # the run itself says so
        given = {}
    first = plan.nodes[0].name
    return {**given, first: {**given.get(first, {}), **output}}


def _asking_few(plan: Plan, step: Step) -> Step:
    spread = plan.nodes[:: max(len(plan.nodes) // ASKED_FOR_THE_JOB, 1)][:ASKED_FOR_THE_JOB]
    asked = set() if plan.job and plan.job.ended else {node.name for node in spread}
    probes = (replace(p, when=lambda node: node.name in asked) if isinstance(p, JobProbe) else p for p in step.probes)
    return replace(step, probes=tuple(probes))
