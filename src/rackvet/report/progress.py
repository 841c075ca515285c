"""Which nodes of a long run are at which stage, and how long that may still take."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rackvet.model.duration import format_duration
from rackvet.model.nodeset import fold

LOG_SECONDS = 30  # at least, between the lines of a log, where there is no terminal to redraw


class Stages:
    def __init__(self) -> None:
        self._stages: dict[str, tuple[str, float]] = {}

    def note(self, node: str, stage: str, seconds: float | None) -> None:
        self._stages[node] = stage, time.monotonic() + (seconds or 0)

    def lines(self, *, times: bool = True) -> list[str]:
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
def showing(stages: Stages, log: Callable[[str], None], *, redraw: bool) -> Iterator[None]:
    if redraw:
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
                log("; ".join(stages.lines()))

    threading.Thread(target=log_changes, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
