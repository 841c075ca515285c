"""A run that the history neither informs nor keeps."""

import time
from collections.abc import Callable

from rackvet.config.settings import Settings
from rackvet.engine.fanout import audit_nodes
from rackvet.engine.plan import Plan
from rackvet.engine.recording import new_run
from rackvet.model.run import Run


def look(
    plan: Plan, settings: Settings, *, seconds: float | None = None, on_node_done: Callable[[], None] = lambda: None
) -> Run:
    started = time.time()
    outcomes, interrupted = audit_nodes(plan, settings, seconds, {}, lambda node, record: on_node_done())
    return new_run(plan, outcomes, started, interrupted=interrupted)
