"""The loaded NVIDIA kernel module."""

from dataclasses import dataclass

from rackvet.api import Blind, Evidence, Probe
from rackvet_checks.sources.versions import find_version


@dataclass(frozen=True)
class KernelModule:
    version: str
    is_open: bool  # otherwise proprietary


def parse_module(evidence: Evidence) -> KernelModule | None:
    """None when no module is loaded."""
    if evidence.stdout.strip() == "not loaded":
        return None
    line, complete, _ = evidence.stdout.partition("\n")
    version = find_version(line)
    if not (complete and version and line.startswith("NVRM version:")):
        raise Blind("the version of the loaded NVIDIA kernel module could not be read")
    return KernelModule(version, "Open Kernel Module" in line)


# The file holds a fixed text, so it answers even when the driver hangs.
KERNEL_MODULE = Probe(
    "nvidia-module",
    """\
file="$SYSROOT/proc/driver/nvidia/version"
if [ -e "$file" ]; then cat "$file"; else echo "not loaded"; fi
""",
    parse_module,
)
