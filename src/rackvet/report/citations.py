"""The lines that a result rests on, as the built-in checks' table grounds.yml names them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from importlib.resources import files
from string import Template
from typing import Any

import yaml

from rackvet.model.parts import Component
from rackvet.model.result import Result
from rackvet.report.json_report import plain

_NOTHING = "(?!)"


@dataclass(frozen=True)
class Citation:
    patterns: Mapping[str, re.Pattern[str]]  # by probe name
    note: str
    any_node: bool

    def pattern_for(self, key: str) -> re.Pattern[str] | None:
        return self.patterns.get(key.partition(":")[0])


@cache
def table() -> dict[str, dict[str, Any]]:
    return dict(yaml.safe_load((files("rackvet_checks") / "grounds.yml").read_bytes()))


def citation_of(result: Result) -> Citation | None:
    entry = next((entry for glob, entry in table().items() if fnmatchcase(result.code or "", glob)), None)
    if not entry:
        return None
    values = {**vars(result.component or Component("", "")), "subject": result.subject, "observed": result.observed}
    values["address"], _, values["port"] = (values["address"] or "").removeprefix("0x").partition("/")
    values["id"] = (values["id"] or "").removeprefix("0x")
    literals = {name: _any_of(value) for name, value in values.items()}
    return Citation(
        {
            probe: re.compile(Template(pattern).safe_substitute(literals), re.MULTILINE)
            for probe, pattern in entry["lines"].items()
        },
        Template(entry.get("note", "")).safe_substitute({name: plain(value) for name, value in values.items()}),
        entry.get("any_node", False),
    )


def _any_of(value: Any) -> str:
    texts = filter(None, map(plain, value if isinstance(value, list | tuple) else [value]))
    return f"(?:{'|'.join(map(re.escape, texts)) or _NOTHING})"


def cited_lines(pattern: re.Pattern[str], text: str) -> set[int]:
    """The places of the lines that its groups touch, or without any group its matches."""
    places: set[int] = set()
    line = counted = 0
    for match in pattern.finditer(text):
        for start, end in map(match.span, range(1, pattern.groups + 1) or [0]):
            if start < end:
                line, counted = line + text.count("\n", counted, start), start
                places.update(range(line, line + text.count("\n", start, end - 1) + 1))
    return places
