"""The words that the checks of trends share."""

import shlex
from typing import TypedDict

from rackvet.api import Component, Trend, format_duration

NO_PAST = "too few measurements so far to show a trend"


class About(TypedDict):
    component: Component | None
    subject: str
    advice: str
    command: str


def about(trend: Trend, what: str, advice: str) -> About:
    part = trend.component
    if part and part.serial:
        advice = f"{advice} It affects {part.name} (serial {part.serial})."
    which = f"--where {shlex.quote(f'{part.kind}.id={part.id}')}" if part and part.id else "-w {node}"
    command = f"rackvet query {shlex.quote(trend.field)} {which} --since 90d"
    return {"component": part, "subject": f"{part.name} {what}" if part else what, "advice": advice, "command": command}


def over(seconds: float) -> str:
    return f"in {format_duration(seconds)}"
