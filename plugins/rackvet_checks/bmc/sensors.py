"""Temperatures, fans, voltages, leak detectors, and the boards that report their own health."""

import re
from collections.abc import Sequence

from rackvet.api import Action, Blind, Component, Measure, NodeView, Outcomes, Result, fail, ok, on_node, skip, warn
from rackvet_checks.bmc.probes import IF_IT_LASTS, SENSOR_PROBES, bmc_check, is_powered_off
from rackvet_checks.bmc.records import Health, Readings, Sensor

BATTERY = re.compile("VBAT|BATT", re.IGNORECASE)  # it only keeps the clock while the node is unplugged
INLET = re.compile("INLET|INTAKE|AMBIENT", re.IGNORECASE)
CELSIUS = re.compile(r"(\d+(?:\.\d+)?) (?:degrees C|Cel)")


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
    yield from (_leak(detector) for detector in readings.leak_detectors if detector.health is not Health.OK)
    if is_powered_off(node):
        yield skip("the node is powered off")
        return
    judged_by_power = node.profile["psus"] != 0
    for sensor in readings.sensors:
        if sensor.health is not Health.OK and not (sensor.supply and judged_by_power):
            yield _alarm(sensor)
    for part in readings.parts:
        if part.health is not Health.OK:
            yield warn(
                "the BMC reports bad health for a board",
                code="board",
                component=Component("board", part.name),
                observed=part.reading,
                action=Action.INSPECT_HARDWARE,
                advice="The state can outlast its cause, so see whether the other checks agree. If it survives a "
                "power cycle, send the vendor the BMC's event log.",
                explains=("bmc.events",),
            )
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


def _leak(detector: Sensor) -> Result:
    return fail(
        "a leak detector is in alarm",
        code="leak",
        component=Component("sensor", detector.name),
        observed=detector.reading,
        action=Action.INSPECT_HARDWARE,
        advice="Treat it as a coolant leak: send someone to the rack now and follow the site's leak procedure. Do not "
        "power the tray on again until it has been inspected, and call the vendor.",
        explains=("bmc.events",),
    )


def _alarm(sensor: Sensor) -> Result:
    critical = sensor.health is Health.CRITICAL and not BATTERY.search(sensor.name)
    return (fail if critical else warn)(
        "a BMC sensor is critical" if critical else "a BMC sensor shows a warning",
        code="critical" if critical else "warning",
        component=Component("sensor", sensor.name),
        observed=sensor.reading,
        action=Action.INSPECT_HARDWARE,
        advice="For a temperature, check the inlet air, blocked vents and the neighbouring nodes. Reseat a stopped fan "
        "and replace it if it stays so. For a voltage or a fault state, call the vendor with the BMC's event log.",
        command=on_node("sudo ipmitool sdr elist"),
        explains=("bmc.events",),
    )
