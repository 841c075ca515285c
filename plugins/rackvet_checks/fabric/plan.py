"""A site's cabling plan: a table of cables, as a spreadsheet saves it."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rackvet.api import Blind, Evidence
from rackvet_checks.fabric.network import Network
from rackvet_checks.fabric.survey import site_file
from rackvet_checks.fabric.sweep import End

# Each layout's four headers, without their case and punctuation. The second has the same headers twice.
_LAYOUTS = (
    ("(fields)?startdevice", "startport", "enddevice", "endport"),
    ("name", "(hca)?port|hca", "name", "(hca)?port"),
    ("anodename", "aport", "znodename", "zport"),
    ("(source|src|from)(device|name)?", "(source|src|from)port", "(destination|dest|dst|to)(device|name)?",
     "(destination|dest|dst|to)port"),
)  # fmt: skip
_ADVICE = "Save it as CSV in UTF-8, with the columns StartDevice, StartPort, EndDevice and EndPort."
_PORT = re.compile(r"(?:blade ?(\d+)[ _])?(?:(?:ib )?port ?|sw|p)?(?:1/(?=\d+/))?(\d+)(?:\.0)?(?:[/p](\d+))?")


class Row(NamedTuple):
    line: int
    start: tuple[str, str]  # a device and its port
    end: tuple[str, str]


def _bad(problem: str, advice: str = _ADVICE) -> Blind:
    return Blind(f"the cabling plan {problem}", advice, code="bad-plan")


def parse_plan(evidence: Evidence) -> list[Row]:
    if "\0" in evidence.stdout:
        raise _bad("is not UTF-8 text; it may be a workbook, or UTF-16")
    lines = evidence.stdout.splitlines(keepends=True)
    for separator in ",;\t|":
        table = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        header = next((cells for _, cells in zip(range(50), table, strict=False) if _columns(cells)), None)
        if header:
            rows = [row for cells in table if (row := _row(table.line_num, cells, _columns(header)))]
            if not rows:
                raise _bad("lists no cable")
            return rows
    raise _bad("has no header that names both ends of a cable")


def _columns(cells: Sequence[str]) -> list[int]:
    names = [re.sub(r"[^a-z]", "", cell.lower()) for cell in cells]
    for layout in _LAYOUTS:
        columns: list[int] = []
        for header in layout:
            columns += [n for n, name in enumerate(names) if n not in columns and re.fullmatch(header, name)][:1]
        if len(columns) == 4:
            return columns
    return []


def _row(line: int, cells: Sequence[str], columns: Sequence[int]) -> Row | None:
    """A row that lacks one whole end is a spare port, a note or a total."""
    a, a_port, z, z_port = (" ".join(cells[n].split()).removeprefix("'") if n < len(cells) else "" for n in columns)
    if not (a and z) or not (re.search(r"\d", a_port + z_port) or not _columns(cells)):
        return None
    if not (a_port and z_port):
        raise _bad(f"gives no port for a cable on line {line}")
    return Row(line, (a, a_port), (z, z_port))


@dataclass
class Matched:
    cables: dict[End, End] = field(default_factory=dict)  # from an adapter, or else from the first end, to the other
    absent: list[tuple[End, str]] = field(default_factory=list)  # a port, and the unknown device that it should lead to
    strangers: int = 0  # rows that name nothing in the sweep


def match(rows: Sequence[Row], network: Network) -> Matched:
    names = {**network.former_names, **network.switch_names}
    switches = {name.lower(): guid for guid, name in sorted(names.items(), key=lambda one: one[0] in network.devices)}
    switches |= {network.devices[guid].description.lower(): guid for guid in network.switch_names} | switches
    adapters = {(a.host.partition(".")[0].lower(), n.lower()): e for e, a in network.adapters.items() for n in a[1:3]}

    def find(line: int, device: str, port: str) -> End | None:
        device, port = device.lower(), port.lower()
        number = _PORT.fullmatch(port)
        if number and number[1]:  # a director's blade is a switch of its own, whose ports read 1/N
            guid = switches.get(f"{device}/l{int(number[1]):02}")
            return None if guid is None else End(guid, int(number[3] or number[2]))
        if guid := switches.get(device) or _guid(device, network):
            if not number or (number[3] and network.has_cages(guid) and number[3] not in ("1", "2")):
                raise _bad(
                    f"has the port {port!r} on line {line}", "Write 5 or 3/1. A spreadsheet may make 3/1 a date."
                )
            in_cage = number[3] and (network.has_cages(guid) or number[2] != "1")
            return End(guid, 2 * int(number[2]) - 2 + int(number[3]) if in_cage else int(number[3] or number[2]))
        host, _, named = device.partition(" ")
        name = named or (f"mlx5_{int(number[2]) - 1}" if number else port)
        rail = re.sub(r"hca-(\d+)", lambda found: f"mlx5_{int(found[1]) - 1}", name)
        return adapters.get((host.partition(".")[0], name)) or adapters.get((host.partition(".")[0], rail))

    # A name that only unlinked adapters lead to is a switch that has gone. It gets a number that no GUID has.
    is_lit: dict[str, bool] = {}
    for line, start, to in (way for row in rows for way in (row, Row(row.line, row.end, row.start))):
        if to[0].lower() not in switches and (end := find(line, *start)) in network.adapters and not find(line, *to):
            is_lit[to[0]] = is_lit.get(to[0], False) or end in network.links
    gone = {-number: name for number, name in enumerate(is_lit, 1) if not is_lit[name]}
    switches |= {name.lower(): guid for guid, name in gone.items()}
    network.former_names = {**network.former_names, **gone}

    matched = Matched()
    lines: dict[End, int] = {}
    for row in rows:
        one, other = find(row.line, *row.start), find(row.line, *row.end)
        if one and other:
            near, far = sorted((one, other), key=lambda end: (network.is_switch(end.guid), end))
            if matched.cables.get(near) != far and (twice := lines.get(near) or lines.get(far)):
                raise _bad(f"gives one port two cables, on lines {twice} and {row.line}", "Correct one of them.")
            matched.cables[near] = far
            lines[near] = lines[far] = row.line
        elif known := one or other:
            matched.absent.append((known, " ".join(row.end if one else row.start)))
        else:
            matched.strangers += 1
    if not matched.cables:
        advice = "Name hosts and switches as their descriptions do. `--format wiring` writes today's wiring so."
        raise _bad(f"has no cable with both ends in this fabric; its first is from {rows[0].start[0]!r}", advice)
    return matched


def _guid(device: str, network: Network) -> int | None:
    found = re.search(r"0x([0-9a-f]{16})$", device)
    return int(found[1], 16) if found and int(found[1], 16) in network.devices else None


def wires(network: Network) -> Iterator[dict[str, str]]:
    """Today's wiring, as rows that `match` reads back. A spreadsheet would take a port like 3/1 for a date."""
    for cable in network.cables:
        ends = [network.adapters[end][:2] if end in network.adapters else (network.name(end.guid), str(end.port))
                for end in cable[:2]]  # fmt: skip
        yield dict(zip(("start_device", "start_port", "end_device", "end_port"), (*ends[0], *ends[1]), strict=True))


PLAN = site_file("cabling-plan", "the cabling plan, if one is set", parse_plan)
