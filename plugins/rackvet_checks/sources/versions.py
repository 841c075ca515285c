"""Dotted version numbers: a parameter type, and comparison."""

import re
from typing import Annotated

from pydantic import BeforeValidator

DOTTED = re.compile(r"[0-9]+(?:\.[0-9]+)+")


def _validate(value: object) -> str:
    if not isinstance(value, str):  # YAML reads 12.10 as the number 12.1
        raise ValueError('write the version in quotes, such as "12.10"')
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)*", value):
        raise ValueError('a version is numbers with dots between them, such as "570.124.06"')
    return value


Version = Annotated[str, BeforeValidator(_validate)]


def version_key(version: str) -> tuple[int, ...]:
    """For ordering: 570.86.15 comes before 570.124.06."""
    return tuple(int(number) for number in version.split("."))


def matches_pin(version: str, pin: str) -> bool:
    """A pin may be short: 570 and 570.124 both match 570.124.06."""
    wanted = version_key(pin)
    return version_key(version)[: len(wanted)] == wanted


def find_version(text: str) -> str | None:
    """The first dotted number in the text."""
    found = DOTTED.search(text)
    return found[0] if found else None
