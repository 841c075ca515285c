"""The CSV of `nvidia-smi --query-gpu` and `--query-remapped-rows`, as values at the paths of its XML."""

import re
from collections.abc import Iterator

from rackvet.api import Form

_LINK = "pci/pci_gpu_link_info"
_PATHS = {
    "driver_version": "driver_version",
    "vbios_version": "vbios_version",
    "persistence_mode": "persistence_mode",
    "compute_mode": "compute_mode",
    "gpu_recovery_action": "gpu_recovery_action",
    "c2c.mode": "c2c_mode",
    "pci.bus_id": "id",
    "pcie.link.gen.current": f"{_LINK}/pcie_gen/current_link_gen",
    "pcie.link.gen.max": f"{_LINK}/pcie_gen/max_link_gen",
    "pcie.link.width.current": f"{_LINK}/link_widths/current_link_width",
    "pcie.link.width.max": f"{_LINK}/link_widths/max_link_width",
    "fan.speed": "fan_speed",
    "memory.used": "fb_memory_usage/used",
    "utilization.gpu": "utilization/gpu_util",
    "ecc.mode.current": "ecc_mode/current_ecc",
    "ecc.mode.pending": "ecc_mode/pending_ecc",
    "ecc.errors.uncorrected.aggregate.sram.thresholdExceeded": "ecc_errors/aggregate/sram_threshold_exceeded",
    "retired_pages.pending": "retired_pages/pending_retirement",
    "remapped_rows.correctable": "remapped_rows/remapped_row_corr",
    "remapped_rows.uncorrectable": "remapped_rows/remapped_row_unc",
    "remapped_rows.pending": "remapped_rows/remapped_row_pending",
    "remapped_rows.failure": "remapped_rows/remapped_row_failure",
    "temperature.gpu": "temperature/gpu_temp",
    "temperature.gpu.tlimit": "temperature/gpu_temp_tlimit",
    "temperature.memory": "temperature/memory_temp",
    "power.draw": "gpu_power_readings/power_draw",
    "power.limit": "gpu_power_readings/power_limit",
    "enforced.power.limit": "gpu_power_readings/enforced_power_limit",
    "power.default_limit": "gpu_power_readings/default_power_limit",
    "fabric.state": "fabric/state",
    "fabric.status": "fabric/status",
    "fabric.health.summary": "fabric/health/summary",
}
# Too common as the names of columns to tell this output from others.
_NAMES = {"index": "index", "name": "product_name", "serial": "serial", "uuid": "uuid", "bus_id": "id"}
_REASONS = {  # with their bits in the column `active`, as in nvml.h
    "gpu_idle": 0x1,
    "sw_power_cap": 0x4,
    "hw_slowdown": 0x8,
    "sw_thermal_slowdown": 0x20,
    "hw_thermal_slowdown": 0x40,
    "hw_power_brake_slowdown": 0x80,
}
_REASON = r"clocks_(?:event|throttle)_reasons\.(\w+)"
_UNCORRECTED = "ecc.errors.uncorrected.volatile."
OF_A_SICK_GPU = re.compile("GPU is lost|GPU requires reset")
_BAD_NEWS = re.compile(f"Active|Yes|ERR!|{OF_A_SICK_GPU.pattern}")

_COLUMN = r"[\w.]{1,99}(?: \[[%\w]+\])?"
_TELLING = "|".join((*map(re.escape, _PATHS), _REASON, rf"{_UNCORRECTED}[\w.]+"))
CSV = Form(
    "nvidia-smi --query-gpu=FIELDS --format=csv",
    rf"(?=(?:{_COLUMN}, *){{1,400}}{_COLUMN} *$)(?:.*, *)?(?:{_TELLING})\b",
)


def _rows(text: str) -> Iterator[dict[str, str]]:
    """Those that follow a header directly, since a job's output may come after them."""
    is_header, columns = re.compile(CSV.lines).match, list[str]()
    for line in filter(None, map(str.strip, text.splitlines())):
        cells = [cell.strip().strip("[]") for cell in line.split(",")]
        if is_header(line):
            columns = [cell.partition(" ")[0] for cell in cells]
        elif len(cells) == len(columns):
            yield dict(zip(columns, cells, strict=True))
        elif line.strip(".") and ":" not in line:  # a warning or a lost GPU's message stands between the rows
            columns = []


def _values(row: dict[str, str]) -> Iterator[tuple[str, str]]:
    for column, value in row.items():
        reason = re.fullmatch(_REASON, column)
        if path := _PATHS.get(column) or _NAMES.get(column.removeprefix("gpu_")):
            is_flag = path.endswith(("_pending", "_failure"))  # older drivers print these as numbers
            yield path, {"0": "No", "1": "Yes"}.get(value, value) if is_flag else value.replace("Unknown Error", "ERR!")
        elif reason and reason[1] in _REASONS:
            yield f"clocks_event_reasons/clocks_event_reason_{reason[1]}", value
        elif reason and reason[1] == "active" and re.fullmatch("0x[0-9A-Fa-f]+", value):
            for name, bit in _REASONS.items():
                state = "Active" if int(value, 16) & bit else "Not Active"
                yield f"clocks_event_reasons/clocks_event_reason_{name}", state
    counts = [value for column, value in row.items() if column.startswith(_UNCORRECTED) and value.isdecimal()]
    if counts:  # the total, if it is among them
        yield "ecc_errors/volatile/dram_uncorrectable", max(counts, key=float)
    if sick := next(filter(OF_A_SICK_GPU.match, row.values()), None):
        yield "temperature/gpu_temp", sick


def gpus_in(text: str) -> list[dict[str, str]]:
    """With --loop a GPU has many rows. Its last values count, unless earlier ones were bad news."""
    gpus: dict[object, dict[str, str]] = {}
    for number, row in enumerate(_rows(text)):
        values = dict(_values(row))
        gpu = gpus.setdefault(values.get("index") or values.get("id") or values.get("uuid") or number, {})
        gpu |= {path: value for path, value in values.items() if not _BAD_NEWS.match(gpu.get(path, ""))}
    return list(gpus.values())
