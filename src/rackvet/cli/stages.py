"""A run's progress. A long one shows which nodes are at which stage, and how long that may still take."""

import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from rackvet.cli.output import is_colour_terminal, progress, warn
from rackvet.model.duration import format_duration

if TYPE_CHECKING:
    from rackvet.config.settings import Settings
    from rackvet.engine.plan import Plan
    from rackvet.model.recording import Recording
    from rackvet.store.unfinished import Unfinished

LOG_SECONDS = 30  # at least, between the lines of a log, where there is no terminal to redraw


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

    run = partial(run_plan, plan, settings, seconds=seconds, resumed=resumed, warn=warn)
    if quiet or not plan.is_intrusive:
        with progress(len(plan.nodes), quiet=quiet) as advance:
            return run(on_node_done=advance)
    stages = Stages()
    for node in plan.nodes:
        stages.note(node.name, "waiting for its turn", None)
    with showing(stages):
        recording = run(on_stage=stages.note, on_resumable=_announce)
    for line in skipped_tests(recording.run, recording.plan):
        warn(line)
    return recording


def _announce(run_id: str) -> None:
    warn(f"Ctrl-C stops the load. If this process dies, go on with: rackvet run --resume {run_id}")


class Stages:
    def __init__(self) -> None:
        self._stages: dict[str, tuple[str, float]] = {}

    def note(self, node: str, stage: str, seconds: float | None) -> None:
        self._stages[node] = stage, time.monotonic() + (seconds or 0)

    def lines(self, *, times: bool = True) -> list[str]:
        from rackvet.model.nodeset import fold

        by_stage: dict[str, dict[str, float]] = defaultdict(dict)
        for node, (stage, ends) in self._stages.copy().items():
            by_stage[stage][node] = ends
        lines = []
        for stage, nodes in by_stage.items():
            left = round(max(nodes.values()) - time.monotonic())
            time_left = f", at most {format_duration(left)} left" if times and left > 0 else ""
            lines.append(f"{fold(nodes)}: {stage}{time_left}")
        return lines


@contextmanager
def showing(stages: Stages) -> Iterator[None]:
    if is_colour_terminal(sys.stderr):
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        def drawn() -> Text:
            return Text("\n".join(stages.lines()))

        console = Console(stderr=True)
        with Live(get_renderable=drawn, console=console, transient=True, refresh_per_second=2, redirect_stdout=False):
            yield
        return
    ended = threading.Event()

    def log_changes() -> None:
        logged: list[str] = []
        while not ended.wait(LOG_SECONDS):
            if (now := stages.lines(times=False)) != logged:
                logged = now
                warn("; ".join(stages.lines()))

    threading.Thread(target=log_changes, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
