"""One process for each GPU, so that one which hangs or crashes is named while the others go on.

The process that leads them never calls the driver, so it cannot hang with it.
"""

from __future__ import annotations

import ctypes
import json
import os
import signal
import time
from multiprocessing.connection import Connection, Pipe, wait
from typing import IO, Any, Callable, Iterable

from driver import Failure, Gpu

_SET_PARENT_DEATH_SIGNAL = 1  # of prctl


def say(stage: str, **facts: Any) -> None:
    print(json.dumps({"stage": stage, **facts}), flush=True)


class Worker:
    """What a task is given, in its GPU's process."""

    gpu: Gpu

    def __init__(self, index: int, leader: Connection) -> None:
        self.index = index
        self.kept: dict[str, Any] = {}  # from one task to the next
        self._leader = leader

    def report(self, stage: str, **facts: Any) -> None:
        self._leader.send(("report", {"stage": stage, **facts}))

    def is_alive(self) -> None:
        self._leader.send(("alive", None))

    def serve(self) -> None:
        while True:
            task, arguments = self._leader.recv()
            try:
                self._leader.send(("done", task(self, *arguments)))
            except Failure as failure:
                self._leader.send(("trouble", {"kind": failure.kind, "text": str(failure), "status": failure.status}))
            except Exception as error:
                self._leader.send(("trouble", {"kind": "died", "text": repr(error)}))


class Crew:
    def __init__(self, count: int, patience: float, log: IO[bytes]) -> None:
        """A worker that is silent for `patience` seconds has hung. What the libraries print goes to `log`."""
        self._patience = patience
        self._pids: dict[int, int] = {}
        self.members = {index: self._fork(index, log) for index in range(count)}

    def __enter__(self) -> Crew:
        return self

    def __exit__(self, *_: object) -> None:
        """The next test needs the GPUs idle, but a process that is stuck in the driver never ends."""
        for index in list(self.members):
            self._drop(index)
        give_up = time.monotonic() + self._patience / 2
        for pid in self._pids.values():
            while not os.waitpid(pid, os.WNOHANG)[0] and time.monotonic() < give_up:
                time.sleep(0.01)

    def ask(
        self,
        task: Callable[..., Any],
        *arguments: Any,
        only: Iterable[int] | None = None,
        together: bool = False,
        **about: Any,
    ) -> dict[int, Any]:
        """What the task returned on each GPU that finished it. A GPU in trouble gets no more tasks.

        Workers that work `together` would wait for ever for one in trouble, so they all stop with it.
        """
        deadlines = {index: time.monotonic() + self._patience for index in (self.members if only is None else only)}
        for index in deadlines:
            try:
                self.members[index].send((task, arguments))
            except OSError:  # it has died, as the next read shows
                continue
        returned = {}
        while deadlines:
            index, kind, content = self._hear(deadlines)
            deadlines[index] = time.monotonic() + self._patience
            if kind == "report":
                say(gpu=index, **content)
            elif kind == "done":
                returned[index] = content
                del deadlines[index]
            elif kind == "trouble":
                say("trouble", gpu=index, during=task.__name__, **about, **content)
                for stopped in list(self.members) if together else [index]:
                    self._drop(stopped)
                    deadlines.pop(stopped, None)
        return returned

    def _hear(self, deadlines: dict[int, float]) -> tuple[int, str, Any]:
        """From the worker that has been silent longest, of those that have something to say."""
        waiting = sorted(deadlines, key=lambda index: deadlines[index])
        ready = wait([self.members[index] for index in waiting], max(deadlines[waiting[0]] - time.monotonic(), 0))
        for index in waiting:
            if self.members[index] in ready:
                try:
                    kind, content = self.members[index].recv()
                except (EOFError, OSError):
                    return index, "trouble", {"kind": "died", "text": "its process ended without a word"}
                return index, kind, content
            if deadlines[index] <= time.monotonic():
                return index, "trouble", {"kind": "hung", "text": f"no answer for {self._patience:g} s"}
        return self._hear(deadlines)

    def _fork(self, index: int, log: IO[bytes]) -> Connection:
        ours, theirs = Pipe()
        leader, pid = os.getpid(), os.fork()
        if not pid:
            try:
                libc = ctypes.CDLL(None)
                libc.prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(signal.SIGKILL))
                libc.setlinebuf(ctypes.c_void_p.in_dll(libc, "stdout"))  # or NCCL's log would die with the process
                for stream in (1, 2):  # a stuck process must not keep the probe's output open
                    os.dup2(log.fileno(), stream)
                if os.getppid() == leader:
                    Worker(index, theirs).serve()
            finally:
                os._exit(1)
        theirs.close()
        self._pids[index] = pid
        return ours

    def _drop(self, index: int) -> None:
        os.kill(self._pids[index], signal.SIGKILL)
        self.members.pop(index).close()
