"""A run that samples every node over the same seconds, and ends soon after them."""

from collections.abc import Callable

from rackvet.config.settings import Settings
from rackvet.engine.audit import run_plan
from rackvet.engine.plan import Plan
from rackvet.model.recording import Recording

PAST_THE_SAMPLE = 13  # seconds; with the start, the wind-down and the report, that stays within 20


def run_triage(
    plan: Plan,
    settings: Settings,
    *,
    fanout: int | None,
    seconds: float | None,
    on_node_done: Callable[[], None],
    warn: Callable[[str], None],
) -> Recording:
    sample = max((step.params.get("sample", 0) for step in plan.steps), default=0)
    at_once = settings.model_copy(update={"fanout": fanout or len(plan.nodes)})
    return run_plan(plan, at_once, seconds=seconds or sample + PAST_THE_SAMPLE, on_node_done=on_node_done, warn=warn)
