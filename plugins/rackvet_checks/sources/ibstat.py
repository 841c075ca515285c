"""What ibstat, ibstatus and ibv_devinfo print, turned into the lines of sysfs, so that all give one record."""

import re

from rackvet.api import Form, is_shortened

_DEVICE = r"(?:CA:? '|hca_id:\s+)([\w.-]{1,64})'? *$|Infiniband device '([\w.-]{1,64})' port (\d{1,3}) status:"
IBSTAT = Form(
    "ibstat", r"CA:? '[\w.-]+' *$|ibpanic: .*stat of IB device", typed=r"ibstat(?: output| +mlx\S*.*| *\|.*)?$"
)
IBSTATUS = Form("ibstatus", r"Infiniband device '[\w.-]+' port \d+ status:", typed=r"ibstatus\b")
DEVINFO = Form("ibv_devinfo", r"hca_id:[ \t]+[\w.-]+ *$", typed=r"ibv_devinfo(?: -[vdi]\b.*)?$")

_STATES = {"Down": "1: DOWN", "Initializing": "2: INIT", "Armed": "3: ARMED", "Active": "4: ACTIVE"}
_OF_THE_ADAPTER = {"Firmware version": "fw_ver", "Node GUID": "node_guid", "System image GUID": "sys_image_guid"}
_OF_THE_ADAPTER |= {name: name for name in _OF_THE_ADAPTER.values()}
_FIELD = re.compile(r"([A-Za-z][\w ]{0,30}):\s*(.*)")


def _port_file(key: str, value: str) -> tuple[str, str] | None:
    return {
        "State": ("state", _STATES.get(value, value)),
        "Physical state": ("phys_state", f"0: {value}"),
        "Rate": ("rate", f"{value.partition(' ')[0]} Gb/sec ("),
        "Link layer": ("link_layer", value),
        "state": ("state", re.sub(r"PORT_(\w+) \((\d)\)", r"\2: \1", value)),
        "phys state": ("phys_state", value),
        "rate": ("rate", value),
        "link_layer": ("link_layer", value),
    }.get(key)


_Port = tuple[str, str, dict[str, str]]  # the device, the port's number, and its files


def _read(text: str) -> tuple[dict[str, dict[str, str]], list[_Port]]:
    adapters: dict[str, dict[str, str]] = {}
    ports: list[_Port] = []
    device = ""
    for line in map(str.strip, text.splitlines()):
        if named := re.match(_DEVICE, line):
            device = named[1] or named[2]
            adapters.setdefault(device, {})
            ports += [(device, named[3], {})] if named[3] else []
        elif line.startswith("..."):  # what follows may be another device's
            device = ""
        elif device and (field := _FIELD.match(line)):
            key, value = field.groups()
            if number := re.fullmatch(r"[Pp]ort (\d{1,3}) ?", f"{key} {value}"):
                ports.append((device, number[1], {}))
            elif key in _OF_THE_ADAPTER:
                guid = ":".join(re.findall("....", value[2:])) if value.startswith("0x") else None
                adapters[device][_OF_THE_ADAPTER[key]] = guid or value
            elif ports and ports[-1][0] == device and (file := _port_file(key, value)):
                ports[-1][2].setdefault(*file)
    return adapters, ports


def as_sysfs(text: str) -> tuple[str, str | None] | None:
    """The lines of the ports that are described in full, and the name of a device that is not. None for other text."""
    if not any(word in text for word in ("CA", "Infiniband device", "hca_id")):  # spares a large audit the loop
        return None
    adapters, ports = _read(text)
    if not adapters:
        return None
    whole = [port for port in ports if port[2].get("link_layer") in ("InfiniBand", "Ethernet") and "state" in port[2]]
    whole.sort(key=lambda port: port[2]["state"] != "4: ACTIVE")  # of a port that is listed twice, the fault counts
    lines = [
        f"class/infiniband/{device}/{path}:{value}\n"
        for device, number, files in whole
        for path, value in (*adapters[device].items(), *((f"ports/{number}/{k}", v) for k, v in files.items()))
    ]
    unread = sorted(adapters.keys() - {device for device, _, _ in whole}) or [port[0] for port in ports[len(whole) :]]
    panic = re.search(r"stat of IB device '([\w.-]{1,64})' failed", text)
    return "".join(lines), panic[1] if panic else None if is_shortened(text) else next(iter(unread), None)
