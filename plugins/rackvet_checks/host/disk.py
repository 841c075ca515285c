"""The local file systems have room."""

import math
import shlex
from typing import Annotated

from pydantic import Field

from rackvet.api import Action, Component, Measure, NodeView, Outcomes, Probe, check, ok, on_node, skip, unknown
from rackvet_checks.common.reporter import Reporter
from rackvet_checks.host.filesystems import MountPoint, parse_survey, survey_command

DISK_TYPES = "ext2|ext3|ext4|xfs|btrfs|zfs"
DISK_ERRORS = on_node("sudo dmesg -T | grep -iE 'I/O error|EXT4-fs|XFS|nvme' | tail -n 40")
BROKEN_ADVICE = (
    "The kernel does this to a file system after a disk error or corruption. Read the kernel log and the drive's "
    "health before you reboot and run fsck."
)
FULL_ADVICE = "Free some space. The usual causes are container images, logs, core dumps and old job data."

Percent = Annotated[float, Field(gt=0, le=100)]


_LOCAL = f"$3 ~ /^({DISK_TYPES})$/ && !seen[$1]++ || $2 ~ /^.(tmp)?$/ && $3 ~ /^({DISK_TYPES}|tmpfs|overlay)$/"
DISKS = Probe("disks", survey_command(_LOCAL, []), parse_survey, timeout=10, partial=True)


@check("host.disk", probes=[DISKS])
def disk(
    node: NodeView,
    *,
    warn_percent: Percent = 90,
    fail_percent: Percent = 98,
    vital: tuple[MountPoint, ...] = ("/", "/tmp", "/var"),
) -> Outcomes:
    """The local file systems have free space and inodes, and the root can be written.

    One that is listed in `vital` warns when `warn_percent` of its space [low-space] or inodes [low-inodes] is used, and
    fails at `fail_percent` or when it is read-only [read-only], unless it is an overlay, as in a container. Any other,
    such as a data cache that is meant to be nearly full, only warns, at `fail_percent`. One that gives an I/O error
    fails [io-error], and one that does not answer is unknown [no-answer].
    """
    survey = node.read(DISKS)
    for path, mount in survey.mounts.items():
        answer, part = survey.answers[path], Component("filesystem", path)
        if answer is None:
            advice = "Look for a failing disk."
            yield unknown("a local file system did not answer", code="no-answer", component=part, advice=advice)
        elif mount.read_only and mount.type == "overlay":
            continue
        elif (mount.read_only and path in vital) or answer == "Input/output error":
            report = Reporter(Action.INSPECT_HARDWARE, component=part, command=DISK_ERRORS)
            code, problem = ("read-only", "is read-only") if mount.read_only else ("io-error", "gives I/O errors")
            yield report.fail(code, f"{path} {problem}", BROKEN_ADVICE)
        elif answer.startswith("blocks ") and not mount.read_only:
            limits = (min(warn_percent, fail_percent), fail_percent) if path in vital else (fail_percent, math.inf)
            yield from _room(part, answer, *limits)
        elif path in vital:
            yield unknown(f"the free space of {path} could not be read", component=part, observed=answer)
    yield ok("the local file systems have room") if survey.mounts else skip("no local file system is mounted")


def _room(part: Component, answer: str, warn_at: float, fail_at: float) -> Outcomes:
    """As df counts: the blocks reserved for root are neither used nor available."""
    blocks, free, available, inodes, free_inodes = (int(word) for word in answer.split() if word.isdigit())
    space = 100 * (blocks - free) / (blocks - free + available or 1)
    percent, resource = max((space, "space"), (100 * (inodes - free_inodes) / (inodes or 1), "inodes"))
    yield Measure(part, {"used_percent": round(percent, 1)})
    if percent >= warn_at:
        du = "sudo du -xh --inodes" if resource == "inodes" else "sudo du -xh"
        report = Reporter(Action.FIX_CONFIG, component=part, command=on_node(f"{du} -d 2 {shlex.quote(part.name)}"))
        verdict = report.fail if percent >= fail_at else report.warn
        summary, seen = f"{part.name} is running out of {resource}", f"{percent:.0f}% used"
        yield verdict(f"low-{resource}", summary, FULL_ADVICE, observed=seen, expected=f"under {warn_at:g}%")
