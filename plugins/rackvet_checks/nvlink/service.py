"""What Fabric Manager and IMEX share: each is a systemd unit, or else a process in a container."""

import re
from dataclasses import dataclass

from rackvet.api import Evidence, NodeView, Result
from rackvet_checks.nvlink.booting import allow_for_boot


@dataclass(frozen=True)
class Service:
    state: str | None  # systemd's word, "not installed", or None if systemd did not answer
    starts_at_boot: bool
    has_process: bool  # looked for only when the unit is not active
    version: str | None

    def allow_for_start(self, node: NodeView, boot_grace: float, problem: Result) -> Result:
        """A unit that has failed gets no grace."""
        return allow_for_boot(node, boot_grace, problem) if self.state in ("activating", "inactive") else problem


def ask_about(unit: str, properties: str, process: str) -> str:
    """Shell for `parse_service`. The kernel cuts a process's name to 15 letters."""
    find = f'grep -qsx {process[:15]} "$SYSROOT"/proc/[0-9]*/comm && echo process'
    return f"""\
unit=$(systemctl show {properties} {unit}.service)
echo "$unit"
case $unit in *ActiveState=active*) ;; *) {find} ;; esac
"""


def parse_service(evidence: Evidence) -> Service:
    lines = evidence.stdout.splitlines()
    unit = dict(line.strip().partition("=")[::2] for line in lines)
    state = "not installed" if unit.get("LoadState") == "not-found" else unit.get("ActiveState")
    version = re.search(r"(?:Fabric Manager|IMEX) version is *: *(\d+(?:\.\d+)+)", evidence.stdout)
    return Service(state, unit.get("UnitFileState") == "enabled", "process" in lines, version[1] if version else None)
