"""The releases of the kernel, the distribution and DGX OS."""

from dataclasses import dataclass

from rackvet.api import Blind, Evidence, Probe
from rackvet_checks.sources.rows import rows_before_end
from rackvet_checks.sources.versions import find_version


@dataclass(frozen=True)
class Release:
    kernel: str | None
    distribution: str | None
    dgx_os: str | None
    bios: str | None = None
    serial: str | None = None  # of the whole system


def parse_release(evidence: Evidence) -> Release:
    problem = "the release of the operating system could not be read"
    # Each upgrade appends to /etc/dgx-release, so of a repeated key the last one counts.
    fields = {key: value.strip("\"' ") for key, value in rows_before_end(evidence, r"(\w+)=(.*)", problem)}
    if "KERNEL" not in fields:
        raise Blind(problem)
    dgx_os = find_version(fields.get("DGX_OTA_VERSION") or fields.get("DGX_SWBUILD_VERSION", ""))
    serial = fields.get("SERIAL") or fields.get("DGX_SERIAL_NUMBER")
    return Release(
        fields["KERNEL"] or None, fields.get("PRETTY_NAME"), dgx_os, fields.get("BIOS") or None, serial or None
    )


# Only root can read the firmware's serial. DGX OS keeps a copy for everyone.
RELEASE = Probe(
    "release",
    """\
read -r kernel <"$SYSROOT/proc/sys/kernel/osrelease"
read -r bios 2>/dev/null <"$SYSROOT/sys/class/dmi/id/bios_version"
read -r serial 2>/dev/null <"$SYSROOT/sys/class/dmi/id/product_serial"
printf '%s\\n' "KERNEL=$kernel" "BIOS=$bios" "SERIAL=$serial"
grep -hsE '^(PRETTY_NAME|DGX_(SERIAL_NUMBER|(SWBUILD|OTA)_VERSION))=' \\
  "$SYSROOT/etc/os-release" "$SYSROOT/etc/dgx-release"
echo end
""",
    parse_release,
)
