"""What a tool's output says of some parts, found by their ids and the output's indentation alone."""

import re
from collections.abc import Iterable, Sequence
from enum import Enum

from rackvet.model.parts import Component

_MOST_LINES = 200  # of an output that names none of the parts
_PCI_ADDRESS = re.compile(r"[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}")  # the form that every tool's form contains
_GPU_UUID = r"gpu-[0-9a-f]{8}-[0-9a-f-]{27}"
_ENDS_BLOCK = ("</", "}", "]")


class About(Enum):
    OURS = "a wanted part"
    THEIRS = "another part of the same kind"
    NEITHER = "no part"


def excerpt(output: str, wanted: Sequence[Component], every: Iterable[Component]) -> str:
    """The sections of a report, or the lines of a log, that are about the wanted parts and none of their like."""
    lines = [line for line in output.splitlines() if line.strip()]
    sorted_out = list(zip(lines, sort_out(lines, wanted, every), strict=True))
    if ours := [line for line, about in sorted_out if about is About.OURS]:
        return "\n".join(ours)
    rest = [line for line, about in sorted_out if about is About.NEITHER]
    cut = [f"(the first {len(rest) - _MOST_LINES:,} lines are only in the bundle)"] if rest[_MOST_LINES:] else []
    return "\n".join([*cut, *rest[-_MOST_LINES:]])


def sort_out(lines: Sequence[str], wanted: Sequence[Component], every: Iterable[Component] = ()) -> list[About]:
    """What each line is about. A part that is not among `every` is known by an id that is like a wanted one's."""
    if not wanted:
        return [About.NEITHER] * len(lines)
    names = {(part.kind, part.name) for part in wanted}
    kinds = {part.kind for part in wanted}
    theirs = _marks(part for part in every if part.kind in kinds and (part.kind, part.name) not in names)
    ours = _marks(wanted) - theirs  # the GPUs of one board share a serial
    any_part = re.compile("|".join([*map(_whole, sorted(ours | theirs, key=len, reverse=True)), *_likenesses(wanted)]))
    found = [set(any_part.findall(line.lower())) for line in lines]
    about = [About.NEITHER] * len(lines)

    def sort_blocks(among: range) -> None:
        for block in _blocks(lines, among):
            head, named = found[block[0]], set().union(*found[block.start : block.stop])
            if head & ours or (named and named <= ours):
                about[block.start : block.stop] = [About.OURS] * len(block)
            elif named and not named & ours and (head or _is_one_part(named)):
                about[block.start : block.stop] = [About.THEIRS] * len(block)
            elif named:
                sort_blocks(block[1:])

    sort_blocks(range(len(lines)))
    return about


def _marks(parts: Iterable[Component]) -> set[str]:
    marks = set()
    for part in parts:
        address = _PCI_ADDRESS.search((part.address or "").lower())
        marks |= {mark.lower() for mark in (part.id, part.serial, address and address[0], _name(part)) if mark}
    return marks


def _name(part: Component) -> str:
    """Only one with a word and a number is particular enough: mlx5_3, but not / or Inlet."""
    return part.name if re.search(r"[A-Za-z].*\d", part.name) else ""


def _whole(mark: str) -> str:
    """So that mlx5_1 is not found in mlx5_10."""
    return re.escape(mark) + r"(?!\d)"


def _likenesses(parts: Sequence[Component]) -> list[str]:
    likes = {r"\d+".join(map(re.escape, re.split(r"\d+", _name(part).lower()))) for part in parts}
    likes |= {_GPU_UUID for part in parts if part.kind == "gpu" and part.id}
    likes |= {_PCI_ADDRESS.pattern for part in parts if part.address}
    return sorted(likes - {""}) or ["(?!)"]


def _is_one_part(marks: set[str]) -> bool:
    return len({re.sub(r"[0-9a-f]+", "", mark) for mark in marks}) == len(marks)


def _blocks(lines: Sequence[str], among: range) -> list[range]:
    """Each is a line, with the deeper lines after it and the line that closes them."""
    blocks: list[range] = []
    for at in among:
        deeper = _depth(lines[at]) - _depth(lines[blocks[-1].start]) if blocks else -1
        if deeper > 0 or (deeper == 0 and lines[at].lstrip().startswith(_ENDS_BLOCK)):
            blocks[-1] = range(blocks[-1].start, at + 1)
        else:
            blocks.append(range(at, at + 1))
    return blocks


def _depth(line: str) -> int:
    return len(line) - len(line.lstrip())
