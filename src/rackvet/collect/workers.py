"""Daemon threads. ThreadPoolExecutor would join a stuck one, such as a DNS lookup, when Python exits."""

import os
import resource
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")

_FILES_A_NODE = 8  # pipes to ssh, and a BMC's socket


def new_thread(run: Callable[[], None]) -> None:
    threading.Thread(target=run, daemon=True).start()


def in_background(work: Callable[[], T], start: Callable[[Callable[[], None]], None] = new_thread) -> "Future[T]":
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    start(run)
    return future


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
    """A thread that wakes has to wait for Python's lock in any case. What it starts, such as `ssh`, inherits this."""
    with suppress(AttributeError, OSError):  # only Linux has it
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))  # with the same share of the CPU


def affordable(fanout: int) -> int:
    """As many nodes at a time as the limit on open files allows, after raising that as far as we may."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = fanout * _FILES_A_NODE + 64
    if soft != resource.RLIM_INFINITY and soft < wanted:
        soft = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
        return max(1, (soft - 64) // _FILES_A_NODE)
    return fanout
