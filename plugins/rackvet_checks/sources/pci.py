"""The PCI bus as sysfs shows it, for the checks that count devices or follow their bridges."""

import re
from dataclasses import dataclass

from rackvet.api import Blind, Evidence, NotShown, Probe, is_shortened
from rackvet_checks.sources.alike import once_for_equal_output
from rackvet_checks.sources.lspci import LSPCI, Function, parse_lspci
from rackvet_checks.sources.rows import lines_before_end

NVIDIA = "10de"
MELLANOX = "15b3"
ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")


@dataclass(frozen=True)
class PciDevice:
    address: str  # 0000:1b:00.0
    class_code: str
    vendor: str
    device: str
    bridges: tuple[str, ...]  # above it, from the root port down

    @property
    def is_gpu(self) -> bool:
        return self.vendor == NVIDIA and self.class_code.startswith("03")


def _from_lspci(functions: list[Function], text: str) -> list[PciDevice]:
    ours = [one for one in functions if one.vendor in (NVIDIA, MELLANOX)]
    if is_shortened(text) or len(ours) == len(functions):
        raise NotShown("lspci's output is of a part of the bus")
    above = {
        one: tuple(bridge.address for bridge in functions if bridge.buses and bridge.leads_to(one)) for one in ours
    }
    return [PciDevice(one.address, f"{one.class_code}00", one.vendor, one.device, above[one]) for one in ours]


@once_for_equal_output
def parse_devices(evidence: Evidence) -> list[PciDevice]:
    """NVIDIA's and Mellanox's devices only."""
    if functions := parse_lspci(evidence.stdout):
        return _from_lspci(functions, evidence.stdout)
    lines = lines_before_end(evidence, "the PCI devices could not be listed")
    devices = []
    for row in (line for line in lines if line.startswith("0x")):
        class_code, vendor, device, path = row.split(maxsplit=3)
        *bridges, address = ADDRESS.findall(path)
        devices.append(PciDevice(address, class_code[2:], vendor[2:], device[2:], tuple(bridges)))
    if lines and not devices:
        raise Blind("the list of PCI devices was not recognised")
    return devices


# The kernel answers these three files from memory, so reading them touches no sick device.
PCI_DEVICES = Probe(
    "pci-devices",
    """\
for entry in "$SYSROOT"/sys/bus/pci/devices/*; do
  cd -P "$entry" && read -r class <class && read -r vendor <vendor && read -r device <device || continue
  case $vendor in 0x10de | 0x15b3) echo "$class $vendor $device /sys/${PWD##*/sys/}" ;; esac
  listed=yes
done
[ -z "$listed" ] || echo end
""",
    parse_devices,
    forms=(LSPCI,),
)
