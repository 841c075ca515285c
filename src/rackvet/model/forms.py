"""How `rackvet inspect` knows a probe's output in a file."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

# `rackvet inspect` writes these lines where a person has left output out, and after output that went through grep.
CUT = "..."
FILTERED = "... (filtered)"


def is_shortened(text: str) -> bool:
    """Whether the text says that it is only a part of the output. It can then prove a fault, but no absence."""
    return CUT in text and bool(re.search(r"(?m)^\.\.\.(?: \(filtered\))?$", text))


class Digest(Protocol):
    """Reduces several logs to a probe's evidence. Of a large file that came with no PROBE=, it gets the start."""

    def feed(self, file: str, lines: str) -> None:
        """Takes the next few megabytes of a file, in whole lines, with the labels and colours that they had."""

    def text(self) -> str:
        """The evidence; empty if the logs held nothing of this kind."""


@dataclass(frozen=True)
class Form:
    """One form of output that a probe's parser reads."""

    command: str  # what a person runs to get it; reports call the output by this name
    # A regular expression for the lines that only this output has, its first line among them. It is matched from the
    # start of each line, behind any indentation.
    lines: str
    # A regular expression for the commands that print it, behind a prompt, in a bug report's title or in a sosreport's
    # file name. It is needed only for what `lines` cannot tell, such as an error or an empty listing.
    typed: str = ""
    scattered: bool = False  # a log: its lines may stand among others, and the parser passes over those
    digest: Callable[[], Digest] | None = None  # reads the files that have such lines, and makes the parser's input
