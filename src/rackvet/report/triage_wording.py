"""The sentences that the formats share for a triage. Each takes a part of the JSON report, and returns plain text."""

import math
from collections import defaultdict
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from rackvet.model.exhibits import Ending, Metric, TimelineEvent
from rackvet.model.nodeset import expand, fold
from rackvet.model.result import Action
from rackvet.report import wording
from rackvet.report.json_report import plain
from rackvet.report.shapes import FindingRow, Report, Suspect

ROLES = {"first": "FIRST FAULT", "fault": "fault", "shared": "shared", "fallout": "fallout", "context": "context"}
_BADGES = {
    "node": ("NODE", "fail"),
    "fabric": ("FABRIC", "fail"),
    "undecided": ("UNKNOWN", "unknown"),
    "application": ("JOB", "warn"),
    "scheduler": ("ENDED", "pass"),
}
_IN_STEP = 2  # seconds by which the nodes' clocks may still differ after they are corrected
MOST_SUSPECTS = 5  # in full; the rest are named


class Moment(NamedTuple):
    """Equal events of the timeline, at the time of the first."""

    time: str
    role: str
    nodes: str
    text: str


def _told(report: Report) -> Ending | None:
    """The ending, where the job's own output gave it."""
    ending = report.get("ending")
    return ending if ending and ending["from_output"] else None


def badge(report: Report) -> tuple[str, str]:
    """The word before the answer, and the status whose colour it has."""
    ending = _told(report)
    if ending and ending["cause"] != "none" and not (ending["cause"] == "node" and report["suspects"]):
        return _BADGES[ending["cause"]]
    return ("SUSPECT", "fail") if report["suspects"] else (report["verdict"].upper(), report["verdict"])


def proof(report: Report) -> list[str]:
    lines = report["ending"]["lines"] if "ending" in report else []
    places = (":".join(map(str, filter(None, (row["file"].rpartition("/")[2], row["line"])))) for row in lines)
    return [plain(f"{place}: {row['text']}".removeprefix(": ")) for place, row in zip(places, lines, strict=True)]


def sentences(report: Report) -> list[str]:
    """What follows the answer and its proof."""
    ending = report.get("ending")
    said = [plain(text) for text in (ending["advice"], *ending["notes"])] if ending else []
    return list(filter(None, (*said, *trouble(report), way_on(report))))


def has_timeline(report: Report) -> bool:
    return report["kind"] != "inspect"


def conclusion(report: Report) -> str:
    if (ending := _told(report)) and (ending["cause"] != "none" or not report["nodes"]):
        return plain(ending["summary"])
    if suspects := report["suspects"]:
        more = f" (and {wording.counted(len(suspects) - 1, 'other suspect')})" if suspects[1:] else ""
        return plain(f"{name(suspects[0])}: {suspects[0]['reason']}{more}")
    if wide := next((found for found in report["findings"] if found["status"] == "fail"), None):
        return plain(f"no single node is to blame: {wide['summary']}")
    if unseen := _unseen(report):
        return plain(f"no suspect, but {fold(unseen)} could not be checked in full")
    if doubtful := _doubtful(report):
        return plain(f"no suspect, but there is a warning about {fold(doubtful)}")
    return "no suspect, and no hardware evidence" if _has_looked(report) else "no suspect in the checks that were run"


def way_on(report: Report) -> str:
    """What to do when there is no suspect."""
    ending = _told(report)
    if report["verdict"] == "fail" or not report["nodes"] or (ending and ending["cause"] != "none"):
        return ""
    if _unseen(report):
        return "There is no hardware evidence in what could be seen. Mend what is unknown below before you rule it out."
    if _doubtful(report):
        return "Nothing is sure enough to name a node. Read the warnings below, and then look at the application."
    if not _has_looked(report):
        return "The logs were not read, or nothing was sampled. Run the whole triage before you rule out the hardware."
    return (
        "No hardware stands out, so look at the application: the log of the rank that ended first, its data "
        "loader, and what has changed since it last ran well. If the trouble comes and goes, run again with a longer "
        "--sample while it lasts."
    )


def _unseen(report: Report) -> list[str]:
    return [node for node, state in report["nodes"].items() if state["status"] in ("unknown", "skip")]


def _doubtful(report: Report) -> list[str]:
    warnings = (result for result in report["results"] if result["status"] == "warn" and result["node"])
    return [str(result["node"]) for result in warnings if result["action"] != Action.CHECK_APPLICATION.value]


def _has_looked(report: Report) -> bool:
    return "window" in report and bool(report.get("metrics"))


def scope(report: Report) -> str:
    if report["kind"] == "inspect":
        return "triage of the given files; no node was looked at"
    job, nodes = report["job"], wording.counted(len(report["nodes"]), "node")
    what = f"job {job['id']} ({job['state']}) on {nodes}" if job else nodes
    return plain(f"triage of {what}: {fold(report['nodes'])}" + ("; INTERRUPTED" if report["interrupted"] else ""))


def trouble(report: Report) -> list[str]:
    return [plain(row["summary"][:1].upper() + row["summary"][1:]) + "." for row in report.get("trouble", ())]


def name(suspect: Suspect) -> str:
    return plain(f"{suspect['node']} {suspect['subject'] or ''}".strip())


def evidence(suspect: Suspect) -> list[str]:
    lines = [f"{key}: {plain(suspect[key])}" for key in ("observed", "expected") if plain(suspect[key])]
    for more in suspect["evidence"]:
        subjects = f"{plain(more['subjects'])}: " if more["subjects"] else ""
        lines.append(plain(f"also: {subjects}{more['summary']} ({more['check']})"))
    return lines


def further_suspects(report: Report) -> str:
    rest = [suspect["node"] for suspect in report["suspects"][MOST_SUSPECTS:]]
    return plain(f"And {len(rest):,} more: {fold(rest)} (--format json has their evidence)") if rest else ""


def other_findings(report: Report) -> list[FindingRow]:
    """Those that add to the suspects. Where there is one, the job's own trouble has been said and explained."""
    suspects = {suspect["node"] for suspect in report["suspects"]}
    said = {row["summary"] for row in report.get("trouble", ()) if suspects}
    said |= {report["ending"]["summary"]} if _told(report) else set()
    return [
        found
        for found in report["findings"]
        if found["summary"] not in said and not (found["scope"] == "node" and suspects >= {*expand(found["nodes"], {})})
    ]


def metrics(report: Report) -> tuple[list[Metric], list[Metric]]:
    """Those with an outlier, and the others."""
    odd = [metric for metric in report["metrics"] if any(point["outlier"] for point in metric["points"])]
    return odd, [metric for metric in report["metrics"] if metric not in odd]


def window(report: Report) -> str:
    if "window" not in report:
        return "Timeline: no log was read"
    start, end = (_clock(report, time) if time else "now" for time in report["window"])
    return f"Timeline, {start} to {end}, in UTC" + ("" if report["timeline"] else ": nothing was logged")


def moments(report: Report, most: int) -> list[Moment]:
    """In order of time. If there are too many, the context goes first, and then the latest."""
    alike = defaultdict(list)
    for row in report["timeline"]:
        is_own = row["role"] in ("first", "fault")
        alike[row["role"], row["text"], (row["node"], row["subject"]) if is_own else None].append(row)
    kept = sorted(alike.values(), key=lambda rows: (rows[0]["role"] != "first", rows[0]["role"] == "context"))[:most]
    unsure = _too_close(report)
    found = [_moment(report, rows, unsure) for rows in sorted(kept, key=lambda rows: rows[0]["time"])]
    if left_out := len(alike) - len(kept):
        found.append(Moment("", "context", "", f"and {left_out:,} more (--format json has them all)"))
    return found


def _too_close(report: Report) -> set[tuple[str, str]]:
    """The node and time of each event that is too near another node's for their order to be known."""
    times = []
    for row in report["timeline"]:
        with suppress(ValueError):  # a plugin may write its times otherwise
            if row["role"] in ("first", "fault", "fallout"):
                times.append((datetime.fromisoformat(row["time"].replace("Z", "+00:00")).timestamp(), row))
    times.sort(key=lambda pair: pair[0])
    found = set()
    for in_turn in (times, times[::-1]):
        node, last, last_elsewhere = None, math.inf, math.inf
        for time, row in in_turn:
            node, last, last_elsewhere = row["node"], time, last_elsewhere if row["node"] == node else last
            if abs(time - last_elsewhere) <= _IN_STEP:
                found.add((row["node"], row["time"]))
    return found


def _moment(report: Report, rows: list[TimelineEvent], unsure: set[tuple[str, str]]) -> Moment:
    first, count = rows[0], sum(row["count"] for row in rows)
    subject = first["subject"] if len({row["subject"] for row in rows}) == 1 else None
    text = (f"{subject}: " if subject else "") + first["text"] + (f" ({count:,} times)" if count > 1 else "")
    time = _clock(report, first["time"])
    time += f"{plain(first['time'][19:21].rstrip('Z'))}~" if (first["node"], first["time"]) in unsure else ""
    return Moment(time, first["role"], plain(fold(row["node"] for row in rows)), plain(text))


def _clock(report: Report, time: str) -> str:
    """With the date only if it is not the run's."""
    return plain(time[11:19] if time[:10] == report["started"][:10] else f"{time[:10]} {time[11:19]}")


def corrections(report: Report) -> str:
    """A BMC's clock is rarely right, so it is named only where the timeline has its events."""
    with_bmc_events = {row["node"] for row in report["timeline"] if row["kind"] == "bmc"}
    alike = defaultdict(list)
    for row in report.get("clock_offsets", ()):
        if row["clock"] == "node" or row["node"] in with_bmc_events:
            alike[row["clock"], row["ahead"]].append(row["node"])
    parts = [
        f"{'the BMC of ' * (clock == 'bmc')}{fold(nodes)} ({abs(ahead):,} s {'ahead' if ahead > 0 else 'behind'})"
        for (clock, ahead), nodes in list(alike.items())[:4]
    ]
    more = " and others" if len(alike) > len(parts) else ""
    said = [f"Corrected for the clock of {', '.join(parts)}{more}."] if parts else []
    if _too_close(report):
        said.append(f"Events with a ~ are within {_IN_STEP} s of another node's, so their true order may differ.")
    return plain(" ".join(said))
