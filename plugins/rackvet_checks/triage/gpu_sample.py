"""The GPUs, once a second: nvidia-smi's readings, and DCGM's activity figures where it runs."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rackvet.api import Blind, Evidence, Probe
from rackvet_checks.sources.nvidia_operator import running_nvidia_smi
from rackvet_checks.sources.nvidia_smi import sysfs_address

PATIENCE = 6  # seconds past the sample's end, after which a sampling probe has hung

# One field that the driver lacks fails the whole query, so these are old ones, under their old names.
FIELDS = (
    "index,pci.bus_id,name,clocks_throttle_reasons.active,utilization.gpu,utilization.memory,memory.used,"
    "memory.total,clocks.sm,power.draw,enforced.power.limit,temperature.gpu,pcie.link.width.current,"
    "pcie.link.gen.current"
)
REASON_BITS = {
    "sw_power_cap": 0x04,
    "hw_slowdown": 0x08,
    "sw_thermal_slowdown": 0x20,
    "hw_thermal_slowdown": 0x40,
    "hw_power_brake_slowdown": 0x80,
}


class Reading(NamedTuple):
    """None where nvidia-smi has no value, as for the utilisation of a GPU in MIG mode."""

    at: float  # seconds into the sample
    reasons: int
    utilisation: float | None
    memory_utilisation: float | None
    memory_used: float | None
    memory_total: float | None
    clock: float | None
    power: float | None
    power_limit: float | None
    temperature: float | None
    pcie_width: float | None
    pcie_generation: float | None


@dataclass(frozen=True)
class Series:
    index: int
    address: str
    model: str
    readings: Sequence[Reading]


def _number(cell: str) -> float | None:
    return float(cell) if cell.replace(".", "", 1).isdecimal() else None


def parse_gpu_sample(evidence: Evidence) -> list[Series]:
    lines = evidence.stdout.splitlines()
    if lines[-1:] != ["end"]:
        raise Blind("the sample of the GPUs is empty or cut short", "Run nvidia-smi on the node.")
    found: dict[tuple[str, ...], list[Reading]] = defaultdict(list)
    began = float(re.findall(r"^at ([\d.]+)$", evidence.stdout, re.MULTILINE)[0])
    at, said = 0.0, evidence.stderr.strip().partition("\n")[0]
    for line in lines[:-1]:
        cells = line.split(", ")
        if re.fullmatch(r"at [\d.]+", line):
            at = float(line[3:]) - began
        elif len(cells) == FIELDS.count(",") + 1 and cells[0].isdecimal():
            reasons = int(cells[3], 16) if cells[3].startswith("0x") else 0
            found[tuple(cells[:3])].append(Reading(at, reasons, *map(_number, cells[4:])))
        else:  # such as the complaint about a lost GPU, between the rows of the others
            said = line.strip() or said
    if not found:
        raise Blind(f"nvidia-smi gave no readings: {said[:120]}".removesuffix(": "), "Run nvidia-smi on the node.")
    return [Series(int(index), sysfs_address(bus), model, rows) for (index, bus, model), rows in found.items()]


def gpu_sample(sample: float) -> Probe[list[Series]]:
    """/proc/uptime is only a stopwatch here. A slow nvidia-smi gives fewer readings, not a longer sample."""
    command = f"""\
command -v nvidia-smi >/dev/null || {{ echo 'nvidia-smi: not found' >&2; exit 127; }}
read -r now _ </proc/uptime
last=$((${{now%.*}}${{now#*.}} + {round(sample * 100) - 50}))
while :; do
  echo "at $now"
  [ "${{now%.*}}${{now#*.}}" -ge "$last" ] || sleep 1 &
  nvidia-smi --query-gpu={FIELDS} --format=csv,noheader,nounits
  wait
  [ "${{now%.*}}${{now#*.}}" -lt "$last" ] || break
  read -r now _ </proc/uptime
done
echo end
"""
    probe = Probe("gpu-sample", command, parse_gpu_sample, timeout=sample + PATIENCE, lane="gpu-driver")
    return running_nvidia_smi(probe)


_ACTIVITIES = {"SMACT": "sm_activity", "TENSO": "tensor_activity", "DRAMA": "dram_activity"}
Activity = dict[int, dict[str, list[float]]]  # by GPU, then by figure: percentages


def parse_activity(evidence: Evidence) -> Activity:
    header = re.search(r"^# ?Entity +(.*)", evidence.stdout, re.MULTILINE)
    if not header:
        raise Blind("DCGM gave no activity figures")
    activity: Activity = {}
    for index, cells in re.findall(r"^ *GPU (\d+) +(.*)", evidence.stdout, re.MULTILINE):
        for column, value in zip(header[1].split(), map(_number, cells.split()), strict=False):
            if column in _ACTIVITIES and value is not None:
                activity.setdefault(int(index), {}).setdefault(_ACTIVITIES[column], []).append(100 * value)
    return activity


def activity_sample(sample: float, dcgm: bool = True) -> Probe[Activity]:
    """It asks DCGM's own service, so it runs beside the probes that call the driver."""
    command = f"dcgmi dmon -e 1002,1004,1005 -c {math.ceil(sample)} -d 1000"
    return Probe("dcgm-dmon", command, parse_activity, timeout=sample + PATIENCE, partial=True, when=lambda _: dcgm)
