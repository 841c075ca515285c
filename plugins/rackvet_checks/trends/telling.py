"""The words that the checks of trends share."""

import shlex
from typing import TypedDict

from rackvet.api import Component, NodeView, Result, format_duration, skip


class About(TypedDict):
    component: Component | None
    subject: str
    advice: str
    command: str


def about(part: Component | None, field: str, what: str, advice: str) -> About:
    if part and part.serial:
        advice = f"{advice} It affects {part.name} (serial {part.serial})."
    which = f"--where {shlex.quote(f'{part.kind}.id={part.id}')}" if part and part.id else "-w {node}"
    command = f"rackvet query {shlex.quote(field)} {which} --since 90d"
    return {"component": part, "subject": f"{part.name} {what}" if part else what, "advice": advice, "command": command}


def no_trend(node: NodeView) -> Result:
    if node.uptime is None:
        return skip("this run did not hear from the node; with --only, add `--only node.reachable`")
    return skip("too few measurements so far to show a trend")


def over(seconds: float) -> str:
    return f"in {format_duration(seconds)}"
