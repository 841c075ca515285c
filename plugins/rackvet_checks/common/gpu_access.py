"""Which GPUs this login is kept from. Inside a job or a container, nvidia-smi lists only the others."""

from dataclasses import dataclass

from rackvet.api import Blind, Evidence, NodeView, Probe
from rackvet_checks.common.gpus import gpus_on_bus
from rackvet_checks.sources.rows import lines_before_end

CONFINED_ADVICE = (
    "A Slurm job's device cgroup, which pam_slurm_adopt also puts on an SSH login, or a container hides the others. "
    "Look from outside it: log in as root or as an account that pam_access exempts from pam_slurm_adopt, or give the "
    "job or container every GPU."
)


@dataclass(frozen=True)
class DeviceFiles:
    allowed: int
    denied: int
    is_private: bool  # a container has a /dev of its own, with only its GPUs in it


def parse_device_files(evidence: Evidence) -> DeviceFiles:
    rows = lines_before_end(evidence, "the GPUs' device files could not be listed")
    mounts = [row for row in rows if row.startswith("mount ")]
    return DeviceFiles(rows.count("allowed"), rows.count("denied"), mounts[-1:] == ["mount tmpfs"])


# The kernel answers `test -r` from the device cgroup, for root too, and never calls the driver. So a sick GPU's file
# stays readable.
GPU_DEVICE_FILES = Probe(
    "gpu-device-files",
    """\
for file in "$SYSROOT"/dev/nvidia[0-9]*; do
  if [ -r "$file" ]; then echo allowed; elif [ "${file%\\*}" = "$file" ]; then echo denied; fi
done
sed -n 's|^[^ ]* /dev \\([^ ]*\\) .*|mount \\1|p' "$SYSROOT/proc/mounts"
echo end
""",
    parse_device_files,
)


def withheld_gpus(node: NodeView) -> int:
    """How many there are that nvidia-smi could not list here, however healthy."""
    files = node.get(GPU_DEVICE_FILES)
    if files is None:
        return 0
    on_bus = len(gpus_on_bus(node) or ())
    return max(files.denied, on_bus - files.allowed if files.is_private else 0)


def require_whole_node(node: NodeView) -> None:
    if withheld_gpus(node):
        raise Blind("a job or container keeps this login from some GPUs", CONFINED_ADVICE, code="confined")
