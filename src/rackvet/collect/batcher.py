"""Lets the nodes' threads share a program that is costly to start, such as ansible-playbook."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_QUIET_SECONDS = 0.3  # a batch starts when nothing has joined it for this long,
_LONGEST_WAIT = 3  # or at the latest after this


class Batcher(Generic[Item, Answer]):
    """`serve` gets each item with a future, and has to settle all of them, as early as it can."""

    def __init__(self, serve: Callable[[list[tuple[Item, "Future[Answer]"]]], None]) -> None:
        self._serve = serve
        self._lock = threading.Lock()
        self._waiting: list[tuple[Item, Future[Answer]]] = []
        self._threads: list[threading.Thread] = []

    def ask(self, item: Item) -> Answer:
        answer: Future[Answer] = Future()
        with self._lock:
            self._waiting.append((item, answer))
            if len(self._waiting) == 1:
                self._threads.append(threading.Thread(target=self._gather_and_serve, daemon=True))
                self._threads[-1].start()
        return answer.result()

    def close(self) -> None:
        """Lets the programs end and clean up; they do so soon after their last answer."""
        for thread in self._threads:
            thread.join(5)

    def _gather_and_serve(self) -> None:
        latest, size = time.monotonic() + _LONGEST_WAIT, 0
        while size < (size := len(self._waiting)) and time.monotonic() < latest:
            time.sleep(_QUIET_SECONDS)
        with self._lock:
            batch, self._waiting = self._waiting, []
        try:
            self._serve(batch)
        except Exception as error:
            for _, answer in batch:
                if not answer.done():
                    answer.set_exception(error)
