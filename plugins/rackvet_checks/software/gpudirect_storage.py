"""GPUDirect Storage, as gdscheck reports it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from rackvet.api import Action, Blind, Evidence, Form, NodeView, Outcomes, Probe, ok, on_node, unknown
from rackvet_checks.common.declared import declared_check
from rackvet_checks.common.reporter import Reporter
from rackvet_checks.sources.alike import once_for_equal_output

TOOLS = "/usr/local/cuda/gds/tools"
DIRECT = {"Supported", "nvfs", "p2pdma", "dmabuf", "c2c"}  # newer releases list modes; `compat` copies through the host
NO_PATH_ADVICE = (
    "Reads will fail, or fall back silently to copies through host memory. Check that nvidia_fs is loaded and that the "
    "storage driver with GDS support was built for the running kernel."
)


@dataclass(frozen=True)
class GdsReport:
    modes: Mapping[str, str]  # by storage type
    verdict: str


@once_for_equal_output
def parse_gdscheck(evidence: Evidence) -> GdsReport:
    section = re.search(r"DRIVER CONFIGURATION:(.*?)CUFILE CONFIGURATION:", evidence.stdout, re.DOTALL)
    verdict = re.search(r"Platform verification (succeeded|error|failed)", f"{evidence.stdout}\n{evidence.stderr}")
    if not verdict or (verdict[1] == "succeeded" and not section):
        raise Blind("gdscheck did not finish its report")
    rows = re.findall(r"^ *(\w[\w ]*?) *: *(\w.*?) *$", section[1] if section else "", re.MULTILINE)
    return GdsReport(dict(rows), verdict[1])


GDSCHECK = Probe(
    "gdscheck",
    f'PATH="$PATH:$SYSROOT{TOOLS}" gdscheck -p',
    parse_gdscheck,
    timeout=60,
    lane="gpu-driver",
    forms=(Form("gdscheck -p", "GDS release version: "),),
)


@declared_check("gpudirect.storage", lambda gds_storage: GDSCHECK, otherwise="no gds_storage is declared")
def storage(node: NodeView, gds: GdsReport, *, gds_storage: str | None = None) -> Outcomes:
    """GPUDirect Storage works for the storage that the site uses.

    `gds_storage` is the type as gdscheck names it, such as NVMe, NFS, WekaFS or DDN EXAScaler; another name is unknown
    [unlisted]. It fails if gdscheck cannot verify the platform [unverified], or if that type has no direct path
    [no-direct-path]: gdscheck's closing line reports success even when no type has one.
    """
    report = Reporter(Action.FIX_CONFIG, command=on_node(f"{TOOLS}/gdscheck -p"))
    names = (f"{gds_storage}".lower(), f"{gds_storage} p2pdma".lower())
    modes = [mode for name, mode in gds.modes.items() if name.lower() in names]
    if gds.verdict != "succeeded":
        advice = "Its output names what is missing, and cufile.log may add detail."
        yield report.fail("unverified", "gdscheck cannot verify the platform", advice)
    elif not modes:
        advice = "Set gds_storage to one of the types that it lists."
        yield unknown(f"gdscheck does not list {gds_storage}", code="unlisted", observed=list(gds.modes), advice=advice)
    elif not any(DIRECT.intersection(mode.split(", ")) for mode in modes):
        summary = f"GPUDirect Storage has no direct path to {gds_storage}"
        yield report.fail("no-direct-path", summary, NO_PATH_ADVICE, observed=modes[-1], expected="Supported")
    yield ok(f"GPUDirect Storage supports {gds_storage}")
