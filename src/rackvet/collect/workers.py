"""Daemon threads. ThreadPoolExecutor would join a stuck one, such as a DNS lookup, when Python exits."""

import os
import resource
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import TypeVar

T = TypeVar("T")

_FILES_A_NODE = 8  # pipes to ssh, and a BMC's socket

# Of each thread that has nothing to do, where it waits for work. Starting one costs as much as a few checks.
_idle: "deque[SimpleQueue[Callable[[], None]]]" = deque()
os.register_at_fork(after_in_child=_idle.clear)


def in_background(work: Callable[[], T]) -> "Future[T]":
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=[inbox], daemon=True).start()
    inbox.put(run)
    return future


def _serve(inbox: "SimpleQueue[Callable[[], None]]") -> None:
    while True:
        inbox.get()()
        _idle.append(inbox)


def in_parallel(work: Callable[[T], object], items: Sequence[T], width: int) -> None:
    """Returns when all are done, with no more than `width` under way at a time."""
    waiting = deque(items)

    def worker() -> None:
        while True:
            try:
                item = waiting.popleft()
            except IndexError:
                return
            work(item)

    for running in [in_background(worker) for _ in range(min(width, len(items)))]:
        running.result()


def wake_without_preempting() -> None:
    """For this thread and those that it starts. One that wakes has to wait for Python's lock in any case."""
    with suppress(AttributeError, OSError):  # only Linux has it
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def affordable(fanout: int) -> int:
    """As many nodes at a time as the limit on open files allows, after raising that as far as we may."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = fanout * _FILES_A_NODE + 64
    if soft != resource.RLIM_INFINITY and soft < wanted:
        soft = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
        return max(1, (soft - 64) // _FILES_A_NODE)
    return fanout
