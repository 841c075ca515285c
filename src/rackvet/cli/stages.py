"""Running a plan with its progress on stderr: a bar, or for a long run each node's stage."""

import sys
from functools import partial
from typing import TYPE_CHECKING

from rackvet.cli.output import is_colour_terminal, progress, warn

if TYPE_CHECKING:
    from rackvet.config.settings import Settings
    from rackvet.engine.plan import Plan
    from rackvet.model.recording import Recording
    from rackvet.store.unfinished import Unfinished


def run_with_progress(
    plan: "Plan",
    settings: "Settings",
    seconds: float | None,
    *,
    quiet: bool = False,
    resumed: "Unfinished | None" = None,
) -> "Recording":
    from rackvet.engine.audit import run_plan
    from rackvet.report.certificate import skipped_tests
    from rackvet.report.progress import Stages, showing

    run = partial(run_plan, plan, settings, seconds=seconds, resumed=resumed, warn=warn)
    if quiet or not plan.is_intrusive:
        with progress(len(plan.nodes), quiet=quiet) as advance:
            return run(on_node_done=advance)
    stages = Stages()
    for node in plan.nodes:
        stages.note(node.name, "waiting for its turn", None)
    with showing(stages, warn, redraw=is_colour_terminal(sys.stderr)):
        recording = run(on_stage=stages.note, on_resumable=_announce)
    for line in skipped_tests(recording.run, recording.plan):
        warn(line)
    return recording


def _announce(run_id: str) -> None:
    warn(f"Ctrl-C stops the load. If this process dies, go on with: rackvet run --resume {run_id}")
