"""Turning a plan and its outcomes into the records that are reported and stored."""

import json
import secrets
import time
from collections.abc import Mapping, Sequence
from datetime import datetime, timezone

from rackvet.engine.assess import assess
from rackvet.engine.plan import Plan, Variant
from rackvet.engine.waves import NodeOutcome
from rackvet.model.nodeset import fold
from rackvet.model.parts import by_part
from rackvet.model.probe import IDENTITY
from rackvet.model.recording import RecordedCheck, RecordedPlan, RecordedVariant
from rackvet.model.run import Run
from rackvet.model.step import Step
from rackvet.store.codec import to_json


def new_run_id(started: float) -> str:
    return f"{datetime.fromtimestamp(started, timezone.utc):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def new_run(
    plan: Plan, outcomes: Mapping[str, NodeOutcome], started: float, *, kind: str = "run", interrupted: bool = False
) -> Run:
    results, shown = assess(plan, outcomes)
    return Run(
        new_run_id(started),
        plan.runbook.name,
        datetime.fromtimestamp(started, timezone.utc),
        round(time.time() - started, 2),
        {node.name: outcomes[node.name].profile for node in plan.nodes},
        tuple(step.id for step in plan.steps),
        tuple(results),
        kind,
        interrupted,
        exhibits=shown.exhibits,
        cluster=plan.cluster.of(node.name for node in plan.nodes) if plan.cluster else None,
        job=plan.job,
        labels={name: outcome.labels for name, outcome in outcomes.items() if outcome.labels},
        shows=plan.runbook.shows,
        measurements=by_part(shown.measures),
    )


def record_plan(plan: Plan) -> RecordedPlan:
    checks = _recorded(plan.steps)
    cohorts = {node.name: node.cohort for node in plan.nodes}

    def recorded(variant: Variant) -> RecordedVariant:
        own = {id_: check for id_, check in _recorded(variant.steps).items() if id_ in checks and check != checks[id_]}
        return RecordedVariant(tuple(variant.nodes), cohorts[variant.nodes[0]], variant.values, own)

    return RecordedPlan(
        plan.runbook.document,
        checks,
        {probe.key: probe.recorded_command for step in plan.steps for probe in (IDENTITY, *step.probes)},
        plan.profiles,
        {node.name: node.profile for node in plan.nodes if node.profile},
        {group: fold(members) for group, members in plan.inventory.groups.items()},
        partners=tuple(sorted(plan.partners)),
        labels={node.name: node.labels for node in plan.nodes if node.labels},
        variants=tuple(map(recorded, plan.variants)),
    )


def _recorded(steps: Sequence[Step]) -> dict[str, RecordedCheck]:
    return {
        step.id: RecordedCheck(
            step.check.doc,
            json.loads(to_json(step.params)),
            tuple(probe.key for probe in step.probes),
            step.burns_in,
            step.check.name,
        )
        for step in steps
    }
