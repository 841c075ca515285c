"""NVMe drives: which are there, from sysfs, and their health logs, from smartctl or nvme-cli."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rackvet.api import (
    Action,
    Blind,
    Component,
    Evidence,
    Form,
    Measure,
    NodeView,
    Outcomes,
    Probe,
    Result,
    ToolMissing,
    check,
    ok,
    on_node,
    skip,
    unknown,
)
from rackvet_checks.common.reporter import Reporter
from rackvet_checks.sources.rows import lines_before_end, rows_before_end

TOO_HOT = 0x2
CRITICAL_WARNINGS = {
    0x1: "has run out of spare blocks",
    0x4: "reports that it is no longer reliable",
    0x8: "has become read-only",
    0x10: "has lost its power-loss protection",
}
LOG_FIELDS = ("critical_warning", "available_spare", "available_spare_threshold", "percentage_used", "media_errors")
_REMARK = re.compile(r"\n[A-Za-z].*")  # no line of smartctl's JSON starts with a letter, and a warning does
WANTED = "It has to be the whole output of `smartctl -a -j DEVICE`."


@dataclass(frozen=True)
class Drive:
    name: str
    state: str
    serial: str


@dataclass(frozen=True)
class Health:
    name: str
    log: dict[str, int] | None  # the LOG_FIELDS of an NVMe drive
    passed: bool | None = None  # the verdict of a drive that has no such log
    serial: str | None = None
    model: str | None = None
    firmware: str | None = None


def parse_drives(evidence: Evidence) -> list[Drive]:
    rows = rows_before_end(evidence, r"(nvme\d+) (.*?) (.*)", "the NVMe drives could not be listed")
    return [Drive(*row) for row in rows]


def parse_health(evidence: Evidence) -> list[Health]:
    """From a node, each drive's output after a line that names it. From a file, one smartctl document."""
    if not re.search(r"^(drive \w+|end)$", evidence.stdout, re.MULTILINE):
        return [_from_smartctl(evidence.stdout)]
    advice = "Run `sudo smartctl -a /dev/nvme0` to see why."
    lines = lines_before_end(evidence, "the drives' health logs could not be read", advice)
    _, *parts = re.split(r"\ndrive (\w+)(?=\n|$)", "\n".join(["", *lines]))
    return [
        _from_smartctl(text) if "\n{" in text else _from_nvme_cli(name, text)
        for name, text in zip(parts[::2], parts[1::2], strict=True)
    ]


def _from_smartctl(text: str) -> Health:
    try:
        document: dict[str, Any] = json.loads(_REMARK.sub("", f"\n{text}"))
        name = (document.get("device", {}).get("name") or document["smartctl"]["argv"][-1]).removeprefix("/dev/")
        log = document.get("nvme_smart_health_information_log")
        log = {field: int(log[field]) for field in LOG_FIELDS} if log else None
        identity = map(document.get, ("serial_number", "model_name", "firmware_version"))
        return Health(name, log, document.get("smart_status", {}).get("passed"), *identity)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise Blind("this is not the JSON output of smartctl 7 or newer", WANTED) from error


def _from_nvme_cli(name: str, text: str) -> Health:
    """Its text form, which unlike its JSON has stayed the same across versions."""
    values = dict(re.findall(r"^(\w+)\s*: (0x[0-9a-f]+|\d+)%?$", text, re.MULTILINE))
    complete = all(field in values for field in LOG_FIELDS)
    return Health(name, {field: int(values[field], 0) for field in LOG_FIELDS} if complete else None)


# Controllers on other transports are remote storage.
_EACH_DRIVE = """\
for drive in "$SYSROOT"/sys/class/nvme/nvme*; do
  [ -d "$drive" ] && read -r transport <"$drive/transport" && [ "$transport" = pcie ] || continue
  name=${drive##*/} state= serial=
  read -r state <"$drive/state"
"""
DRIVES = Probe(
    "nvme-drives",
    f"""\
[ -d "$SYSROOT/sys/class" ] || exit
{_EACH_DRIVE}\
  read -r serial <"$drive/serial"
  printf '%s\\n' "$name $state $serial"
done
echo end
""",
    parse_drives,
)
SMARTCTL = Probe(
    "smartctl",
    f"""\
if command -v smartctl >/dev/null; then set -- smartctl -a -j; else set -- nvme smart-log; fi
{_EACH_DRIVE}\
  [ "$state" = live ] || continue
  echo "drive $name"
  as_root "$@" "/dev/$name"
  status=$?
  case $status in 1 | 127) exit $status ;; esac # ask a sudo that refuses only once
done
echo end
""",
    parse_health,
    forms=(
        Form(
            "smartctl -a -j DEVICE",
            r'(?:\{\s*)?"(?:json_format_version|smartctl|nvme_smart_health_information_log)": '
            r'|\{\s*"device": \{\s*"(?:info_)?name"',
        ),
    ),
    root=tuple(
        f"{tool} /dev/nvme{n}" for tool in ("smartctl -a -j", "nvme smart-log") for n in ("[0-9]", "[0-9][0-9]")
    ),
)


@check("host.nvme", probes=[SMARTCTL, DRIVES])
def nvme(node: NodeView, *, max_wear_percent: int = 90, max_media_errors: int = 0) -> Outcomes:
    """Every NVMe drive is there and healthy.

    Fewer drives than the profile has [missing], a controller that is not live [not-live], and a critical warning or
    spare blocks below the drive's own threshold [failing] are a fail. Overheating [too-hot], wear above
    `max_wear_percent` [worn] and more media errors than `max_media_errors` [media-errors] warn. Entries in the error
    log mean nothing, as healthy drives collect thousands. The health logs need root, and come from smartctl, or from
    nvme-cli where that is missing.
    """
    serials = {}
    if node.has(DRIVES):
        drives = node.read(DRIVES)
        serials = {drive.name: drive.serial for drive in drives}
        yield from (Measure(_component(name, serial), {}) for name, serial in serials.items())
        yield from _missing(drives, node.profile["nvme_drives"])
        if not drives:
            yield skip("the node has no NVMe drive")
            return
    try:
        reports = node.read(SMARTCTL)
    except ToolMissing as missing:
        raise Blind("neither smartctl nor nvme was found", "Install smartmontools or nvme-cli.") from missing
    for health in reports:
        part, log = _component(health.name, health.serial or serials.get(health.name)), health.log or {}
        counters = {"wear_percent": log.get("percentage_used"), "media_errors": log.get("media_errors")}
        yield Measure(part, {"model": health.model, "firmware": health.firmware, **counters})
        yield from _judge(health, part, max_wear_percent, max_media_errors)
    if reports:
        yield ok("every drive is healthy", observed=len(reports))


def _component(name: str, serial: str | None) -> Component:
    return Component("drive", name, serial=serial or None)


def _missing(drives: list[Drive], expected: int | None) -> Iterator[Result]:
    command = on_node("sudo dmesg -T | grep -i nvme | tail -n 40")
    report = Reporter(Action.INSPECT_HARDWARE, command=command, explains=("host.raid", "host.disk"))
    advice = "Look for the drive in the kernel log and with `lspci`, and power-cycle the node. If it is still "
    advice += "missing or drops out again, have the vendor replace it. A RAID 0 cache that used it has to be recreated."
    for drive in drives:
        if drive.state != "live":
            summary, part = "an NVMe controller is not live", _component(drive.name, drive.serial)
            yield report.fail("not-live", summary, advice, component=part, observed=drive.state, expected="live")
    if expected and len(drives) < expected:
        yield report.shortfall("missing", len(drives), expected, "NVMe drives", advice)


def _judge(health: Health, part: Component, max_wear: int, max_media_errors: int) -> Iterator[Result]:
    if not health.log and health.passed is None:
        advice = "Try `sudo smartctl -a` on it. A drive that cannot answer while the others do is usually failing."
        yield unknown("a drive's health log could not be read", component=part, advice=advice)
        return
    log = health.log or dict.fromkeys(LOG_FIELDS, 0)
    flags = log["critical_warning"] | (log["available_spare"] < log["available_spare_threshold"])
    critical = " and ".join(text for bit, text in CRITICAL_WARNINGS.items() if flags & bit)
    wear, errors = log["percentage_used"], log["media_errors"]
    replace = f"Copy off what matters, and have the vendor replace the drive (serial {part.serial or 'unknown'})"
    report = Reporter(Action.REPLACE_HARDWARE, component=part)
    if flags & ~TOO_HOT or (health.passed is False and not flags):
        yield report.fail("failing", f"a drive {critical or 'fails its own health check'}", f"{replace}.")
    elif flags:
        advice = "Check the fans, the inlet air and the bezel."
        yield report.warn("too-hot", "a drive is too hot", advice, action=Action.INSPECT_HARDWARE)
    elif wear > max_wear:
        yield report.warn("worn", "a drive is nearly worn out", f"{replace} soon.", observed=f"{wear}% used")
    elif errors > max_media_errors:
        advice = f"{replace} if they grow."
        yield report.warn("media-errors", "a drive has had media errors", advice, action=Action.WATCH, observed=errors)
