"""The releases of the kernel, the distribution and DGX OS."""

from dataclasses import dataclass

from rackvet.api import Blind, Evidence, Probe
from rackvet_checks.sources.versions import find_version


@dataclass(frozen=True)
class Release:
    kernel: str | None
    distribution: str | None
    dgx_os: str | None


def parse_release(evidence: Evidence) -> Release:
    *lines, last = evidence.stdout.splitlines() or [""]
    # Each upgrade appends to /etc/dgx-release, so of a repeated key the last one counts.
    fields = {key: value.strip("\"' ") for key, _, value in (line.partition("=") for line in lines)}
    if last != "end" or "KERNEL" not in fields:
        raise Blind("the release of the operating system could not be read")
    dgx_os = find_version(fields.get("DGX_OTA_VERSION") or fields.get("DGX_SWBUILD_VERSION", ""))
    return Release(fields["KERNEL"] or None, fields.get("PRETTY_NAME"), dgx_os)


RELEASE = Probe(
    "release",
    """\
read -r kernel <"$SYSROOT/proc/sys/kernel/osrelease"
echo "KERNEL=$kernel"
grep -hsE '^(PRETTY_NAME|DGX_(SERIAL_NUMBER|(SWBUILD|OTA)_VERSION))=' \\
  "$SYSROOT/etc/os-release" "$SYSROOT/etc/dgx-release"
echo end
""",
    parse_release,
)
