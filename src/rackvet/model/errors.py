"""The errors that users are meant to see."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import SequenceMatcher

MOST_MISTAKES = 100
_NEGATIONS = {"not", "no", "non"}
_OPPOSITES = ({"min", "max"}, {"enabled", "disabled"}, {"enable", "disable"}, {"warn", "fail"}, {"before", "after"})
# What people write, where its spelling does not lead to the key that they want.
_MEANT = {"not_contains": "absent", "not_contain": "absent", "excludes": "absent", "regex": "matches", "command": "run"}


class ConfigError(Exception):
    """Bad usage or configuration: nothing was run, and the exit code is 2."""

    further: Sequence[str] = ()  # other mistakes that were found at the same time


class NothingChecked(Exception):
    """The command was in order, but could not start: the exit code is 3."""


class Mistakes:
    """Collects errors, so that all those of a file can be told at once."""

    def __init__(self) -> None:
        self._messages: dict[str, None] = {}

    def add(self, error: ConfigError) -> None:
        self._messages |= dict.fromkeys((str(error), *error.further))
        if len(self._messages) > MOST_MISTAKES:
            self.stop()

    @contextmanager
    def noting(self) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            self.add(error)

    def as_error(self) -> ConfigError:
        first, *further = self._messages
        error = ConfigError(first)
        error.further = further
        return error

    def stop(self) -> None:
        """Raises them, if there are any."""
        if self._messages:
            raise self.as_error() from None


def near_miss(word: object, choices: Iterable[str], cutoff: float = 0.7) -> str | None:
    """The name that was most likely meant, and never one that means the opposite."""
    typed = str(word).lower()[:100]
    known = sorted(choices)
    if _MEANT.get(typed) in known:
        return _MEANT[typed]
    likeness, name = max(((_likeness(typed, n.lower()), n) for n in known), default=(0, ""), key=lambda pair: pair[0])
    return name if likeness >= cutoff and not _is_opposite(typed, name.lower()) else None


def _likeness(typed: str, name: str) -> float:
    """A shared family, as in gpu.fan and gpu.burn, makes no two names alike."""
    family, _, member = name.rpartition(".")
    if family and typed.startswith(f"{family}."):
        typed, name = typed.removeprefix(f"{family}."), member
    likeness = SequenceMatcher(None, typed, name).ratio()
    shorter, longer = sorted((typed, name), key=len)
    is_abbreviation = typed in re.split(r"[-.]", name)[1:] or (len(shorter) >= 3 and longer.startswith(shorter))
    return max(likeness, 0.7) if is_abbreviation else likeness


def _is_opposite(typed: str, name: str) -> bool:
    differing = set(re.split(r"[-_.]", typed)) ^ set(re.split(r"[-_.]", name))
    return bool(differing & _NEGATIONS) or any(pair <= differing for pair in _OPPOSITES)


def suggest(word: object, choices: Iterable[str]) -> str:
    """The tail of an error message about an unknown name."""
    known = sorted(choices)
    if close := near_miss(word, known):
        return f"; did you mean {close!r}?"
    if word == "disabled" and "enabled" in known:
        return "; did you mean `enabled: false`?"
    return f"; choose from {', '.join(known)}" if 0 < len(known) <= 16 else ""
