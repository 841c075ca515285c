"""From ipmitool's tables to records. A probe frames its output with `begin` and `end`; a saved file has neither."""

import calendar
import re
from collections import defaultdict

from rackvet.api import Blind, Evidence, Form
from rackvet_checks.bmc.records import (
    Event,
    EventLog,
    Health,
    Readings,
    Sensor,
    Supply,
    dated,
    supply_by_watts,
    supply_named_in,
)

SENSOR_ROW = re.compile(r"(.*?) *\| [0-9A-F]{2}h \| (ok|ns|[lu]?(?:nc|cr|nr)) *\| +(\d+)\.(\d+) \| *(.*?) *")
EVENT_ROW = re.compile(r" *[0-9a-f]+ \|([^|]*\|[^|]*)\|([^|]*)\|([^|]*)(?:\|([^|]*).*)?")
UNDATED_EVENT_ROW = re.compile(r" *[0-9a-f]+ \| (?:OEM record|Linux kernel panic)")
_STATUS = "ok|ns|[lu]?(?:nc|cr|nr)"
SHORT_ROW = re.compile(rf"([^|]{{1,40}}?) *\| ([^|]{{0,60}}?) *\| ({_STATUS}) *")
LIMITS_ROW = re.compile(
    rf"([^|]{{1,40}}?) *\| (\S+) *\| ([^|]{{0,30}}?) *\| ({_STATUS}|na|0x[0-9a-f]{{4}}) *\| \S+ *\|"
)
CSV_ROW = re.compile(rf"([^,|]{{1,40}}),(?:[0-9A-F]{{2}}h|([-\d.]*),(?:% )?([^,]*)),({_STATUS}),(\d+\.\d+),(.*)")
CSV_EVENT = r"[0-9a-f]+,(?:\d\d/\d\d/\d+|Pre-Init) ?,"
SENSOR_FORM = Form(
    "ipmitool sdr elist",
    rf"[^|\n]{{1,40}}\| [^|\n]{{0,60}}\|(?: [^|\n]{{0,30}}\|)? (?:{_STATUS}|0x[0-9a-f]{{4}}) *(?:\||$)"
    rf"|[^,\n]{{1,40}},(?:[0-9A-F]{{2}}h|[-\d.]+,[^,\n]*),(?:{_STATUS}),\d+\.\d+,",
    typed=r"ipmitool .*\b(?:sdr(?: e?list)?|sensor(?: list)?)$",
)
EVENT_FORM = Form(
    "ipmitool sel elist",
    rf"[0-9a-f]+ \| +(?:\d\d/\d\d/\d+|Pre-Init|OEM record)|{CSV_EVENT}|SEL has no entries",
    typed=r"ipmitool .*\bsel e?list\b",
)
DATE = re.compile(r"(\d\d)/(\d\d)/(\d\d|\d{4})[ |]+(\d\d):(\d\d):(\d\d)")
SINCE_START = re.compile(r"S\+ (?:(\d\d)/(\d{3}) )?(\d\d):(\d\d):(\d\d)")
INFO_ROW = re.compile(r"^(Free Space|Overflow|Firmware Revision) *: (\S+)", re.MULTILINE)
RECORD_LOST = re.compile(r"Get (?:SDR|SEL Entry) [0-9a-f]+ command failed")  # ipmitool still exits 0
EVENT_BYTES = 16
WANTED = "It has to be the whole output, with its last line break, of: ipmitool {} elist"
POWER_SUPPLY_ENTITY = "10"
THRESHOLDS = {"nc": Health.WARNING, "cr": Health.CRITICAL, "nr": Health.CRITICAL}

# The status of a discrete sensor is `ok` whatever its state, so these go by ipmitool's words for the states.
CRITICAL_STATE = "Transition to Critical|Non-recoverable"
SUPPLY_DOWN = "Failure detected|AC lost"
REDUNDANCY_LOST = "Redundancy Lost|Redundancy Degraded|Non-Redundant"
FAULT = r"Thermal Trip|IERR|FRB\d|Uncorrectable|Fatal|PCI [PS]ERR|Drive Fault|In Failed Array|Critical Overtemperature"
WARNING_STATE = re.compile(
    f"{FAULT}|{SUPPLY_DOWN}|{REDUNDANCY_LOST}|Transition to Non-critical|In Critical Array|Config Error|"
    "AC out-of-range|Predictive [Ff]ailure(?! Deasserted)"
)
CRITICAL_EVENT = re.compile(f"{FAULT}|{SUPPLY_DOWN}|{CRITICAL_STATE}|Critical going|Redundancy Lost|critical stop")


def _lines(evidence: Evidence) -> tuple[list[str], str | None]:
    """The lines, and why they may not be all."""
    lines = evidence.stdout.splitlines()
    complaint = (evidence.stderr.strip().splitlines() or [""])[-1][:120]
    if evidence.exit_status:
        return lines, f"ipmitool failed: {complaint}"
    if lost := RECORD_LOST.search(evidence.stdout + evidence.stderr):
        return lines, f"ipmitool said: {lost[0]}"
    whole = lines[-1:] == ["end"] if "begin" in lines else evidence.stdout.endswith("\n") or not lines
    return lines, None if whole else "ipmitool's output is cut off"


def _as_elist(line: str) -> str:
    """A row of `sensor`, of `sdr` or of `-c sdr`, as `sdr elist` prints it. A state given as a number is left out."""
    if "h | " in line and SENSOR_ROW.fullmatch(line):
        return line
    entity = "0.0"
    if row := LIMITS_ROW.match(line):
        name, reading, status = row[1], f"{row[2].removesuffix('.000')} {row[3]}", row[4]
    elif row := SHORT_ROW.fullmatch(line):
        name, reading, status = row.groups()
    elif row := CSV_ROW.match(line):
        name, status, entity, reading = row[1], row[4], row[5], f"{row[2]} {row[3]}" if row[2] else row[6]
    else:
        return line
    is_judged = status != "na" and not (status.startswith("0x") or reading.startswith("0x"))
    return f"{name} | 00h | {status} | {entity} | {reading}" if is_judged else ""


def parse_sensors(evidence: Evidence) -> Readings:
    lines, missed = _lines(evidence)
    has_states = not any(SHORT_ROW.fullmatch(line) or LIMITS_ROW.match(line) for line in lines if "h | " not in line)
    sensors: list[Sensor] = []
    redundancy_lost = False
    for line in filter(None, map(_as_elist, lines)):
        if row := SENSOR_ROW.fullmatch(line):
            name, status, entity, instance, reading = row.groups()
            in_supply = entity == POWER_SUPPLY_ENTITY
            if re.search(REDUNDANCY_LOST, reading) and (in_supply or re.search("PS|Power|Pwr", name, re.IGNORECASE)):
                redundancy_lost = True
            elif status != "ns":
                supply = supply_named_in(name) or (f"PSU {instance}" if in_supply else None)
                sensors.append(Sensor(name, THRESHOLDS.get(status[-2:]) or _health_of_state(reading), reading, supply))
        elif "|" in line:
            missed = missed or "a line of the sensor table was not recognised"
    if not sensors:
        raise Blind(missed or "ipmitool listed no sensor with a reading", WANTED.format("sdr"))
    wet = [sensor for sensor in sensors if "leak" in sensor.name.lower() and sensor.health is Health.CRITICAL]
    others = [sensor for sensor in sensors if sensor not in wet]
    return Readings(others, _supplies(sensors), redundancy_lost, missed, missed, wet, has_states=has_states)


def _health_of_state(state: str) -> Health:
    """A fault state can stay latched long after the fault, so only the BMC's own `critical` counts as that."""
    if state[:1].isdigit() and "," not in state:  # a plain number, as most are
        return Health.OK
    if re.search(CRITICAL_STATE, state):
        return Health.CRITICAL
    return Health.WARNING if WARNING_STATE.search(state) else Health.OK


def _supplies(sensors: list[Sensor]) -> list[Supply]:
    """One for each power supply that shows a state or a power draw. An empty bay shows neither."""
    readings = defaultdict(list)
    for sensor in sensors:
        if sensor.supply:
            readings[sensor.supply].append(sensor.reading)
    supplies = []
    for name, texts in readings.items():
        down = [text for text in texts if re.search(SUPPLY_DOWN, text)]
        watts = [float(found[1]) for text in texts if (found := re.match(r"(\d+(?:\.\d+)?) Watts", text))]
        if down:
            supplies.append(Supply(name, Health.CRITICAL, down[0].removeprefix("Presence detected, ")))
        elif any("Presence detected" in text for text in texts):
            supplies.append(Supply(name, Health.OK, "present"))
        elif watts:
            supplies.append(supply_by_watts(name, max(watts)))
    return supplies


def parse_events(evidence: Evidence) -> EventLog:
    lines, missed = _lines(evidence)
    events = []
    clock = read_at = None
    for line in lines:
        if row := EVENT_ROW.fullmatch(line.replace(",", " | ", 5) if re.match(CSV_EVENT, line) else line):
            events.append(_event(*(field.strip() for field in row.groups(""))))
        elif UNDATED_EVENT_ROW.match(line):
            text = line.partition("|")[2].strip()
            events.append(Event(None, Health.CRITICAL if "panic" in text else Health.OK, text.partition(":")[0], text))
        elif "|" in line:
            missed = missed or "a line of the event log was not recognised"
        elif line.startswith("read at "):
            read_at = float(line.removeprefix("read at "))
        elif len(line.split()) <= 4 and (time := _time(line)) is not None:  # a longer line is a dated warning
            clock = time
    if not events and "SEL has no entries" not in evidence.stdout + evidence.stderr:
        raise Blind(missed or "ipmitool's event log was not recognised", WANTED.format("sel"))
    about = dict(INFO_ROW.findall(evidence.stdout))
    drops = _drops_events(about, events)
    return EventLog(dated(events, clock), clock, read_at, missed, drops, about.get("Firmware Revision"))


def _drops_events(about: dict[str, str], events: list[Event]) -> bool:
    """A log that wraps has no free space either, but it sets no flag and does not end on its own `Log full`.

    A pasted list does not give the free space, so its last entry alone decides.
    """
    no_room = int(about.get("Free Space", 0)) < EVENT_BYTES
    return about.get("Overflow") == "true" or (no_room and any(event.text == "Log full" for event in events[-1:]))


def _event(stamp: str, source: str, text: str, direction: str) -> Event:
    time = _time(stamp)
    if time is None and not re.search("Pre-Init|Unspecified", stamp):
        raise Blind("a date in the event log was not recognised")
    if text == "Fully Redundant" and direction == "Deasserted":
        return Event(time, Health.CRITICAL, source, "no longer fully redundant")
    if direction == "Deasserted":
        return Event(time, Health.OK, source, f"{text} (over)")
    if CRITICAL_EVENT.search(text):
        return Event(time, Health.CRITICAL, source, text)
    warning = "Non-critical going" in text or WARNING_STATE.search(text)
    return Event(time, Health.WARNING if warning else Health.OK, source, text)


def _time(text: str) -> float | None:
    """A time zone is left out of account: entries and clock are printed in the same one."""
    if found := DATE.match(text):
        month, day, year, *clock = map(int, found.groups())
        return calendar.timegm((year if year > 99 else 2000 + year, month, day, *clock))
    if found := SINCE_START.match(text):
        year, day, *clock = map(int, found.groups("0"))
        return calendar.timegm((1900 + (year or 70), 1, day or 1, *clock))
    if found := re.match(r"Pre-Init *\|(\d+)", text):
        return int(found[1])
    return None
