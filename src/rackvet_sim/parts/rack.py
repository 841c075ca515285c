"""A GB200 rack: IMEX on each tray, and what the kernel logs when a switch tray fails. nvidia-smi has the domain."""

from rackvet_sim.node import FAULTY_GPU, OLDER_DRIVER, Fault, SimNode
from rackvet_sim.parts.nvlink import DEAD_LINKS


def _fault(name: str, description: str, check: str, status: str = "fail", *implies: str) -> Fault:
    return Fault(name, description, check, status, implies, cluster_wide=name in _RACK_WIDE, only_on="gb200")


_RACK_WIDE = ("switch-tray-down", "rack-links-down")
FAULTS = [
    _fault("clique-split", "a tray is in another NVLink clique than its rack", "nvlink.domain"),
    _fault("zero-uuid", "a tray's NVLink cluster UUID is all zeros", "nvlink.domain"),
    _fault("fabric-unhealthy", "a tray's routes through the switches are unhealthy", "nvlink.fabric"),
    _fault("tray-pulled", "a tray is gone, so its rack is short", "nvlink.domain", "warn", "node-down"),
    _fault("imex-down", "IMEX has stopped", "nvlink.imex"),
    _fault("imex-old", "IMEX is older than the driver, and will not start", "nvlink.imex", "fail", "imex-down"),
    _fault("imex-peers-differ", "a tray's list of IMEX peers has a stale entry", "nvlink.imex"),
    _fault("imex-cut-off", "IMEX runs, but a firewall keeps its peers from it", "nvlink.imex"),
    _fault("imex-no-channel", "a tray has no IMEX channel", "nvlink.imex"),
    _fault("xid-149-peer", "a GPU logged that the other end of an NVLink failed", "gpu.xid"),
    _fault("rack-links-down", "the same two NVLinks are down on every GPU", "nvlink.links"),
    _fault("switch-tray-down", "a switch tray died, and every GPU logged it", "gpu.xid", "fail", "rack-links-down"),
    _fault("leak", "a cold plate's leak detector is wet", "bmc.sensors"),
]

_STALE_PEER = "198.51.100.254"
_LEGEND = """\
Connectivity Table Legend:
I - Invalid - Node wasn't reachable, no connection status available
N - Never Connected
!M! - Node map mismatch, communication disabled.
C - Connected - Ready for operation
"""


def install(node: SimNode) -> None:
    if node.rack:
        _imex(node)
        _link_errors(node)


def _address(node: SimNode, number: int) -> str:
    """From the range that is set aside for documents. Every rack has a management network of its own."""
    return f"198.51.100.{number - node.rack[0] + 1}"


def _imex(node: SimNode) -> None:
    peers = [_address(node, number) for number in node.rack] + [_STALE_PEER] * node.has("imex-peers-differ")
    node.file("/etc/nvidia-imex/nodes_config.cfg", "".join(f"{peer}\n" for peer in peers))
    node.file("/etc/nvidia-imex/config.cfg", "SERVER_PORT=50000\nIMEX_CMD_ENABLED=1\nIMEX_CMD_PORT=50005\n")
    local = ("127.0.0.1", _address(node, node.number))
    node.file("/proc/net/fib_trie", "Local:\n" + "".join(f"  |-- {one}\n     /32 host LOCAL\n" for one in local))
    if not node.has("imex-no-channel"):
        node.file("/dev/nvidia-caps-imex-channels/channel0", "")
    unit = f"ActiveState={'failed' if node.has('imex-down') else 'active'}\nUnitFileState=enabled\n"
    node.answer("systemctl", "show -p ActiveState -p UnitFileState nvidia-imex.service", unit)
    node.answer(
        "nvidia-imex", "--version", f"IMEX version is: {OLDER_DRIVER if node.has('imex-old') else node.driver}\n"
    )
    node.answer("nvidia-imex-ctl", "-N", _domain(node))


def _cell(node: SimNode, one: int, other: int) -> str:
    faults = {*node.everyones_faults.get(one, ()), *node.everyones_faults.get(other, ())}
    if faults & {"imex-down", "imex-old", "node-down", "tray-pulled"} or (one != other and "imex-cut-off" in faults):
        return "N"
    stale = ["imex-peers-differ" in node.everyones_faults.get(number, ()) for number in (one, other)]
    return "!M!" if stale[0] != stale[1] else "C"


def _domain(node: SimNode) -> str:
    members, rows = [], []
    for place, number in enumerate(node.rack):
        answers = _cell(node, node.number, number) != "N"
        address = f"* {_address(node, number)} *" if number == node.number else f"- {_address(node, number)}"
        state, version = ("READY", f" {node.driver}") if answers else ("UNAVAILABLE", "")
        members.append(f"Node #{place:<3} {address:<20} - {state:<20} - Version:{version}")
        cells = (_cell(node, number, other) if answers else "I" for other in node.rack)
        rows.append(f"{place:>8}       " + " ".join(f"{cell:^3}" for cell in cells).rstrip())
    down = sum("UNAVAILABLE" in member for member in members)
    state = "DOWN" if down == len(members) else "DEGRADED" if down else "UP"
    header = " Nodes From\\To " + " ".join(f"{place:^3}" for place in range(len(rows))).rstrip()
    return "\n".join([_LEGEND, "Nodes:", *members, "", header, *rows, f"Domain State: {state}", ""])


def _link_errors(node: SimNode) -> None:
    for fault, gpus, links in (
        ("switch-tray-down", node.gpus, DEAD_LINKS),
        ("xid-149-peer", [node.gpus[FAULTY_GPU]], (1,)),
    ):
        for gpu in gpus if node.has(fault) else ():
            xid = f"NVRM: Xid (PCI:{gpu.address.removesuffix('.0')}):"
            words = {link: f"0x{0x021405C6 | link << 13:08x}" + " 0x00000000" * 5 for link in links}  # reason 33
            lines = [f"{xid} 149, NETIR_LINK_EVT  Fatal   XC0 i0 Link {n:02d} ({words[n]})" for n in links]
            lines.append(f"{xid} 154, GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)")
            node.kernel_log += [(node.faults[fault], line) for line in lines]
