"""A simulated node's Redfish resources: laid out as on a DGX H100, or as on a GB200 tray if it has no power supply."""

from datetime import datetime, timezone
from typing import Any

from rackvet_sim.node import SimNode
from rackvet_sim.parts import bmc

ROOT = "/redfish/v1"
SYSTEM = f"{ROOT}/Systems/DGX"
RESET = f"{SYSTEM}/Actions/ComputerSystem.Reset"
RESET_TYPES = ("On", "ForceOff")  # a DGX H100 may refuse PowerCycle
CHASSIS = f"{ROOT}/Chassis/DGX"
MANAGER = f"{ROOT}/Managers/BMC"
READING_TYPES = {"degrees C": ("Temperature", "Cel"), "RPM": ("Rotational", "RPM"), "Volts": ("Voltage", "V")}


class Tree(dict[str, Any]):
    """Resources by path. Both methods return a link to what they added."""

    def add(self, path: str, **fields: Any) -> dict[str, str]:
        name = path.rpartition("/")[2]
        self[path] = {"@odata.id": path, "Id": name, "Name": name, **fields}
        return {"@odata.id": path}

    def collect(self, path: str, members: list[Any]) -> dict[str, str]:
        return self.add(path, **{"Members": members, "Members@odata.count": len(members)})


def resources(node: SimNode) -> Tree:
    tree = Tree()
    cooling_and_power = _air_cooled(tree, node) if node.model.psus else _liquid_cooled(tree, node)
    sensors = tree.collect(f"{CHASSIS}/Sensors", [_sensor(tree, sensor) for sensor in bmc.sensors(node)])
    chassis = tree.add(CHASSIS, ChassisType="RackMount", Status=_status(), Sensors=sensors, **cooling_and_power)
    gpus = [
        tree.add(f"{ROOT}/Chassis/HGX_GPU_{gpu.index}", ChassisType="Module", Status=_status()) for gpu in node.gpus
    ]
    manager = tree.add(
        MANAGER,
        FirmwareVersion=bmc.FIRMWARE,
        DateTime=_stamp(node.now + bmc.CLOCK_AHEAD),
        LogServices=_logs(tree, node),
    )
    reset_info = tree.add(
        f"{SYSTEM}/ResetActionInfo", Parameters=[{"Name": "ResetType", "AllowableValues": list(RESET_TYPES)}]
    )
    system = tree.add(
        SYSTEM,
        Model=node.model.product,
        SerialNumber=f"1660000{node.number:06d}",
        PowerState="Off" if node.has("node-down") else "On",
        Status=_status(),
        Actions={"#ComputerSystem.Reset": {"target": RESET, "@Redfish.ActionInfo": reset_info["@odata.id"]}},
        Links={"Chassis": [chassis], "ManagedBy": [manager]},
    )
    baseboard = tree.add(f"{ROOT}/Systems/HGX_Baseboard_0", Status=_status())
    tree.add(
        ROOT,
        Systems=tree.collect(f"{ROOT}/Systems", [system, baseboard]),
        Chassis=tree.collect(f"{ROOT}/Chassis", [*gpus, chassis]),
        Managers=tree.collect(f"{ROOT}/Managers", [manager]),
    )
    return tree


def _air_cooled(tree: Tree, node: SimNode) -> dict[str, Any]:
    def listed(unit: str, key: str, **more: str) -> list[dict[str, Any]]:
        found = (sensor for sensor in bmc.sensors(node) if sensor.unit == unit)
        return [{"Name": s.name, key: s.reading, "Status": _status(s.critical), **more} for s in found]

    bays = f"{CHASSIS}/PowerSubsystem/PowerSupplies"
    # As on the real machine, a power supply has no Status of its own.
    supplies = [tree.add(f"{bays}/PSU{n}", SerialNumber=f"PS{node.number:05d}{n:02d}") for n in range(node.model.psus)]
    return {
        "Thermal": tree.add(
            f"{CHASSIS}/Thermal",
            Temperatures=listed("degrees C", "ReadingCelsius"),
            Fans=listed("RPM", "Reading", ReadingUnits="RPM"),
        ),
        "Power": tree.add(f"{CHASSIS}/Power", Voltages=listed("Volts", "ReadingVolts")),
        "PowerSubsystem": tree.add(
            f"{CHASSIS}/PowerSubsystem",
            PowerSupplies=tree.collect(bays, supplies),
            PowerSupplyRedundancy=[{"MinNeededInGroup": 1, "Status": _status()}],
        ),
    }


def _liquid_cooled(tree: Tree, node: SimNode) -> dict[str, Any]:
    leaks = f"{CHASSIS}/ThermalSubsystem/LeakDetection"
    detectors = [
        tree.add(f"{leaks}/LeakDetectors/LeakDetector_{side}_{place}", DetectorState="OK", Status=_status())
        for side in (0, 1)
        for place in ("ColdPlate", "Manifold")
    ]
    if node.has("leak"):  # as on a real tray, their parent stays OK
        tree[detectors[2]["@odata.id"]] |= {"DetectorState": "Critical", "Status": _status(critical=True)}
    detection = tree.add(leaks, Status=_status(), LeakDetectors=tree.collect(f"{leaks}/LeakDetectors", detectors))
    return {"ThermalSubsystem": tree.add(f"{CHASSIS}/ThermalSubsystem", LeakDetection=detection)}


def _sensor(tree: Tree, sensor: bmc.Sensor) -> dict[str, str]:
    kind, units = READING_TYPES.get(sensor.unit, ("Power", "W"))
    path = f"{CHASSIS}/Sensors/{sensor.name}"
    return tree.add(path, Reading=sensor.reading, ReadingType=kind, ReadingUnits=units, Status=_status(sensor.critical))


def _logs(tree: Tree, node: SimNode) -> dict[str, str]:
    log = f"{MANAGER}/LogServices/SEL"
    entries = [
        {
            "@odata.id": f"{log}/Entries/{number}",
            "Id": str(number),
            "Created": _stamp(event.time),
            "EntryCode": "Assert",
            "Message": f"{event.sensor}: {event.text}",
            "SensorType": event.sensor_type,
            "Severity": "Critical" if event.critical else "OK",
        }
        for number, event in enumerate(bmc.events(node), 1)
    ]
    listed = tree.collect(f"{log}/Entries", entries)
    service = tree.add(log, Entries=listed, OverWritePolicy="WrapsWhenFull", MaxNumberOfRecords=bmc.LOG_ENTRIES)
    return tree.collect(f"{MANAGER}/LogServices", [service])


def _status(critical: bool = False) -> dict[str, str]:
    return {"State": "Enabled", "Health": "Critical" if critical else "OK"}


def _stamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat(timespec="seconds")
