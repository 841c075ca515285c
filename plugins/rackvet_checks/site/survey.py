"""What `rackvet init` learns of each node. The shape of the rows is described in rackvet.adopt.norms."""

import re
from collections.abc import Callable, Iterator, Sequence
from ipaddress import IPv4Address
from typing import Any

from rackvet.api import Blind, Evidence, Exhibit, Fact, NodeView, Outcomes, Peer, Probe, check, ok, unknown
from rackvet_checks.common.gpu_access import GPU_DEVICE_FILES, require_whole_node
from rackvet_checks.host.interfaces import is_up, parse_interfaces
from rackvet_checks.host.mounts import mounts_probe
from rackvet_checks.software.fleet_versions import VERSION_PROBES, Pins, installed_on
from rackvet_checks.sources.ib_sysfs import ETHERNET, IB_SYSFS, INFINIBAND, cluster_ports, compute_ports
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI

Items = dict[str, Any]
_PLAIN = re.compile(r"[\w /.+@-]+")  # a runbook would read {{ in a name as a variable

MOUNTS = mounts_probe((), 10)
# Cards and bonds only. The USB link to the BMC is left out, since it is named after its own address.
INTERFACES = Probe(
    "all-interfaces",
    """\
cd "$SYSROOT/sys/class/net" || exit
for name in *; do
  case $name in enx* | usb*) continue ;; esac
  [ -e "$name/device" ] || [ -e "$name/bonding" ] || continue
  set -- "$@" "$name/operstate" "$name/carrier" "$name/speed" "$name/mtu" "$name/bonding/slaves"
done
[ $# -eq 0 ] || grep -Hs . "$@"
echo end
""",
    parse_interfaces,
)


def parse_bmc_address(evidence: Evidence) -> str | None:
    (address,) = map(IPv4Address, re.findall(r"^IP Address +: *(\S+)", evidence.stdout, re.MULTILINE))
    return None if address.is_unspecified else str(address)


# The rest of the output holds the SNMP community, so it stays on the node.
BMC_ADDRESS = Probe(
    "bmc-address",
    "as_root ipmitool lan print | grep -m 1 '^IP Address  *:'",
    parse_bmc_address,
    root=("ipmitool lan print",),
    lane="ipmi",
)


def _mounts(node: NodeView) -> Items:
    mounts = {path: mount for path, mount in node.read(MOUNTS).mounts.items() if _PLAIN.fullmatch(path + mount.type)}
    return {f"mount {path}": [{"path": path, "type": mount.type}] for path, mount in mounts.items()}


def _interfaces(node: NodeView) -> Items:
    files = node.read(INTERFACES)
    bonded = {member for own in files.values() for member in own.get("bonding/slaves", "").split()}
    items = {}
    for name, own in files.items():
        if is_up(own) and name not in bonded and _PLAIN.fullmatch(name):
            speed = int(own["speed"]) / 1000 if own.get("speed", "").isdecimal() else 0
            members = len(own.get("bonding/slaves", "").split())
            settings = {"speed": _whole(speed), "mtu": int(own.get("mtu", 0)), "members": members}
            items[f"interface {name}"] = {name: {key: value for key, value in settings.items() if value}}
    return items


def _versions(node: NodeView) -> Items:
    items = {}
    for found in installed_on(node, Pins()):
        if len(found.versions) == 1:
            (version,) = found.versions
            items[found.name] = {found.key: {found.board: version} if found.board else version}
    return items


def _link_layer(node: NodeView) -> str:
    """Ethernet only where the model has compute ports, and none of the node's ports is InfiniBand."""
    ports = node.read(IB_SYSFS)
    return ETHERNET if node.profile["compute_ports"] and ports and not cluster_ports(ports) else INFINIBAND


def _roce(node: NodeView) -> Items:
    return {"RoCE": True} if _link_layer(node) == ETHERNET else {}


def _gpus(node: NodeView) -> Items:
    require_whole_node(node)
    return {"GPUs": {"gpus": len(node.read(NVIDIA_SMI).present)}}


def _compute_ports(node: NodeView) -> Items:
    active = [port for port in compute_ports(node, _link_layer(node)) if port.active]
    if not active:
        return {}
    rate = _whole(min(port.rate or 0 for port in active))
    return {"active compute ports": {"compute_ports": len(active)}, "compute rate": {"compute_rate": rate}}


def _other_ports(node: NodeView) -> Items:
    compute = compute_ports(node, _link_layer(node))
    ports = [port for port in node.read(IB_SYSFS) if port.active and not port.nvlink_management and port not in compute]
    return {f"storage or management port {port.name}": f"{port.link_layer}, {port.rate or 0:g} Gb/s" for port in ports}


def _bmc(node: NodeView) -> Items:
    address = node.get(BMC_ADDRESS)
    return {"BMC address": {"bmc_host": address}} if address else {}


def _whole(number: float) -> float:
    return int(number) if number == int(number) else number


_TOPICS: list[tuple[str, str, str, Callable[[NodeView], Items]]] = [
    ("profile", "", "GPUs", _gpus),
    ("profile", "", "compute ports", _compute_ports),
    ("remark", "", "other ports", _other_ports),
    ("declared", "ib.ports", "roce", _roce),
    ("declared", "host.mounts", "mounts", _mounts),
    ("declared", "net.interfaces", "network_interfaces", _interfaces),
    ("pinned", "fleet.versions", "pins", _versions),
    ("host", "", "BMC", _bmc),
]


def _rows(peers: Sequence[Peer[dict[str, Any]]]) -> Iterator[Exhibit]:
    yield Exhibit("survey", [{"node": peer.node, "profile": peer.profile, **peer.fact} for peer in peers])


@check("site.survey", probes=[INTERFACES, MOUNTS, BMC_ADDRESS, GPU_DEVICE_FILES, *VERSION_PROBES], fleet=_rows)
def survey(node: NodeView) -> Outcomes:
    """Lists a node's GPUs, ports, mounts, interfaces, versions and BMC address for `rackvet init`. Judges nothing."""
    for kind, check_name, topic, read in _TOPICS:
        try:
            yield Fact({"kind": kind, "check": check_name, "topic": topic, "items": read(node)})
        except Blind as blind:
            yield unknown(str(blind), advice=blind.advice)
    yield ok("surveyed")
