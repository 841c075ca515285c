"""What a BMC reports, whichever protocol brought it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

NEWEST_EVENTS = 200  # how many entries are read from the end of a log
CLOCK_UNSET_BELOW = 0x20000000  # IPMI: a smaller timestamp counts seconds since the BMC started
_SUPPLY_NAME = re.compile(r"(?<![a-z])(?:PSU?|Power[ _]?Supply(?: Bay)?)[ _]?(\d+)", re.IGNORECASE)


class Health(str, Enum):
    OK = "OK"
    WARNING = "Warning"
    CRITICAL = "Critical"


class Sensor(NamedTuple):
    name: str
    health: Health
    reading: str
    supply: str | None = None  # the power supply that it belongs to


class Supply(NamedTuple):
    name: str
    health: Health | None  # critical: it gives no power; None: the BMC does not say
    state: str
    present: bool = True
    serial: str | None = None


@dataclass(frozen=True)
class Readings:
    """Sensors that are absent or have no reading are left out."""

    sensors: Sequence[Sensor]
    supplies: Sequence[Supply]
    redundancy_lost: bool
    sensors_missed: str | None  # why the list may be incomplete
    supplies_missed: str | None
    leak_detectors: Sequence[Sensor] = ()
    parts: Sequence[Sensor] = ()  # boards and modules that report a health of their own
    has_states: bool = True  # `ipmitool sensor` and `sdr` give a discrete sensor's state only as a number


class Event(NamedTuple):
    time: float | None  # Unix time on the BMC's clock
    severity: Health
    source: str
    text: str
    resolved: bool = False


@dataclass(frozen=True)
class EventLog:
    events: Sequence[Event]  # oldest first
    clock: float | None  # the BMC's own time
    read_at: float | None  # the controller's time at that moment; None in band
    missed: str | None  # why the newest entries may be lacking
    drops_events: bool = False  # it is full, and does not wrap
    firmware: str | None = None  # the BMC's, which is read along with its clock

    def age(self, event: Event, now: float) -> float | None:
        """Seconds, as the BMC's own clock tells them, unless that has been set back since."""
        if event.time is None:
            return None
        set_back = self.clock is not None and event.time > self.clock + 300
        return (now if self.clock is None or set_back else self.clock) - event.time


def supply_named_in(text: str) -> str | None:
    found = _SUPPLY_NAME.search(text)
    return f"PSU {int(found[1])}" if found else None


def supply_by_watts(name: str, watts: float) -> Supply:
    """For a BMC that gives a power supply no state."""
    return Supply(name, Health.OK if watts > 0 else Health.CRITICAL, f"{watts:g} W")


def dated(events: Sequence[Event], clock: float | None) -> list[Event]:
    """An entry from before the BMC's clock was set takes the time of the next one that has a date, if there is one."""
    if clock is not None and clock < CLOCK_UNSET_BELOW:
        return list(events)
    following = None
    backwards = []
    for event in reversed(events):
        if event.time is not None and event.time >= CLOCK_UNSET_BELOW:
            following = event.time
        backwards.append(event._replace(time=following))
    return backwards[::-1]
