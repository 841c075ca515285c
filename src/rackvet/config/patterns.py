"""A site's regular expressions. They run in another process, since nothing can stop `re` in a thread."""

import atexit
import marshal
import re
import subprocess
import sys
import threading
from contextlib import suppress

from rackvet.model.probe import Blind

PATTERN_SECONDS = 1  # of processor time
_SECOND_CHANCE = 0.02  # for a pattern that has been too slow, so that a thousand nodes do not take a second each
# It ends with its input, so it does not outlive the controller.
_SEARCHER = """
import marshal, re, signal, sys
while True:
    pattern, flags, text, seconds = marshal.load(sys.stdin.buffer)
    signal.signal(signal.SIGPROF, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_PROF, seconds)
        answer = b"y" if re.search(pattern, text, flags) else b"n"
        signal.setitimer(signal.ITIMER_PROF, 0)
    except KeyboardInterrupt:
        answer = b"?"
    sys.stdout.buffer.write(answer)
    sys.stdout.buffer.flush()
"""


class _Searcher:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._slow: set[re.Pattern[str]] = set()
        atexit.register(self._end)

    def search(self, pattern: re.Pattern[str], text: str) -> bool:
        """Whether the text holds a match. Raises Blind if that takes too long to tell."""
        with self._lock:
            seconds = _SECOND_CHANCE if pattern in self._slow else PATTERN_SECONDS
            answer = b""
            try:
                answer = self._ask(marshal.dumps((pattern.pattern, int(pattern.flags), text, seconds)))
            finally:
                if not answer:  # a late answer must not be taken for the next one
                    self._end()
            if answer in (b"y", b"n"):
                return answer == b"y"
            self._slow.add(pattern)
        advice = "Simplify it: a repetition inside a repetition, as in (a+)+, can take for ever."
        raise Blind(f"the pattern {pattern.pattern[:80]!r} did not finish in time", advice, code="slow-pattern")

    def _ask(self, question: bytes) -> bytes:
        pipe, command = subprocess.PIPE, [sys.executable, "-ISc", _SEARCHER]
        self._process = self._process or subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, start_new_session=True
        )
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(question)
        self._process.stdin.flush()
        return self._process.stdout.read(1)

    def _end(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(OSError), process:
                process.kill()


search = _Searcher().search
