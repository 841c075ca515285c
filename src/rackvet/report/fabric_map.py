"""The fabric as units by rails, with each piece of cable work marked where it is."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from rackvet.model.exhibits import CableWork
from rackvet.model.nodeset import NAME, fold
from rackvet.report.shapes import Report


@dataclass(frozen=True)
class Cell:
    leaf: str | None
    status: str
    ticks: dict[int, str]  # a status, by the host's place in its unit
    jobs: list[int]  # their numbers in the list of work


@dataclass(frozen=True)
class Row:
    name: str
    hosts: str
    size: int
    cells: list[Cell]


def cable_work(report: Report) -> list[CableWork]:
    return sorted([*report.get("cable_work", []), *_optic_work(report)], key=lambda job: job["status"] != "fail")


def _optic_work(report: Report) -> Iterator[CableWork]:
    """One job for each faulty module. Its node reports it, and only the sweep knows its leaf."""
    leaves = {host: unit["leaves"] for unit in report.get("fabric_units", []) for host in unit["hosts"]}
    faults = defaultdict(list)
    for row in report["results"] if leaves else ():
        part = row["component"] or {}
        if part.get("kind") == "optic" and row["status"] in ("warn", "fail") and not row["silenced"]:
            faults[str(row["node"]), part["name"]].append(row)
    for (node, device), rows in faults.items():
        seen = "; ".join(f"{row['summary']}: {row['observed']}" for row in rows)
        yield {
            "status": "fail" if any(row["status"] == "fail" for row in rows) else "warn",
            "task": f"check the optic of {node} {device}: {seen}",
            "places": [[node, leaves.get(node, {}).get(device)]],
        }


def unit_rows(report: Report) -> list[Row]:
    marks = defaultdict(list)
    for number, job in enumerate(cable_work(report), 1):
        for host, switch in (place for place in job["places"] if len(place) == 2):
            marks[switch].append((number, job["status"], host))
    rows = []
    for unit in report.get("fabric_units", []):
        places: dict[str | None, int] = {host: place for place, host in enumerate(unit["hosts"])}
        cells = []
        for leaf in unit["leaves"].values():
            found = marks.get(leaf, []) if leaf else []
            ticks: dict[int, str] = {places[host]: status for _, status, host in reversed(found) if host in places}
            status = "skip" if leaf is None else found[0][1] if found else "pass"
            cells.append(Cell(leaf, status, ticks, list(dict.fromkeys(number for number, *_ in found))))
        names = [host for host in unit["hosts"] if NAME.fullmatch(host)]
        rows.append(Row(unit["name"], fold(names), len(unit["hosts"]), cells))
    return rows
