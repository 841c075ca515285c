"""Which Redfish resources are read. A real BMC takes half a second for each, so they are few."""

import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

from rackvet.api import Request
from rackvet_checks.bmc.access import Obstacle, Obstructed, Session, bmc_of
from rackvet_checks.bmc.records import NEWEST_EVENTS
from rackvet_checks.bmc.redfish_client import (
    Client,
    HttpError,
    Resource,
    connect,
    last_segment,
    link,
    understood,
    unless_dangling,
)

Found = dict[str, list[Any]]

GPU_TRAY = "HGX_"  # the prefix of what the GPU baseboard's own controller serves
PART_TYPES = ("Component", "Module", "Card", "Zone", "StorageEnclosure")
SENSOR_BOARDS = ("PDB_", "IO_Board_")  # a GB200 tray keeps its power and adapter sensors on these
READING_KEYS = ("Id", "Name", "FanName", "Reading", "ReadingCelsius", "ReadingVolts", "ReadingUnits", "DetectorState")
SUPPLY_KEYS = ("Name", "SerialNumber", "LineInputStatus")
LOG_KEYS = ("OverWritePolicy", "MaxNumberOfRecords", "Overflow")
ENTRY_KEYS = ("Created", "Severity", "Resolved", "EntryCode", "SensorType", "SensorNumber", "Message")


def log_in(request: Request) -> Session:
    """A failed handshake sends no password, so the second attempt is still the first login."""
    try:
        return _log_in(request, pinned=False)
    except Obstructed as untrusted:
        if untrusted.obstacle is not Obstacle.UNTRUSTED or not bmc_of(request).ca_file:
            raise
        try:
            return _log_in(request, pinned=True)  # a factory certificate seldom names the BMC's address
        except Obstructed as again:
            raise (untrusted if again.obstacle is Obstacle.UNTRUSTED else again) from None


def _log_in(request: Request, pinned: bool) -> Session:
    with connect(request, pinned) as client:
        systems = [member["@odata.id"] for member in client.listed(client.get("/redfish/v1/Systems"))]
        system = client.get(min(systems, key=lambda path: last_segment(path).startswith(GPU_TRAY)))
        managers = (system.get("Links") or {}).get("ManagedBy") or [{}]
        power = system["PowerState"].lower()[:20]
        serial, bios = (str(system.get(key) or "").strip()[:80] or None for key in ("SerialNumber", "BiosVersion"))
        return Session(power, 0, pinned, link(system, "LogServices"), managers[0].get("@odata.id"), serial, bios)


def read_sensors(client: Client) -> Found:
    found: Found = defaultdict(list)
    all_chassis: list[Resource] = []
    with _noting(found, "sensors_missed"):
        all_chassis += client.members("/redfish/v1/Chassis")  # keeps those that came before an error
    enclosures = [chassis for chassis in all_chassis if _is_enclosure(chassis)]
    if not enclosures:
        found["supplies_missed"] += found["sensors_missed"]
    for chassis in all_chassis:
        if not _is_enclosure(chassis):  # an enclosure's health only repeats that of its sensors, or hides it
            found["parts"].append(_trimmed(chassis, "Id"))
        if chassis["Id"].startswith(SENSOR_BOARDS):
            with _noting(found, "sensors_missed"), unless_dangling():
                found["sensors"] += _readings(client.members(link(chassis, "Sensors")))
    for chassis in all_chassis:
        with _noting(found, "sensors_missed"):
            _read_leak_detectors(client, chassis, found)
    for chassis in enclosures:
        with _noting(found, "sensors_missed"):
            thermal = client.follow(chassis, "Thermal")
            in_one_resource = thermal.get("Temperatures", []) + thermal.get("Fans", [])
            found["sensors"] += _readings(in_one_resource or client.members(link(chassis, "Sensors")))
        with _noting(found, "supplies_missed"):
            _read_power(client, chassis, found)
    return found


def _is_enclosure(chassis: Resource) -> bool:
    if chassis["Id"].startswith(GPU_TRAY):
        return False
    return "Thermal" in chassis or chassis.get("ChassisType") not in PART_TYPES


def _read_leak_detectors(client: Client, chassis: Resource, found: Found) -> None:
    """Each by itself: their parent's health can say OK above a wet one, and one may fail to answer."""
    detectors = link(chassis, "LeakDetectors")  # where newer versions of Redfish have them
    if not detectors and _is_enclosure(chassis):
        detection = client.follow(client.follow(chassis, "ThermalSubsystem"), "LeakDetection")
        detectors = link(detection, "LeakDetectors")
    for member in client.listed(client.first_page(detectors)) if detectors else ():
        with _noting(found, "sensors_missed"):
            found["leak_detectors"] += _readings([client.whole(member)])


def _read_power(client: Client, chassis: Resource, found: Found) -> None:
    power = client.follow(chassis, "Power")
    found["sensors"] += _readings(power.get("Voltages", []))
    supplies, groups = power.get("PowerSupplies"), power.get("Redundancy")
    if not supplies:
        subsystem = client.follow(chassis, "PowerSubsystem")
        supplies, groups = client.members(link(subsystem, "PowerSupplies")), subsystem.get("PowerSupplyRedundancy")
    found["redundancy"] += [_trimmed(group) for group in groups or []]
    for supply in supplies:
        kept = _trimmed(supply, *SUPPLY_KEYS)
        found["supplies"].append(kept)
        if "Status" not in supply and (sensors := link(chassis, "Sensors")):  # on a DGX H100 only its power draw tells
            with unless_dangling():
                kept["draw"] = _trimmed(client.get(f"{sensors}/PWR_{supply['Id']}"), "Reading")


def read_events(client: Client, session: Session) -> dict[str, Any]:
    # The system's EventLog has what OpenBMC leaves out of its SEL. A manager's EventLog is about the BMC itself.
    manager: Resource = {}
    with suppress(HttpError):  # only if the log is the manager's is it needed
        manager = client.get(session.manager) if session.manager else {}
    clock, read_at = manager.get("DateTime"), time.time()
    path = _log_among(client, session.log_services, "EventLog", "SEL")
    if not path:
        manager = manager or (client.get(session.manager) if session.manager else {})
        path = _log_among(client, link(manager, "LogServices"), "SEL")
    path = path or _log_among(client, session.log_services, "IML", r"Log\d*")
    path = path or _log_among(client, link(manager, "LogServices"), r"Log\d*")
    service = client.get(path) if path else {}
    if not (entries := link(service, "Entries")):
        return {"log": None}
    if service.get("DateTime"):
        clock, read_at = service["DateTime"], time.time()
    about = _trimmed(service, *LOG_KEYS) | _trimmed(manager, "FirmwareVersion")
    found: Found = defaultdict(list)
    with _noting(found, "missed"):
        page = client.get(entries)
        about["count"] = page.get("Members@odata.count", len(page["Members"]))
        for entry in _newest_entries(client, entries, page):
            found["entries"].append(_trimmed(client.whole(entry), "Id", *ENTRY_KEYS))
    if _newest_first(found["entries"]):
        found["entries"].reverse()
    return {"log": path, "clock": clock, "read_at": read_at, "about": about, **found}


def _log_among(client: Client, services: str | None, *names: str) -> str | None:
    paths = []
    with unless_dangling():
        paths = [member["@odata.id"] for member in client.listed(client.get(services))] if services else []
    return next((path for name in names for path in paths if re.fullmatch(name, last_segment(path), re.I)), None)


def _newest_entries(client: Client, entries: str, page: Resource) -> Iterator[Resource]:
    if _newest_first(page["Members"]):
        return islice(client.listed(page), NEWEST_EVENTS)
    older = page.get("Members@odata.count", 0) - NEWEST_EVENTS
    if older > len(page["Members"]):
        with suppress(HttpError):  # without $skip it is page by page
            page = client.get(f"{entries}?$skip={older}")
    return client.listed(page)


def _newest_first(entries: list[Resource]) -> bool:
    """By id if that is a number, since the clock may have been set back."""
    if not entries:
        return False
    first, last = (str(entry.get("Id")) for entry in (entries[0], entries[-1]))
    if first.isdecimal() and last.isdecimal():
        return int(first) > int(last)
    return str(entries[0].get("Created")) > str(entries[-1].get("Created"))


def _readings(resources: Iterable[Resource]) -> Iterator[Resource]:
    return (_trimmed(resource, *READING_KEYS) for resource in resources)


def _trimmed(resource: Resource, *keys: str) -> Resource:
    """Only what is judged: the evidence of every run is stored."""
    status = resource.get("Status") or {}
    conditions = status.get("Conditions") or [{}]
    fields = {key: resource.get(key) for key in keys}
    fields |= {"State": status.get("State"), "Health": status.get("Health"), "Why": conditions[0].get("Message")}
    return {key: value[:500] if isinstance(value, str) else value for key, value in fields.items() if value is not None}


@contextmanager
def _noting(found: Found, key: str) -> Iterator[None]:
    """One resource that cannot be read must not hide a fault in the others. A refused password ends it all."""
    try:
        with understood():
            yield
    except Obstructed as obstructed:
        if obstructed.obstacle is Obstacle.DENIED and not isinstance(obstructed, HttpError):
            raise
        found[key].append(str(obstructed)[:200])
