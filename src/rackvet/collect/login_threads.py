"""Threads that make one login after another. They run no check, so no deadline can strike one that is idle."""

import os
from collections import deque
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue

from rackvet.collect.workers import new_thread

_Inbox = SimpleQueue[Callable[[], None]]
_idle: deque[_Inbox] = deque()
os.register_at_fork(after_in_child=_idle.clear)


def on_login_thread(login: Callable[[], None]) -> None:
    """An idle one, or else a new one: a login never waits for another that is stuck."""
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = _Inbox()
        new_thread(partial(_serve, inbox))
    inbox.put(login)


def _serve(inbox: _Inbox) -> None:
    while True:
        inbox.get()()
        _idle.append(inbox)
