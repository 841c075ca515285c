"""The BMC's sensors and event log, and ipmitool's in-band view of them. rackvet_sim.redfish serves the same."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from rackvet_sim.node import Fault, SimNode

FAULTS = [
    Fault("bmc-down", "the BMC does not answer on the management network", "bmc.reachable"),
    Fault("fan-failed", "a chassis fan has stopped", "bmc.sensors"),
    Fault("psu-failed", "one power supply has lost its input", "bmc.power", "warn"),
    Fault("bmc-event", "the BMC logged a processor thermal trip an hour ago", "bmc.events", "warn"),
]

FAULTY_FAN = "SPD_FAN_SYS4_F"
FAULTY_PSU = 2
FIRMWARE = "23.11.20"
LOG_ENTRIES = 3640
CLOCK_AHEAD = 95  # seconds; BMC clocks are rarely right


class Sensor(NamedTuple):
    name: str
    reading: float
    unit: str
    critical: bool = False


class Event(NamedTuple):
    time: float  # on the BMC's clock
    sensor_type: str
    sensor: str
    text: str
    critical: bool = False


def psu_is_dead(node: SimNode, psu: int) -> bool:
    return node.has("psu-failed") and psu == FAULTY_PSU


def sensors(node: SimNode) -> Iterator[Sensor]:
    yield Sensor("TEMP_AMBIENT", 21 + node.number % 4, "degrees C")
    for part, count, degrees in (("CPU", 2, 48), ("DIMM", 32, 34), ("GB_GPU", len(node.gpus), 36), ("RETIMER", 8, 55)):
        for number in range(count):
            yield Sensor(f"TEMP_{part}{number}", degrees + (node.number + number) % 5, "degrees C")
    for number in range(1, 13):
        for name in (f"SPD_FAN_SYS{number}_F", f"SPD_FAN_SYS{number}_R"):
            stopped = node.has("fan-failed") and name == FAULTY_FAN
            yield Sensor(name, 0 if stopped else 5200 + 58 * number, "RPM", stopped)
    for name, volts in (("VOLT_12V", 12.1), ("VOLT_5V", 5.02), ("VOLT_3.3V", 3.31), ("VOLT_3V_BATTERY", 3.05)):
        yield Sensor(name, volts, "Volts")
    for psu in range(node.model.psus):
        dead = psu_is_dead(node, psu)
        yield Sensor(f"TEMP_PSU{psu}", 27, "degrees C")
        yield Sensor(f"SPD_FAN_PSU{psu}_F", 0 if dead else 6400, "RPM", dead)
        yield Sensor(f"PWR_PSU{psu}", 0 if dead else 338, "Watts")


def events(node: SimNode) -> list[Event]:
    """Oldest first. Every node has an old critical event, which is no fault."""
    log = [
        Event(node.created - 60 * 86400, "Event Logging Disabled", "SEL", "Log area reset/cleared"),
        Event(node.created - 41 * 86400, "Temperature", "TEMP_AMBIENT", "Upper Critical going high", True),
        *(Event(node.booted + slot, "Drive Slot/Bay", f"NVME{slot}", "Drive Present") for slot in range(10)),
    ]
    for fault, earlier, sensor_type, sensor, text in (
        ("fan-failed", 600, "Fan", FAULTY_FAN, "Lower Critical going low"),
        ("psu-failed", 900, "Power Supply", f"STATUS_PSU{FAULTY_PSU}", "Power Supply AC lost"),
        ("bmc-event", 3600, "Processor", "STATUS_CPU1", "Thermal Trip"),
        ("thermal-trip", 0, "Processor", "STATUS_CPU0", "Thermal Trip"),
    ):
        if node.has(fault):
            log.append(Event(node.faults[fault] - earlier, sensor_type, sensor, text, True))
    return sorted(event._replace(time=event.time + CLOCK_AHEAD) for event in log)


def install(node: SimNode) -> None:
    rows = [(s.name, "lcr" if s.critical else "ok", "7.1", f"{s.reading:g} {s.unit}") for s in sensors(node)]
    for psu in range(node.model.psus):
        state = "Presence detected" + ", Power Supply AC lost" * psu_is_dead(node, psu)
        rows.append((f"STATUS_PSU{psu}", "ok", f"10.{psu}", state))
    table = (
        f"{name:<16} | {number:02X}h | {status:<3} | {entity:>4} | {reading}\n"
        for number, (name, status, entity, reading) in enumerate(rows, 1)
    )
    log = (
        f"{number:4x} | {_stamp(event.time, ' | ')} | {event.sensor_type} {event.sensor} | {event.text} | Asserted\n"
        for number, event in enumerate(events(node), 1)
    )
    node.file("/dev/ipmi0", "")
    node.answer("ipmitool", "sdr elist", "".join(table))
    node.answer("ipmitool", "sel elist*", "".join(log))
    room = {"Entries": len(events(node)), "Free Space": f"{16 * (LOG_ENTRIES - len(events(node)))} bytes"}
    rows_of_info = (f"{key:<17}: {value}\n" for key, value in (room | {"Overflow": "false"}).items())
    node.answer("ipmitool", "sel info", "SEL Information\n" + "".join(rows_of_info))
    node.answer("ipmitool", "mc info", f"{'Firmware Revision':<26}: {FIRMWARE.rpartition('.')[0]}\n")
    lan = {"IP Address Source": "Static Address", "IP Address": f"192.0.2.{node.number % 256}"}
    lan |= {"Subnet Mask": "255.255.255.0", "SNMP Community String": "simulated-community"}
    node.answer("ipmitool", "lan print", "".join(f"{key:<24}: {value}\n" for key, value in lan.items()))
    node.answer("ipmitool", "sel time get", f"{_stamp(node.now + CLOCK_AHEAD, ' ')}\n")


def _stamp(seconds: float, between: str) -> str:
    return time.strftime(f"%m/%d/%Y{between}%H:%M:%S", time.gmtime(seconds))
