"""What the command line says about the checks."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Choices:
    only: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    profile: str | None = None
