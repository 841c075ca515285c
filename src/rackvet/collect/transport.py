"""What every transport does: script in, bytes out, by a deadline."""

import threading
import time
from dataclasses import dataclass
from typing import Protocol

from rackvet.model.node import Node
from rackvet.model.probe import Trouble

REMOTE_SHELL = "exec /bin/sh -s"  # the one form that works whatever the login shell is
CONNECT_SECONDS = 15
SILENCE_SECONDS = 60  # the script prints something every second, so this much silence is a frozen node
POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Job:
    script: bytes
    last_line: bytes  # stop reading here: something that the login started may hold the stream open
    max_bytes: int
    deadline: float  # on the time.monotonic() clock
    cancelled: threading.Event

    @property
    def is_over(self) -> bool:
        return self.cancelled.is_set() or time.monotonic() > self.deadline


@dataclass(frozen=True)
class Reply:
    """With trouble, `output` is what had arrived by then."""

    output: bytes = b""
    trouble: Trouble | None = None
    detail: str = ""
    streamed: bool = True  # False where a lack of output does not mean that the node was silent
    first_heard: float | None = None  # on the time.monotonic() clock, where the output streams in


class Transport(Protocol):
    def run(self, node: Node, job: Job) -> Reply:
        """Called from many threads at once. Returns soon after the job is over, and raises nothing for a sick node."""


class Intake:
    """Gathers a script's output as it streams in, and knows when to stop waiting."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._output = bytearray()
        self._stderr = b""
        self._heard = time.monotonic()
        self._first_heard: float | None = None
        self._complete = False

    @property
    def stderr(self) -> str:
        return self._stderr.decode(errors="replace").strip()

    def add(self, chunk: bytes) -> None:
        self._output += chunk
        self._heard = time.monotonic()
        self._first_heard = self._first_heard or self._heard
        self._complete = self._output.rfind(self._job.last_line, -len(chunk) - len(self._job.last_line)) >= 0

    def add_stderr(self, chunk: bytes) -> None:
        self._stderr = (self._stderr + chunk)[-65536:]

    def reply(self, trouble: Trouble | None = None, detail: str = "") -> Reply:
        return Reply(bytes(self._output), trouble, detail, first_heard=self._first_heard)

    def early_reply(self) -> Reply | None:
        """A reply, if there is no point in reading on."""
        if self._complete:
            return self.reply()
        if len(self._output) > self._job.max_bytes:
            return self.reply(Trouble.NO_SCRIPT, "the login printed more than all probes together may")
        if self._job.is_over:
            return self.reply(Trouble.TIMEOUT, "no end by the deadline")
        if time.monotonic() - self._heard > SILENCE_SECONDS:
            return self.reply(Trouble.TIMEOUT, f"nothing heard for {SILENCE_SECONDS} s")
        return None
