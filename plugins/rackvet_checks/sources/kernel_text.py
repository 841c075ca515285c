"""Finding the kernel's messages in a log as people pass it on: labelled, quoted, coloured or inside JSON."""

import re
from collections.abc import Iterator

from rackvet_checks.sources import kernel_patterns as patterns

LONGEST_MESSAGE = 1024  # the kernel's own limit
_LONGEST_STAMP = 200

_COLOUR = re.compile(r"(?:\x1b|\^\[|#033|\\(?:033|x1b|u001b|e))\[[0-9;]*[mK]")
_ESCAPED_BREAK = re.compile(r'\\n|\\x0a|#012|"(?=[,}\]]|$)')  # or the end of a string, in JSON or CSV
_BEFORE_SECONDS = re.compile(r"(?=\[ *\d+\.\d{6}\])")


def _lines(text: str) -> Iterator[str]:
    for line in text.splitlines():
        if line.isprintable() and not ("\\" in line or '"' in line or "#0" in line or "^[" in line):
            yield line
        else:
            yield from _ESCAPED_BREAK.split(re.sub(r"\s|\\t|#011", " ", _COLOUR.sub("", line)))


def find_messages(text: str) -> Iterator[tuple[str, str, str]]:
    """For each message that matters: the part that tells it from others, what stands before it, and its text."""
    opening_in, quoting_in = re.compile(patterns.OPENING).search, re.compile(patterns.QUOTING).search
    any_message = re.compile(patterns.ANY_MESSAGE)
    lost_gpu = ""
    for line in _lines(text):
        done = 0
        while opening := opening_in(line, done):
            start, limit = opening.start(), opening.start() + LONGEST_MESSAGE
            if line[start] == ":":  # a PCIe error, behind its driver and device
                found = any_message.search(line, max(done, start - 50), start + 100)
            else:
                found = any_message.match(line, start, limit)
            if not found:
                lost_gpu = line[start:limit] if line.startswith(patterns.LOST_GPU_OPENING, start) else lost_gpu
                done = opening.end()
                continue
            start, done = found.span()
            before = line[max(start - LONGEST_MESSAGE, 0) : start]
            if quoting_in(before) and quoting_in(_BEFORE_SECONDS.split(before)[-1]):  # line breaks get lost
                continue
            key, message = found[0], line[start : done + 200]
            if key == patterns.LOST_GPU_CLOSING:
                key = message = f"{lost_gpu} {message}".lstrip()
            yield key, before[-_LONGEST_STAMP:], message


def is_kernel_log(text: str) -> bool:
    """A time stamp in the middle of a line may be any number in brackets, so most lines must have one."""
    stamp, kernels_own = re.compile(patterns.STAMP), re.compile(patterns.KERNELS_OWN)
    if any(stamp.match(line, 0, _LONGEST_STAMP) or kernels_own.search(line) for line in _lines(text)):
        return True
    head = [line[:_LONGEST_STAMP] for line in _lines(text[:20_000]) if line.strip()]
    return 2 * sum(bool(stamp.search(line)) for line in head) > len(head)
