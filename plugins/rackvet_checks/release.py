"""The operating system's release."""

from dataclasses import dataclass

from rackvet.api import Action, Blind, Evidence, NodeView, Outcomes, Probe, check, fail, ok, on_node, warn
from rackvet_checks.versions import Version, find_version, version_key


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


@check("host.os", probes=[RELEASE])
def operating_system(node: NodeView, *, min_dgx_os: Version | None = None) -> Outcomes:
    """The node runs a DGX OS release that the site accepts.

    The release is that of the last upgrade, not of the first installation. One older than `min_dgx_os` fails, and with
    that set, a DGX that runs something else warns. Without it, any system that names itself passes.
    """
    release = node.read(RELEASE)
    if not (release.dgx_os or release.distribution):
        raise Blind("the operating system does not name itself", "Restore /etc/os-release on the node.")
    system = f"DGX OS {release.dgx_os}" if release.dgx_os else release.distribution
    too_old = min_dgx_os and release.dgx_os and version_key(f"{release.dgx_os}.0") < version_key(min_dgx_os)
    if too_old or (min_dgx_os and node.profile.product and not release.dgx_os):
        yield (fail if too_old else warn)(
            f"runs {system}, not DGX OS {min_dgx_os} or newer",
            action=Action.FIX_CONFIG,
            observed=system,
            expected=f"DGX OS {min_dgx_os} or newer",
            advice="Drain the node, and upgrade or reimage it.",
            command=on_node("cat /etc/dgx-release /etc/os-release"),
            explains=("fleet.versions",),
        )
    yield ok(f"runs {system}", observed=f"kernel {release.kernel}" if release.kernel else None)
