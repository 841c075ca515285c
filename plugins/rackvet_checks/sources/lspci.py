"""What lspci prints, with or without -n, -D and -vv."""

import re
from dataclasses import dataclass

from rackvet.api import Form

NVIDIA = "10de"
MELLANOX = "15b3"
_SLOT = r"((?:[0-9a-f]{4,8}:)?[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]) ([A-Z0-9][^:\n]{2,80}): (.+)"
LSPCI = Form("sudo lspci -vvv", _SLOT, typed=r"lspci(?: -[nDvxk]+)*(?: -[ds] ?\S+)?(?: *\|.*)?$")

_HEADING = re.compile(rf"^[ \t]{{0,8}}{_SLOT}", re.MULTILINE)
_CLASSES = {
    "VGA compatible controller": "0300",
    "3D controller": "0302",
    "Ethernet controller": "0200",
    "Infiniband controller": "0207",
    "PCI bridge": "0604",
    "Bridge": "0680",
}
_VENDORS = {"NVIDIA": NVIDIA, "Mellanox": MELLANOX}
_NAMED_DEVICES = {"BlueField-3 integrated": "a2dc", "BlueField-2 integrated": "a2d6", "BlueField integrated": "a2d2"}


@dataclass(frozen=True)
class Function:
    address: str  # as sysfs writes it
    class_code: str  # the first four digits
    vendor: str  # the ids are empty where lspci gave a name that does not matter here
    device: str
    answers: bool
    is_mapped: bool  # the firmware found room for its memory
    width: int | None  # of its link; lspci shows links and ACS only to root, with -vv
    max_width: int | None
    buses: range  # those behind it, if it is a bridge
    redirects: bool  # ACS sends the traffic between its peers up to the CPU

    @property
    def is_gpu(self) -> bool:
        return self.vendor == NVIDIA and self.class_code.startswith("03")

    def leads_to(self, other: "Function") -> bool:
        domain, bus, _ = other.address.split(":")
        return self.address.startswith(f"{domain}:") and int(bus, 16) in self.buses


def parse_lspci(text: str) -> list[Function]:
    _, *parts = _HEADING.split(text)
    return [_function(*parts[start : start + 4]) for start in range(0, len(parts), 4)]


def _function(address: str, kind: str, name: str, details: str) -> Function:
    class_code = re.search(r"(?:^|\[)([0-9a-f]{4})\]?$", kind)
    ids = re.search(r"(?:^|\[)([0-9a-f]{4}):([0-9a-f]{4})\b", name)
    unnamed = re.search(r"Device ([0-9a-f]{4})", name)
    device = unnamed[1] if unnamed else next((id_ for words, id_ in _NAMED_DEVICES.items() if words in name), "")
    widths = (re.search(rf"{line}:.{{0,80}}?Width x(\d{{1,2}})[, \n]", details) for line in ("LnkSta", "LnkCap"))
    width, max_width = (int(found[1]) if found else None for found in widths)
    buses = re.search(r"secondary=([0-9a-f]{2}), subordinate=([0-9a-f]{2})", details)
    return Function(
        address if address.count(":") == 2 else f"0000:{address}",
        class_code[1] if class_code else _CLASSES.get(kind, ""),
        ids[1] if ids else _VENDORS.get(name.partition(" ")[0], ""),
        ids[2] if ids else device,
        "(rev ff)" not in name and "Unknown header type 7f" not in details,
        "Memory at <unassigned>" not in details,
        width,
        max_width,
        range(int(buses[1], 16), int(buses[2], 16) + 1) if buses else range(0),
        bool(re.search(r"ACSCtl:.{0,80}(?:SrcValid|ReqRedir|CmpltRedir)\+", details)),
    )
