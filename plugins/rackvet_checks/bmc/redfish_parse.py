"""From the stored Redfish resources to records."""

import json
import re
from datetime import datetime, timezone
from typing import Any

from rackvet.api import Blind, Evidence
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
from rackvet_checks.bmc.redfish_client import Resource

HEALTHS = {health.value: health for health in Health}
NOT_MEASURING = ("Absent", "Disabled")  # their health can say Critical
READING_UNITS = {"ReadingCelsius": "degrees C", "ReadingVolts": "Volts", "Reading": ""}
SEL_FIELDS = re.compile(r"Event_Type : ([^,]+),")  # the DGX H100's messages are lists of `key : value`


def _stored(evidence: Evidence) -> Any:
    if evidence.exit_status:
        raise Blind(evidence.stderr, "A BMC that is busy or restarting does this; if it lasts, reset the BMC.")
    return json.loads(evidence.stdout)


def parse_sensors(evidence: Evidence) -> Readings:
    stored = _stored(evidence)

    def sensors(key: str) -> list[Sensor]:
        return [sensor for sensor in map(_sensor, stored.get(key, [])) if sensor]

    supplies = [_supply(resource, place) for place, resource in enumerate(stored.get("supplies", []))]
    if len({supply.name for supply in supplies}) < len(supplies):  # some BMCs give them all one name
        supplies = [supply._replace(name=f"PSU {place}") for place, supply in enumerate(supplies, 1)]
    detectors = stored.get("leak_detectors", [])
    mute = [
        f"the leak detector {detector.get('Id')} tells no state"
        for detector in detectors
        if detector.get("State") != "Absent" and not _leak_detector(detector)
    ]
    groups = [group for group in stored.get("redundancy", []) if group.get("State") not in NOT_MEASURING]
    return Readings(
        sensors("sensors"),
        supplies,
        redundancy_lost=any(group.get("Health") in ("Warning", "Critical") for group in groups),
        sensors_missed=next(iter(stored.get("sensors_missed") or mute), None),
        supplies_missed=next(iter(stored.get("supplies_missed", [])), None),
        leak_detectors=[detector for detector in map(_leak_detector, detectors) if detector],
        parts=sensors("parts"),
    )


def _sensor(resource: Resource) -> Sensor | None:
    detected = HEALTHS.get(resource.get("DetectorState", ""))
    health = detected if detected and detected is not Health.OK else HEALTHS.get(resource.get("Health", ""), detected)
    if not health or resource.get("State") in NOT_MEASURING:
        return None
    name = resource.get("Id") or resource.get("Name") or resource["FanName"]
    reading = resource.get("Why", health.value)
    for key, unit in READING_UNITS.items():
        if key in resource:
            reading = f"{resource[key]} {unit or resource.get('ReadingUnits', '')}".strip()
    return Sensor(name, health, reading, supply_named_in(name))


def _leak_detector(resource: Resource) -> Sensor | None:
    """One that says it is wet counts even if it has been switched off since. Its health alone cannot show it dry."""
    detected = resource.get("DetectorState", "OK")
    if detected in ("Warning", "Critical") and resource.get("State") != "Absent":
        return _sensor(resource | {"State": None})
    detector = _sensor(resource)
    return None if detector and detector.health is Health.OK and detected != "OK" else detector


def _supply(resource: Resource, place: int) -> Supply:
    name = supply_named_in(resource.get("Name", "")) or f"PSU {place + 1}"
    draw = resource.get("draw", {})
    state = resource.get("State") or draw.get("State")
    if state == "Absent":
        return Supply(name, None, "absent", present=False)
    if "Reading" in draw:
        supply = supply_by_watts(name, draw["Reading"])
    elif resource.get("LineInputStatus") == "LossOfInput":
        supply = Supply(name, Health.CRITICAL, "input lost")
    elif state == "UnavailableOffline":
        supply = Supply(name, Health.CRITICAL, "offline")
    else:
        supply = Supply(name, HEALTHS.get(resource.get("Health", "")), f"health {resource.get('Health', 'not given')}")
    return supply._replace(serial=resource.get("SerialNumber"))


def parse_events(evidence: Evidence) -> EventLog | None:
    """None if the BMC has no event log."""
    stored = _stored(evidence)
    if not stored["log"]:
        return None
    clock = _time(stored["clock"])
    events = dated([_event(entry) for entry in stored["entries"]], clock)
    about = stored.get("about", {})
    missed = next(iter(stored.get("missed", [])), None)
    return EventLog(events, clock, stored["read_at"], missed, _drops_events(about), about.get("FirmwareVersion"))


def _drops_events(log: Resource) -> bool:
    policy, room = log.get("OverWritePolicy"), log.get("MaxNumberOfRecords")
    if policy == "NeverOverWrites" and room and log.get("count", 0) >= room:
        return True
    return policy != "WrapsWhenFull" and log.get("Overflow") is True


def _event(entry: Resource) -> Event:
    text = entry.get("Message") or entry.get("EntryCode", "")
    if fields := SEL_FIELDS.search(text):
        text = fields[1]
    if "SensorType" in entry:
        source = f"{entry['SensorType']} {entry.get('SensorNumber', '')}".strip()
    else:
        source = text.partition(" Reading=")[0][:80]
    recovered = entry.get("EntryCode") == "Deassert"
    severity = Health.OK if recovered else HEALTHS.get(entry.get("Severity", ""), Health.OK)
    return Event(_time(entry.get("Created")), severity, source, text, entry.get("Resolved") is True)


def _time(text: str | None) -> float | None:
    try:
        moment = datetime.fromisoformat(re.sub(r"\.\d+", "", text or "").replace("Z", "+00:00"))
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
