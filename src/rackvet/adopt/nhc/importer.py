"""The runbook for a whole file, with an account of what did not carry over."""

import itertools
import re
import shlex
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from rackvet.adopt.nhc.functions import FUNCTIONS, Entries
from rackvet.adopt.nhc.syntax import Call, NotCarried, amount, logical_lines, node_set, parse_call
from rackvet.config.document import Document, read_at_most
from rackvet.config.plugins import load_checks
from rackvet.config.runbook import load_runbook
from rackvet.config.settings import Settings
from rackvet.model.errors import ConfigError
from rackvet.report.json_report import plain

MAX_BYTES = 64 * 1024


@dataclass(frozen=True)
class Imported:
    runbook: str
    remarks: list[str]  # each with its file and line


def import_nhc(path: Path) -> Imported:
    checks = load_checks(None)
    ids: set[str] = set()
    body, remarks, left_out = [], [], []
    for number, line in logical_lines(_read(path)):
        try:
            call, entries = _translate(line)
            load_runbook(Document("the result", {"checks": _named(entries, set())}), checks, Settings(), {})
        except (NotCarried, ConfigError) as why:
            remarks.append(f"{path}:{number}: not carried over: {why}")
            left_out += [f"# line {number}: {plain(line)}", f"#   {plain(why)}"]
            continue
        remarks += [f"{path}:{number}: {note}" for note in call.notes]
        body += ["", f"  # line {number}: {plain(line)}", *(f"  # NOTE: {plain(note)}" for note in call.notes)]
        listing = yaml.safe_dump(_named(entries, ids), sort_keys=False, width=10**6)
        body += [f"  {row}" for row in listing.splitlines()]
    if not body:
        raise ConfigError("\n".join([*remarks, f"{path}: no line carries over; NHC's lines read `target || check`"]))
    head = [
        f"# Imported from {plain(path.name)}. Review it before use. Add `extends: preflight` for rackvet's checks.",
        "schema: 1",
        "name: nhc",
        "checks:",
        f"  - use: {_equivalents()['first']}",
    ]
    tail = ["", "# Not carried over:", *left_out] if left_out else []
    return Imported("\n".join([*head, *body, *tail]) + "\n", remarks)


def _read(path: Path) -> str:
    content = read_at_most(path, MAX_BYTES)
    if b"\0" in content:
        raise ConfigError(f"{path}: this is not UTF-8 text; if it is UTF-16, save it again as UTF-8")
    return content.decode("utf-8-sig", errors="replace")


def _translate(line: str) -> tuple[Call, list[dict[str, Any]]]:
    target, separator, check = line.partition("||")
    if not separator:
        raise NotCarried("it is not of the form `target || check`")
    call = parse_call(check.strip())
    nodes = node_set(target.strip(), call.notes)
    stem = call.function.removeprefix("check_")
    # A finding would otherwise show only the pattern or the number that the line became.
    advice = f"This stands for NHC's {plain(shlex.join([call.function, *call.arguments]))}"
    entries = [
        {**entry, "id": f"nhc.{stem}.{entry['id']}", "remedy": {"advice": advice}} if "run" in entry else entry
        for entry in FUNCTIONS.get(call.function, _equivalent)(call)
    ]
    if not entries:
        raise NotCarried("it checks nothing")
    policy = {**({"nodes": nodes} if nodes else {}), **({} if call.is_fatal else {"severity": "warn"})}
    return call, [{**entry, **policy} for entry in entries]


def _equivalent(call: Call) -> Entries:
    known = _equivalents()["functions"]
    if call.function not in known:
        close = get_close_matches(call.function, [*known, *FUNCTIONS], n=1, cutoff=0.85)  # all start with check_
        raise NotCarried(f"{call.function} has no counterpart" + (f"; did you mean {close[0]!r}?" if close else ""))
    match = known[call.function]
    if "instead" in match:
        raise NotCarried(match["instead"])
    entry: dict[str, Any] = {"id": match["use"], "use": match["use"]}
    if "with" in match:
        entry["with"] = {match["with"]: call.positional(1, 1)[0]}
    elif "number" in match:
        number = amount(call.positional(1, 1)[0], is_size=False)
        yield {"id": "", "run": match["number"], "expect": {"equals": str(number)}}
    else:
        dropped = f"dropped its arguments ({' '.join(call.arguments)}): " if call.arguments else ""
        call.notes.append(
            f"{dropped}{match['use']} takes its place, by its own rule, and may only warn where NHC failed"
        )
    call.notes += [match["note"]] if "note" in match else []
    yield entry


def _named(entries: list[dict[str, Any]], taken: set[str]) -> list[dict[str, Any]]:
    """With ids that are valid and not yet taken."""
    named = []
    for entry in entries:
        stem = re.sub(r"[^A-Za-z0-9_.-]+", "-", entry["id"]).strip(".-")[:90]
        name = next(n for count in itertools.count(1) if (n := f"{stem}-{count}" if count > 1 else stem) not in taken)
        taken.add(name)
        named.append(
            {key: value for key, value in {**entry, "id": name}.items() if (key, value) != ("id", entry.get("use"))}
        )
    return named


@cache
def _equivalents() -> Any:
    return yaml.safe_load(Path(__file__).with_name("equivalents.yml").read_bytes())
