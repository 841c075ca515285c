"""What a tool's output says of some parts, found by their ids and the output's indentation alone."""

import re
from collections.abc import Iterable, Iterator, Sequence, Set

from rackvet.model.parts import Component

_MOST_LINES = 200  # of an output that names none of the parts
_PCI_ADDRESS = re.compile(r"[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}")  # the form that every tool's form contains
_ENDS_BLOCK = ("</", "}", "]")


def excerpt(output: str, wanted: Sequence[Component], every: Iterable[Component]) -> str:
    """The sections of a report, or the lines of a log, that are about the wanted parts and none of their like."""
    names = {(part.kind, part.name) for part in wanted}
    kinds = {part.kind for part in wanted}
    theirs = _marks(part for part in every if part.kind in kinds and (part.kind, part.name) not in names)
    ours = _marks(wanted) - theirs  # the GPUs of one board share a serial
    lines = [line for line in output.splitlines() if line.strip()]
    if not _mentions(lines, ours):
        cut = [f"(the first {len(lines) - _MOST_LINES:,} lines are only in the bundle)"] if lines[_MOST_LINES:] else []
        return "\n".join([*cut, *lines[-_MOST_LINES:]])
    return "\n".join(_sections(lines, ours, theirs))


def _marks(parts: Iterable[Component]) -> set[str]:
    marks = set()
    for part in parts:
        address = _PCI_ADDRESS.search((part.address or "").lower())
        marks |= {mark.lower() for mark in (part.id, part.serial, address and address[0]) if mark}
    return marks


def _mentions(lines: Sequence[str], marks: Set[str]) -> bool:
    text = "\n".join(lines).lower()
    return any(mark in text for mark in marks)


def _sections(lines: Sequence[str], ours: Set[str], theirs: Set[str]) -> Iterator[str]:
    for block in _blocks(lines):
        if _mentions(block, ours):
            is_whole = _mentions(block[:1], ours) or not _mentions(block, theirs)
            yield from block if is_whole else _sections(block[1:], ours, theirs)


def _blocks(lines: Sequence[str]) -> list[list[str]]:
    """Each is a line, with the deeper lines after it and the line that closes them."""
    blocks: list[list[str]] = []
    for line in lines:
        deeper = _depth(line) - _depth(blocks[-1][0]) if blocks else -1
        if deeper > 0 or (deeper == 0 and line.lstrip().startswith(_ENDS_BLOCK)):
            blocks[-1].append(line)
        else:
            blocks.append([line])
    return blocks


def _depth(line: str) -> int:
    return len(line) - len(line.lstrip())
