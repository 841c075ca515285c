"""Whether an OpenSSH configuration treats two hosts alike. In doubt it does not, and `ssh -G` is asked about each."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

_HOST_LINE = re.compile(r"host[ \t]+([\w.:*?! \t-]+)", re.IGNORECASE)
_MATCH_ALL = re.compile(r"match\s+(final\s+)?all", re.IGNORECASE)
_MAY_DEPEND_ON_HOST = re.compile(r"host(name)?\b|match\b|canonical|\W|[^\s=]*\"|.*%", re.IGNORECASE)
_MOST_PATTERNS = 200  # past this, matching them all costs more than asking


class HostPatterns:
    """Those of the `Host` lines. Hosts that match the same ones get the same options, but for their names."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = patterns

    def matching(self, host: str) -> tuple[str, ...]:
        return tuple(pattern for pattern in self._patterns if fnmatchcase(host, pattern))


def read_host_patterns(files: Sequence[str]) -> HostPatterns | None:
    """None if anything else in these files may tell one host from another."""
    try:
        lines = [line.strip() for file in files for line in Path(file).read_text(errors="replace").split("\n")]
    except OSError:
        return None
    patterns: list[str] = []
    for line in lines:
        if found := _HOST_LINE.fullmatch(line):
            patterns += found[1].replace("!", " ").split()
        elif _MAY_DEPEND_ON_HOST.match(line) and not (line.startswith("#") or _MATCH_ALL.fullmatch(line)):
            return None
    return HostPatterns(patterns) if files and len(patterns) <= _MOST_PATTERNS else None
