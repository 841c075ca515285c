"""Whether an OpenSSH configuration treats two hosts alike. In doubt it does not, and `ssh -G` is asked about each."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

_HOST_LINE = re.compile(r"host[ \t]+([\w.:*?! \t-]+)", re.IGNORECASE)
_HOSTNAME_LINE = re.compile(r"hostname[ \t]+((?:[\w.-]|%h)+)", re.IGNORECASE)
_MATCH_ALL = re.compile(r"match\s+(final\s+)?all", re.IGNORECASE)
_MAY_DEPEND_ON_HOST = re.compile(r"host(name)?\b|match\b|canonical|\W|[^\s=]*\"|.*%", re.IGNORECASE)
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_LEFT_AS_IT_IS = re.compile(rf"[a-z][a-z0-9_.-]*|{_OCTET}(\.{_OCTET}){{3}}")  # ssh rewrites DGX01 and 10.1
_MOST_WILDCARDS = 200  # past this, matching them all costs more than asking


@dataclass
class _Block:
    """A `Host` or `Match all` line, and the lines up to the next."""

    file: str
    patterns: list[str]
    is_match: bool = False
    hostname: str = ""
    lines: list[str] = field(default_factory=list)  # without the HostName's value

    def applies_to(self, host: str) -> bool:
        matched = [pattern for pattern in self.patterns if fnmatchcase(host, pattern.removeprefix("!"))]
        return bool(matched) and not any(pattern.startswith("!") for pattern in matched)


class HostPatterns:
    """Hosts to which the same lines apply get the same options, but for their names."""

    def __init__(self, blocks: Sequence[_Block]) -> None:
        self._blocks = blocks
        self._by_name: dict[str, list[int]] = defaultdict(list)
        self._with_wildcards: list[int] = []
        for position, block in enumerate(blocks):
            if _has_wildcard(block):
                self._with_wildcards.append(position)
            else:
                for name in block.patterns:
                    self._by_name[name].append(position)

    def hostname(self, host: str) -> str | None:
        """The first HostName that applies, or the host itself. None if ssh might spell it otherwise."""
        written = next((block.hostname for block in self._applying(host) if block.hostname), "%h")
        hostname = written.replace("%h", host)
        return hostname if _LEFT_AS_IT_IS.fullmatch(hostname) else None

    def lines_for(self, host: str) -> tuple[tuple[str, ...], ...]:
        return tuple((block.file, *block.lines) for block in self._applying(host))

    def _applying(self, host: str) -> list[_Block]:
        matching = [position for position in self._with_wildcards if self._blocks[position].applies_to(host)]
        return [self._blocks[position] for position in sorted({*matching, *self._by_name.get(host, ())})]


def read_host_patterns(files: Sequence[str]) -> HostPatterns | None:
    """None if anything else in these files may tell one host from another."""
    blocks: list[_Block] = []
    for file in dict.fromkeys(files):
        try:
            text = Path(file).read_text(errors="replace")
        except OSError:
            return None
        blocks.append(_Block(file, ["*"]))
        for line in (line for line in map(str.strip, text.split("\n")) if line and not line.startswith("#")):
            if found := _HOST_LINE.fullmatch(line):
                blocks.append(_Block(file, found[1].split()))
            elif _MATCH_ALL.fullmatch(line):
                blocks.append(_Block(file, ["*"], is_match=True, lines=[line]))
            elif (found := _HOSTNAME_LINE.fullmatch(line)) and not blocks[-1].is_match:
                blocks[-1].hostname = blocks[-1].hostname or found[1]
                blocks[-1].lines.append("HostName")
            elif _MAY_DEPEND_ON_HOST.match(line):
                return None
            else:
                blocks[-1].lines.append(line)
    naming_files = {block.file for block in blocks if block.hostname}  # of two, only ssh knows which comes first
    wildcards = sum(len(block.patterns) for block in blocks if _has_wildcard(block))
    return HostPatterns(blocks) if files and len(naming_files) <= 1 and wildcards <= _MOST_WILDCARDS else None


def _has_wildcard(block: _Block) -> bool:
    return any(mark in pattern for pattern in block.patterns for mark in "*?!")
