"""The statistics as text and as a page. Both are drawn from the same sections."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rackvet.model.duration import format_duration
from rackvet.report.history import table
from rackvet.report.wording import SIMULATED, counted

Stats = Mapping[str, Any]
_MOST_ROWS = 15


@dataclass(frozen=True)
class Section:
    title: str
    heading: Sequence[str]
    every_row: Sequence[Sequence[str]]
    if_empty: str = ""  # without it, an empty section is left out

    @property
    def rows(self) -> Sequence[Sequence[str]]:
        return self.every_row[:_MOST_ROWS]

    @property
    def note(self) -> str:
        more = len(self.every_row) - _MOST_ROWS
        return f"--format json has {more:,} more." if more > 0 else "" if self.every_row else self.if_empty


def percent(share: float | None) -> str:
    """Rounded down, so that a fleet that lost time never shows 100%."""
    return "-" if share is None else f"{math.floor(round(share * 10000, 4)) / 100:g}%"


def _hours(count: float | None) -> str:
    if count == 0:  # it was rounded
        return "under 3 min"
    return "-" if count is None else format_duration(count * 3600) if count < 2 else f"{round(count, 1):,g} h"


def _minute(timestamp: str) -> str:
    return timestamp[:16].replace("T", " ")


def title(stats: Stats) -> str:
    return f"How {counted(stats['nodes'], 'node')} did"


def period(stats: Stats) -> str:
    return f"from {_minute(stats['since'])} to {_minute(stats['until'])} UTC"


def totals(stats: Stats) -> dict[str, str]:
    return {
        "availability": percent(stats["availability"]),
        "incidents": f"{stats['incidents']:,}",
        "median time to repair": _hours(stats["time_to_repair_hours"]["median"]),
        "GPU-hours lost": f"{stats['gpu_hours_lost']:,.0f}" if stats["availability"] is not None else "-",
    }


def basis(stats: Stats) -> list[str]:
    """What the figures rest on."""
    seen, unseen = stats["node_hours_seen"], stats["node_hours_unseen"]
    if stats["availability"] is None:
        return ["No stored run saw a node in this period, so its availability is not known."]
    share = "under 0.01%" if seen < unseen / 9999 else percent(seen / (seen + unseen) if unseen else 1)
    lines = [f"{counted(stats['runs'], 'run')} saw {share} of the node-hours, and the figures count only those."]
    if stats["maintenance_node_hours"]:
        lines.append(f"Planned maintenance took {stats['maintenance_node_hours']:,g} node-hours, not counted as lost.")
    if stats["gpus_unknown"]:
        lines.append(f"The GPU-hours leave out {stats['gpus_unknown']}, whose number of GPUs is not known.")
    return lines


def sections(stats: Stats) -> list[Section]:
    def lost(row: Stats) -> str:
        return f"{row['gpu_hours_lost']:,.0f}"

    offenders = stats["repeat_offenders"]
    outcomes = ("tried", "worked", "came_back", "failed", "unproven")
    unseen = [{"nodes": "all", **gap} for gap in stats["unseen"]] + stats["unseen_nodes"]
    found = [
        Section(
            "Failures by cause",
            ("Cause", "Incidents", "GPU-hours lost", "Median repair", "Latest"),
            [
                (c["code"], f"{c['incidents']:,}", lost(c), _hours(c["median_hours_to_repair"]), c["summary"])
                for c in stats["causes"]
            ],
            "No failure was seen.",
        ),
        Section(
            "Still open",
            ("Nodes", "Cause", "For"),
            [(row["nodes"] or "the cluster", row["code"], _hours(row["hours"])) for row in stats["open"]],
        ),
        Section(
            "Repeat offenders by node",
            ("Node", "Incidents", "GPU-hours lost", "Causes"),
            [(row["node"], str(row["incidents"]), lost(row), ", ".join(row["codes"])) for row in offenders["nodes"]],
        ),
        Section(
            "Repeat offenders by serial",
            ("Serial", "Incidents", "Nodes", "Causes"),
            [(r["serial"], str(r["incidents"]), r["nodes"], ", ".join(r["codes"])) for r in offenders["serials"]],
        ),
        Section(
            "Repairs",
            ("Playbook", *(name.replace("_", " ").capitalize() for name in outcomes)),
            [(row["playbook"], *(str(row[name]) for name in outcomes)) for row in stats["repairs"]],
        ),
        Section(
            "Not seen",
            ("Nodes", "From", "To", "For"),
            [(gap["nodes"], _minute(gap["from"]), _minute(gap["to"]), _hours(gap["hours"])) for gap in unseen],
            "Every node was seen throughout.",
        ),
    ]
    return [section for section in found if section.every_row or section.if_empty]


def text(stats: Stats) -> str:
    paragraphs = [[f"{title(stats)} {period(stats)}"], [table(totals(stats).items(), "  ")], basis(stats)]
    paragraphs[0].append(SIMULATED * stats["simulated"])
    for section in sections(stats):
        rows = section.rows and table([[name.upper() for name in section.heading], *section.rows], "  ")
        paragraphs.append([section.title, str(rows or ""), section.note and f"  {section.note}"])
    return "\n\n".join("\n".join(filter(None, lines)) for lines in paragraphs)


def html(stats: Stats) -> str:
    from rackvet.report.html import asset, environment
    from rackvet.report.plots import round_levels

    steps = stats["timeline"]
    shares = [100 * step["availability"] for step in steps if step["availability"] is not None]
    page = environment().get_template("stats.html")
    return (
        page.render(
            stats=stats,
            simulated=SIMULATED * stats["simulated"],
            title=title(stats),
            period=period(stats),
            totals=totals(stats),
            basis=basis(stats),
            sections=sections(stats),
            percent=percent,
            step="day"
            if all(step["hours"] <= 24 for step in steps)
            else f"{max(s['hours'] for s in steps) / 24:g} days",
            share_levels=round_levels(max(0.0, min([99.0, *shares]) - 0.1), 100.0),
            count_levels=round_levels(0, max([1, *(step["incidents"] for step in steps)])),
            style=asset("report.css") + asset("stats.css"),
        )
        .encode("ascii", "xmlcharrefreplace")
        .decode()
    )
