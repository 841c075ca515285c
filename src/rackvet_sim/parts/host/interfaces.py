"""An in-band bond of two ports, and a storage interface."""

from rackvet_sim.node import Fault, SimNode

FAULTS = [
    Fault("net-down", "the storage interface is down", "net.interfaces"),
    Fault("bond-degraded", "one member of the in-band bond has lost its link", "net.interfaces", "warn"),
]

DECLARED = {
    "network_interfaces": {
        "bond0": {"speed": 200, "mtu": 9000, "members": 2},
        "ibp209s0f0": {"speed": 200, "mtu": 2044},
    }
}


def install(node: SimNode) -> None:
    degraded = node.has("bond-degraded")
    _interface(node, "enp209s0f1np1", 100, 9000, up=not degraded)
    _interface(node, "enp213s0f1np1", 100, 9000)
    _interface(node, "bond0", 100 if degraded else 200, 9000)
    node.file("/sys/class/net/bond0/bonding/slaves", "enp209s0f1np1 enp213s0f1np1\n")
    _interface(node, "ibp209s0f0", 200, 2044, up=not node.has("net-down"))


def _interface(node: SimNode, name: str, speed: int, mtu: int, *, up: bool = True) -> None:
    files = {"operstate": "up" if up else "down", "carrier": int(up), "speed": 1000 * speed if up else -1, "mtu": mtu}
    if not name.startswith("bond"):
        files["device/vendor"] = "0x15b3"
    for file, value in files.items():
        node.file(f"/sys/class/net/{name}/{file}", f"{value}\n")
