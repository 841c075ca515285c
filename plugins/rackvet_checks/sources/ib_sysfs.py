"""The RDMA ports as sysfs shows them, and the rule that picks those of the compute fabric."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from rackvet.api import Blind, Component, Evidence, Form, NodeView, Probe, is_shortened
from rackvet_checks.sources.ibstat import DEVINFO, IBSTAT, IBSTATUS, as_sysfs
from rackvet_checks.sources.pci import ADDRESS

INFINIBAND = "InfiniBand"
ETHERNET = "Ethernet"
WANTED = "It has to be the whole output, with its last line break, of: grep -rs . /sys/class/infiniband/*/"
_STATES = {"0: NOP", "1: DOWN", "2: INIT", "3: ARMED", "4: ACTIVE", "5: ACTIVE_DEFER"}
_RATE = re.compile(r"([\d.]+) Gb/sec \((?:(\d+)X)?")
_SMI = re.compile(r"smi\d+")
_LINE = re.compile(r"^(?!grep: )(.*?)/infiniband/([^/\n]+)/+(?:ports/(\d+)/)?([\w/]+):(.*)", re.MULTILINE)


@dataclass(frozen=True)
class Port:
    device: str  # mlx5_4
    number: int
    state: str  # ACTIVE, INIT, ARMED or DOWN
    physical_state: str  # LinkUp, Polling, Disabled...
    link_layer: str
    rate: float | None  # Gb/s; a port that is down prints one too
    lanes: int | None
    firmware: str | None
    board_id: str | None
    guid: str | None
    address: str | None  # on the PCI bus
    nvlink_management: bool  # it leads to the node's own NVSwitches, not to the cluster
    can_query: bool  # a virtual machine's port may not ask a subnet manager anything
    counters: Mapping[str, int]
    smi_device: str | None = None  # an XDR adapter's twin, which carries only management packets
    card_guid: str | None = None  # ibstat gives no address, but the ports of one card share this

    @property
    def name(self) -> str:
        return self.device if self.number == 1 else f"{self.device}:{self.number}"

    @property
    def active(self) -> bool:
        return self.state == "ACTIVE"

    @property
    def linked(self) -> bool:
        return self.state != "DOWN"

    @property
    def card(self) -> str:
        return self.address.rpartition(".")[0] if self.address else self.card_guid or self.device

    @cached_property
    def component(self) -> Component:
        guid = self.guid if self.number == 1 else self.guid and f"{self.guid}/{self.number}"
        return Component("port", self.name, id=guid)

    @property
    def adapter(self) -> Component:
        return Component("adapter", self.device, id=self.guid, address=self.address)


def parse_ports(evidence: Evidence) -> list[Port]:
    """Reads the probe's output, and also ibstat, ibstatus or a plain `grep -r .` of the same folders.

    An smiN device shows the four planes of its twin's one port, so it adds no ports.
    """
    text = evidence.stdout
    if listing := as_sysfs(text):
        text = listing[0]
    lines = text.splitlines()
    marked = "begin" in lines
    if not text.endswith("\n") or (marked and "end" not in lines):
        raise Blind("the list of RDMA ports is empty or cut short", WANTED)
    devices: dict[str, dict[str, str]] = defaultdict(dict)
    ports: dict[tuple[str, int], dict[str, str]] = defaultdict(dict)
    for parent, device, number, key, value in _LINE.findall(text):
        (ports[device, int(number)] if number else devices[device])[key] = value.strip()
        if ":" in parent and ADDRESS.fullmatch(address := parent.rpartition("/")[2]):
            devices[device]["address"] = address
    twins = {devices.pop(name).get("address"): name for name in list(devices) if _SMI.fullmatch(name)}
    ports = {port: files for port, files in ports.items() if not _SMI.fullmatch(port[0])}
    if not (ports or marked):
        raise Blind("the output lists no RDMA port", WANTED)
    if unread := devices.keys() - {device for device, _ in ports}:
        raise Blind(f"the ports of {min(unread)} could not be read", WANTED)
    in_order = sorted(ports, key=lambda port: (len(port[0]), port))
    return [_port(device, number, devices[device], ports[device, number], twins) for device, number in in_order]


def _port(
    device: str, number: int, adapter: Mapping[str, str], files: Mapping[str, str], twins: Mapping[str | None, str]
) -> Port:
    if files.get("state") not in _STATES or files.get("link_layer") not in (INFINIBAND, ETHERNET):
        raise Blind(f"the state of {device} could not be read", WANTED)
    rate = _RATE.match(files.get("rate", ""))
    address = adapter.get("address") or None
    smi_device = address and twins.get(address)
    return Port(
        device,
        number,
        state=files["state"].partition(": ")[2],
        physical_state=files.get("phys_state", "").partition(": ")[2],
        link_layer=files["link_layer"],
        rate=float(rate[1]) if rate else None,
        lanes=int(rate[2]) if rate and rate[2] else None,
        firmware=adapter.get("fw_ver"),
        board_id=adapter.get("board_id"),
        guid=adapter.get("node_guid"),
        address=address,
        nvlink_management="nvlink_management" in adapter,
        can_query=files.get("has_smi") != "0" or bool(smi_device),
        counters={key[9:]: int(value) for key, value in files.items() if key[:9] == "counters/" and value.isdecimal()},
        smi_device=smi_device,
        card_guid=None if adapter.get("board_id") else adapter.get("sys_image_guid"),
    )


def unread_device(node: NodeView) -> str | None:
    """One that a saved ibstat names, but breaks off at."""
    listing = as_sysfs(node.evidence(IB_SYSFS).stdout) if node.now is None else None
    return listing[1] if listing else None


def may_be_cut(node: NodeView, wanted: int) -> bool:
    """Whether a saved listing's lack of ports may be its own, as with `ibstat mlx5_0`."""
    text = node.evidence(IB_SYSFS).stdout
    if node.now is not None:
        return False
    return bool(
        is_shortened(text) or unread_device(node) or (as_sysfs(text) and 2 * len(node.read(IB_SYSFS)) <= wanted)
    )


def cluster_ports(ports: Sequence[Port], link_layer: str = INFINIBAND) -> list[Port]:
    return [port for port in ports if port.link_layer == link_layer and not port.nvlink_management]


def compute_ports(node: NodeView, link_layer: str = INFINIBAND) -> list[Port]:
    """The ports that carry the GPUs' traffic, in the order of their names.

    Names move when a card is added or lost, so the hardware decides first: a DGX has single-port cards for compute and
    dual-port cards for storage. If that leaves more than the profile counts, the cards' part numbers decide, then
    the profile's names, and last the best links.
    """
    every = node.read(IB_SYSFS)
    ports = cluster_ports(every, link_layer)
    names = node.profile["compute_devices"] or ()
    wanted = node.profile["compute_ports"]
    ports_on = Counter(port.card for port in every)
    alone = [port for port in ports if ports_on[port.card] == 1]
    if 2 * len(alone) > (wanted or len(ports)):
        ports = alone
    for board_id, alike in Counter(port.board_id for port in ports).items():
        if board_id and alike == wanted and 2 * alike > len(ports):
            return [port for port in ports if port.board_id == board_id]
    named = [port for port in ports if port.device in names]
    if names and len(named) == (len(names) if wanted is None else wanted):
        return named
    return ports if wanted is None else best_ports(ports, wanted)


def best_ports(ports: Sequence[Port], count: int) -> list[Port]:
    """Leaves out the spare ports: those that are down, then the slowest."""
    best = sorted(ports, key=lambda port: (not port.linked, not port.active, -(port.rate or 0)))[:count]
    return [port for port in ports if port in best]


# Shell for a loop over /sys/class/infiniband/*: sets $address and succeeds, unless $1 is a virtual function of a card
# on this host. The NVLink bridge is a card with four InfiniBand functions, or one with a mark that only root can read.
ADAPTER_FUNCTIONS = """\
locate() {
  [ -d "$1" ] && [ ! -e "$1/device/physfn" ] || return
  address= card=
  if cd -P "$1/device" 2>/dev/null; then address=${PWD##*/} card=${PWD%.?}; fi
}
is_smi() { case ${1##*/} in smi[0-9]*) ;; *) false ;; esac; }
is_nvlink_bridge() {
  [ -d "$card.1" ] && read -r layer <"$1/ports/1/link_layer" && [ "$layer" = InfiniBand ] || return
  { [ -d "$card.3" ] && [ ! -e "$card.3/physfn" ]; } || { [ -r "$card.0/vpd" ] && grep -qs SW_MNG "$card".[01]/vpd; }
}
"""

# Reading the NVLink bridge's counters floods the kernel log.
IB_SYSFS = Probe(
    "ib-sysfs",
    ADAPTER_FUNCTIONS
    + """\
[ -d "$SYSROOT/sys/class" ] || exit
echo begin
for adapter in "$SYSROOT"/sys/class/infiniband/*; do
  locate "$adapter" || continue
  name=class/infiniband/${adapter##*/}
  echo "$name/address:$address"
  cd "$SYSROOT/sys" || exit
  is_smi "$adapter" && continue
  if is_nvlink_bridge "$adapter"; then echo "$name/nvlink_management:1"; counters=; else
    counters="link_downed link_error_recovery symbol_error port_rcv_errors port_xmit_discards
      local_link_integrity_errors excessive_buffer_overrun_errors"
  fi
  set -- "$@" "$name/fw_ver" "$name/board_id" "$name/node_guid"
  for port in "$name"/ports/*; do
    set -- "$@" "$port/state" "$port/phys_state" "$port/link_layer" "$port/rate" "$port/has_smi"
    for counter in $counters; do set -- "$@" "$port/counters/$counter"; done
  done
done
[ $# -eq 0 ] || grep -Hs . "$@"
echo end
""",
    parse_ports,
    forms=(
        IBSTAT,
        Form("grep -rs . /sys/class/infiniband/*/", r"\S{0,200}/infiniband/[\w.-]+/\S{1,100}:"),
        IBSTATUS,
        DEVINFO,
    ),
)
