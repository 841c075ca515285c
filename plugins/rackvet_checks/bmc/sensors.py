"""Temperatures, fans, voltages, leak detectors, and the boards that report their own health."""

import re
from collections.abc import Sequence

from rackvet.api import Action, Blind, Component, Measure, NodeView, Outcomes, ok, on_node, skip
from rackvet_checks.bmc.probes import IF_IT_LASTS, SENSOR_PROBES, bmc_check, is_powered_off
from rackvet_checks.bmc.records import Health, Readings, Sensor
from rackvet_checks.common.reporter import Reporter

BATTERY = re.compile("VBAT|BATT", re.IGNORECASE)  # it only keeps the clock while the node is unplugged
INLET = re.compile("INLET|INTAKE|AMBIENT", re.IGNORECASE)
CELSIUS = re.compile(r"(\d+(?:\.\d+)?) (?:degrees C|Cel)")
LEAK_ADVICE = (
    "Treat it as a coolant leak: send someone to the rack now and follow the site's leak procedure. Do not power the "
    "tray on again until it has been inspected, and call the vendor."
)
ALARM_ADVICE = (
    "For a temperature, check the inlet air, blocked vents and the neighbouring nodes. Reseat a stopped fan and "
    "replace it if it stays still. For a voltage or a fault state, call the vendor with the BMC's event log."
)
BOARD_ADVICE = (
    "The state can outlast its cause, so see whether the other checks agree. If it survives a power cycle, send the "
    "vendor the BMC's event log."
)


@bmc_check("bmc.sensors", SENSOR_PROBES)
def sensors(node: NodeView, readings: Readings) -> Outcomes:
    """No sensor of the BMC is in alarm, and no leak detector is wet.

    Each sensor is judged by its own state, since a BMC's overall health can say OK above a critical one. A critical
    sensor [critical] or any leak [leak] fails. A sensor in its warning range, a latched fault state or a flat clock
    battery warns [warning], as does a board that reports bad health [board] or a BMC that is too slow to log in to
    [slow]. Absent sensors are ignored, a power supply's are left to bmc.power, and only leak detectors count on a node
    that is powered off. A leak detector that tells no state is unknown. With no bmc_host, ipmitool is tried on the
    node.
    """
    yield Measure(None, {"inlet_temperature_celsius": _inlet_celsius(readings.sensors)})
    for detector in _unwell(readings.leak_detectors):
        yield _about(detector).fail("leak", "a leak detector is in alarm", LEAK_ADVICE)
    if is_powered_off(node):
        yield skip("the node is powered off")
        return
    judged_by_power, command = node.profile["psus"] != 0, on_node("sudo ipmitool sdr elist")
    for sensor in _unwell(readings.sensors):
        if sensor.supply and judged_by_power:
            continue
        if sensor.health is Health.CRITICAL and not BATTERY.search(sensor.name):
            yield _about(sensor).fail("critical", "a BMC sensor is critical", ALARM_ADVICE, command=command)
        else:
            yield _about(sensor).warn("warning", "a BMC sensor shows a warning", ALARM_ADVICE, command=command)
    for board in _unwell(readings.parts):
        yield _about(board, "board").warn("board", "the BMC reports bad health for a board", BOARD_ADVICE)
    if readings.sensors_missed or not readings.sensors:
        raise Blind(
            "the BMC's sensors could not all be read: " + (readings.sensors_missed or "it lists none with a state"),
            f"A BMC that has just restarted needs some minutes. {IF_IT_LASTS}",
        )
    summary = "no sensor is in alarm" if readings.has_states else "no sensor is past a threshold"
    yield ok(summary, observed=len(readings.sensors) + len(readings.leak_detectors))


def _inlet_celsius(sensors: Sequence[Sensor]) -> float | None:
    """The coolest of the inlets is the nearest to the room's air."""
    readings = (CELSIUS.fullmatch(s.reading) for s in sensors if INLET.search(s.name) and not s.supply)
    return min((float(reading[1]) for reading in readings if reading), default=None)


def _unwell(sensors: Sequence[Sensor]) -> list[Sensor]:
    return [sensor for sensor in sensors if sensor.health is not Health.OK]


def _about(sensor: Sensor, kind: str = "sensor") -> Reporter:
    part = Component(kind, sensor.name)
    return Reporter(Action.INSPECT_HARDWARE, component=part, observed=sensor.reading, explains=("bmc.events",))
