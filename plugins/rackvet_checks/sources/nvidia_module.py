"""The loaded NVIDIA kernel module."""

import re
from dataclasses import dataclass

from rackvet.api import Blind, Evidence, Form, Probe
from rackvet_checks.sources.versions import find_version


@dataclass(frozen=True)
class KernelModule:
    version: str
    is_open: bool  # otherwise proprietary


def parse_module(evidence: Evidence) -> KernelModule | None:
    """None when no module is loaded."""
    if "not loaded" in evidence.stdout.splitlines():
        return None
    banner = re.search(r"^NVRM version:.*\n", evidence.stdout, re.MULTILINE)
    if not (banner and (version := find_version(banner[0]))):
        raise Blind("the version of the loaded NVIDIA kernel module could not be read")
    return KernelModule(version, "Open Kernel Module" in banner[0])


# The file holds a fixed text, so it answers even when the driver hangs.
KERNEL_MODULE = Probe(
    "nvidia-module",
    """\
file="$SYSROOT/proc/driver/nvidia/version"
if [ -e "$file" ]; then cat "$file"; else echo "not loaded"; fi
""",
    parse_module,
    forms=(Form("cat /proc/driver/nvidia/version", "NVRM version: ", r"cat /proc/driver/nvidia/(?:\./)?version$"),),
)
