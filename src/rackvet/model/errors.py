"""The errors that users are meant to see."""

from collections.abc import Iterable
from difflib import get_close_matches


class ConfigError(Exception):
    """Bad usage or configuration: nothing was run, and the exit code is 2."""


class NothingChecked(Exception):
    """The command was in order, but could not start: the exit code is 3."""


def suggest(word: object, choices: Iterable[str]) -> str:
    """The tail of an error message about an unknown name."""
    known = sorted(choices)
    if close := get_close_matches(str(word).lower()[:100], known, n=1):
        return f"; did you mean {close[0]!r}?"
    return f"; choose from {', '.join(known)}" if 0 < len(known) <= 16 else ""
