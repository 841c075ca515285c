"""Temperatures, fans, voltages, leak detectors, and the boards that report their own health."""

import re

from rackvet.api import Action, Blind, NodeView, Outcomes, Result, check, fail, ok, on_node, skip, warn
from rackvet_checks.bmc.probes import BMC_LOGIN, SENSOR_PROBES, is_powered_off, read_or_skip
from rackvet_checks.bmc.records import Health, Sensor

BATTERY = re.compile("VBAT|BATT", re.IGNORECASE)  # it only keeps the clock while the node is unplugged


@check("bmc.sensors", probes=[*SENSOR_PROBES, BMC_LOGIN])
def sensors(node: NodeView) -> Outcomes:
    """No sensor of the BMC is in alarm, and no leak detector is wet.

    Each sensor is judged by its own state, since a BMC's overall health can say OK above a critical one. A critical
    sensor or any leak fails. A sensor in its warning range, a latched fault state, a flat clock battery or a board
    that reports bad health warns. Absent sensors are ignored, a power supply's are left to bmc.power, and only leak
    detectors count on a node that is powered off. With no bmc_host, ipmitool is tried on the node.
    """
    readings = read_or_skip(node, SENSOR_PROBES)
    if isinstance(readings, Result):
        yield readings
        return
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
                subject=part.name,
                observed=part.reading,
                action=Action.INSPECT_HARDWARE,
                advice="The state can outlast its cause, so see whether the other checks agree. If it survives a "
                "power cycle, send the vendor the BMC's event log.",
                explains=("bmc.events",),
            )
    if readings.sensors_missed or not readings.sensors:
        raise Blind(
            "the BMC's sensors could not all be read: " + (readings.sensors_missed or "it lists none with a state"),
            "A BMC that has just restarted needs some minutes; if it lasts, reset the BMC.",
        )
    yield ok("no sensor is in alarm", observed=len(readings.sensors) + len(readings.leak_detectors))


def _leak(detector: Sensor) -> Result:
    return fail(
        "a leak detector is in alarm",
        subject=detector.name,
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
        subject=sensor.name,
        observed=sensor.reading,
        action=Action.INSPECT_HARDWARE,
        advice="For a temperature, check the inlet air, blocked vents and the neighbouring nodes. Reseat a stopped fan "
        "and replace it if it stays so. For a voltage or a fault state, call the vendor with the BMC's event log.",
        command=on_node("sudo ipmitool sdr elist"),
        explains=("bmc.events",),
    )
