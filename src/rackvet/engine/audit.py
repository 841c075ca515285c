"""Running a plan against the nodes."""

import secrets
import time
from collections.abc import Callable, Mapping
from datetime import datetime, timezone

from rackvet.config.settings import Settings
from rackvet.engine.assess import assess
from rackvet.engine.fanout import audit_nodes
from rackvet.engine.plan import Plan
from rackvet.engine.waves import NodeOutcome
from rackvet.model.run import Run


def run_plan(plan: Plan, settings: Settings, seconds: float | None, on_node_done: Callable[[], None]) -> Run:
    started = time.time()
    outcomes, interrupted = audit_nodes(plan, settings, seconds, {}, lambda node, record: on_node_done())
    return new_run(plan, outcomes, started, interrupted=interrupted)


def new_run(
    plan: Plan, outcomes: Mapping[str, NodeOutcome], started: float, *, kind: str = "run", interrupted: bool = False
) -> Run:
    moment = datetime.fromtimestamp(started, timezone.utc)
    return Run(
        f"{moment:%Y%m%d-%H%M%S}-{secrets.token_hex(2)}",
        plan.runbook.name,
        moment,
        round(time.time() - started, 2),
        {node.name: outcomes[node.name].profile for node in plan.nodes},
        tuple(step.id for step in plan.steps),
        tuple(assess(plan, outcomes)),
        kind,
        interrupted,
    )
