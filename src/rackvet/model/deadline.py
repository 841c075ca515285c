"""Stopping code that does not watch the clock: a site's template or plugin, or a program that hangs.

Only a signal can do that, so the state here is the process's own, and limits work only in the main thread.
"""

import ctypes
import faulthandler
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rackvet.model.errors import NothingChecked
from rackvet.model.probe import Blind

T = TypeVar("T")

OVERTIME_SECONDS = 1  # for which one check may go on once the run is over
_FROZEN_SECONDS = 10
_TICK = 0.1


class OutOfTime(BaseException):
    """Not an Exception, so that the code which it stops does not catch it by mistake."""


@contextmanager
def _timer(seconds: float, ring: Callable[[], None], *, cpu: bool = False) -> Iterator[None]:
    """Rings after `seconds`, and then at every tick. A timer that it replaces goes on afterwards."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    clock, number = (signal.ITIMER_PROF, signal.SIGPROF) if cpu else (signal.ITIMER_REAL, signal.SIGALRM)
    began = time.monotonic()
    outer, interval = signal.setitimer(clock, 0)
    handler = signal.signal(number, lambda *_: ring())
    try:
        signal.setitimer(clock, min(max(seconds, 0.001), 1e8), _TICK)
        yield
    finally:
        signal.setitimer(clock, 0)
        signal.signal(number, handler)
        if outer:
            signal.setitimer(clock, max(outer - (time.monotonic() - began), 0.001), interval)


@contextmanager
def time_limit(seconds: float, *, cpu: bool = False) -> Iterator[None]:
    """Raises OutOfTime in the block, once. With `cpu`, a busy machine does not use up the time."""
    errors = [OutOfTime()]

    def ring() -> None:
        if errors:
            raise errors.pop()

    with _timer(seconds, ring, cpu=cpu):
        yield


class _Watch:
    """Until the run starts, the deadline stops everything. From then on it stops only checks, so there is a report."""

    def __init__(self, ends: float) -> None:
        self.ends = ends
        self.preparing = True
        self.calls: dict[int, tuple[str, float]] = {}  # by thread: the check that it is in, and since when
        self.stopped: set[str] = set()
        self._last_stop = -math.inf

    def ring(self) -> None:
        if self.preparing:
            self.preparing = False
            raise OutOfTime
        now, calls = time.monotonic(), self.calls.copy()
        running = [(since, check) for check, since in calls.values() if check not in self.stopped]
        # The oldest alone, since the others may only be waiting for it.
        if running and now - max(min(running)[0], self._last_stop) > OVERTIME_SECONDS:
            self.stopped.add(min(running)[1])
            self._last_stop = now
        overdue = [thread for thread, (check, _) in calls.items() if check in self.stopped]
        for thread in overdue:
            if thread != threading.get_ident() and self.calls.get(thread) is calls[thread]:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(OutOfTime))
        if threading.get_ident() in overdue:
            raise OutOfTime


_watches = [_Watch(math.inf)]  # the first never rings; after it comes the command's, while that runs


@contextmanager
def whole_command(seconds: float | None) -> Iterator[None]:
    """What `--deadline` means."""
    _watches.append(watch := _Watch(time.monotonic() + (seconds or math.inf)))
    try:
        with _timer(seconds or math.inf, watch.ring):
            yield
    except OutOfTime as error:
        cause = str(error) or "the run was prepared"
        raise NothingChecked(f"the deadline passed while {cause}, so no node was checked") from None
    finally:
        _watches.remove(watch)


@contextmanager
def doing(what: str) -> Iterator[None]:
    """Names what the deadline cut short."""
    try:
        yield
    except OutOfTime as error:
        raise OutOfTime(*(error.args or [what])) from None


def time_left() -> float:
    return _watches[-1].ends - time.monotonic()


def run_ends_in(seconds: float) -> float:
    """Starts the run, or brings its end forward. Returns that end, on the time.monotonic() clock."""
    seconds = min(seconds, time_left())
    ends = time.monotonic() + seconds
    for watch in _watches[1:]:
        watch.preparing, watch.ends = False, ends
        if seconds < math.inf and threading.current_thread() is threading.main_thread():
            signal.setitimer(signal.ITIMER_REAL, min(max(seconds, 0.001), 1e8), _TICK)
    return ends


def call_stoppably(check: str, work: Callable[..., T], *arguments: object) -> T:
    """For a check's own code. Raises Blind if that goes on after the run's end."""
    watch, thread = _watches[-1], threading.get_ident()
    try:
        if check in watch.stopped:
            raise OutOfTime
        watch.calls[thread] = check, time.monotonic()
        return work(*arguments)
    except OutOfTime:
        if check not in watch.stopped:
            raise
        advice = "Give a longer --deadline, or use a controller that is less busy. If it stays, the check has a bug."
        raise Blind("the check was still judging when the run ended", advice, code="not-run") from None
    finally:
        watch.calls.pop(thread, None)


@contextmanager
def unless_frozen() -> Iterator[Callable[[], None]]:
    """Yields a sign of life, to be given often. Without it, the process prints its stacks and dies after the deadline.

    A plugin's own regular expression can keep every other thread, and every signal handler, from running.
    """

    def alive() -> None:
        signal.setitimer(signal.ITIMER_VIRTUAL, min(max(time_left(), 0) + _FROZEN_SECONDS, 1e8))

    if time_left() == math.inf:
        yield lambda: None
        return
    faulthandler.register(signal.SIGVTALRM, file=2, all_threads=False, chain=True)
    try:
        alive()
        yield alive
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        faulthandler.unregister(signal.SIGVTALRM)
