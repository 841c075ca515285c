"""What every node has: an identity, a boot, and a sudo that never reaches the real one."""

from rackvet_sim.node import Fault, SimNode

FAULTS = [
    Fault("node-down", "the node is powered off and refuses connections", "node.reachable"),
]


def install(node: SimNode) -> None:
    node.file("/sys/class/dmi/id/product_name", f"{node.model.product}\n")
    node.file("/sys/class/dmi/id/bios_version", "1.5.3\n")
    node.file("/proc/sys/kernel/random/boot_id", f"{node.boot_id}\n")
    node.file("/proc/uptime", f"{node.now - node.booted:.2f} 0.00\n")
    node.respond("sudo", "-n -l *", "exit 0")
    node.respond("sudo", "-n *", 'shift; exec "$@"')
    node.answer("hostname", "*", f"{node.name}\n")
