"""The operating system's release."""

from rackvet.api import Action, Blind, Measure, NodeView, Outcomes, check, ok, on_node
from rackvet_checks.common.reporter import Reporter
from rackvet_checks.sources.os_release import RELEASE
from rackvet_checks.sources.versions import Version, version_key


@check("host.os", probes=[RELEASE])
def operating_system(node: NodeView, *, min_dgx_os: Version | None = None) -> Outcomes:
    """The node runs a DGX OS release that the site accepts.

    The release is that of the last upgrade, not of the first installation. One older than `min_dgx_os` fails [too-old],
    and with that set, a DGX that runs something else warns [not-dgx-os]. Without it, any system that names itself
    passes.
    """
    release = node.read(RELEASE)
    yield Measure(None, {"kernel": release.kernel, "os": release.distribution, "dgx_os": release.dgx_os})
    yield Measure(None, {"bios": release.bios, "serial": release.serial})
    if not (release.dgx_os or release.distribution):
        raise Blind("the operating system does not name itself", "Restore /etc/os-release on the node.")
    system = f"DGX OS {release.dgx_os}" if release.dgx_os else release.distribution
    wanted, show = f"DGX OS {min_dgx_os} or newer", on_node("cat /etc/dgx-release /etc/os-release")
    report = Reporter(Action.FIX_CONFIG, observed=system, expected=wanted, command=show, explains=("fleet.versions",))
    summary, advice = f"runs {system}, not {wanted}", "Drain the node, and upgrade or reimage it."
    if min_dgx_os and release.dgx_os and version_key(f"{release.dgx_os}.0") < version_key(min_dgx_os):
        yield report.fail("too-old", summary, advice)
    elif min_dgx_os and node.profile.product and not release.dgx_os:
        yield report.warn("not-dgx-os", summary, advice)
    yield ok(f"runs {system}", observed=f"kernel {release.kernel}" if release.kernel else None)
