"""DCGM's diagnostic."""

from typing import Annotated

from pydantic import Field

from rackvet.api import Blind, Form, Measure, NodeView, Outcomes, Probe, Result, ToolMissing, check, ok, skip
from rackvet_checks.common.gpus import GPU_USERS, has_no_gpu
from rackvet_checks.gpu.dcgm_report import Report, Verdict, parse_report
from rackvet_checks.gpu.dcgm_rules import component_of, no_verdict, problems
from rackvet_checks.gpu.dcgm_table import TABLE
from rackvet_checks.sources.nvidia_operator import running_nvidia_smi
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI
from rackvet_checks.sources.pci import PCI_DEVICES

MINUTES_ALLOWED = {1: 2, 2: 20, 3: 60, 4: 180}
FIRST_LEVEL_OF = {"pcie": 2, "memory": 2, "gpu memory": 2, "memtest": 4, "pulse test": 4}  # other load tests: 3
# A load runs in the host engine, which stops it only if dcgmi has time to pass TERM on, or a heartbeat stops.
HEARTBEAT = "dcgmi diag --help 2>&1 | grep -q -e --enable-heartbeat && set -- --enable-heartbeat"
FORMS = (TABLE, Form("dcgmi diag -j", r'(?:\{\s*)?"(?:DCGM (?:GPU )?Diagnostic|Overall Result)"'))


def diag_probe(level: int) -> Probe[Report]:
    timeout = 60 * MINUTES_ALLOWED[level]
    if level == 1:
        return Probe(
            "dcgm-diag", "dcgmi diag -r 1 -j", parse_report, timeout=timeout, grace=3, lane="gpu-driver", forms=FORMS
        )
    command = f'{HEARTBEAT}\ndcgmi diag -r {level} -j "$@"\n'
    return running_nvidia_smi(
        Probe(
            "dcgm-diag",
            command,
            parse_report,
            f"level-{level}",
            timeout,
            grace=35,
            busy_command=GPU_USERS,
            tools=("dcgmi",),
            forms=FORMS,
        )
    )


@check("dcgm.diag", probes=[diag_probe, NVIDIA_SMI, PCI_DEVICES])
def diag(node: NodeView, *, level: Annotated[int, Field(ge=1, le=4)] = 1, must_run: bool = False) -> Outcomes:
    """DCGM's diagnostic passes on every GPU.

    `level` 1 checks the software in seconds and is safe beside a job. Levels 2 to 4 load the GPUs for up to 20 minutes,
    1 hour and 3 hours, and run only on a node with no GPU process. Each error is judged by its code and the GPU that it
    names, on a skipped test too.

    It warns of settings [persistence-off] [wrong-setting], a display server [graphics-processes], errors that did no
    lasting harm [recovered] [contained], heat or power [throttled], and a lesser PCIe link where the profile does not
    ask for x16 [narrow-link]. It fails for software that stops jobs [driver-files] [cuda-failed] [fabric-down]
    [imex-unhealthy], a GPU that needs a restart [needs-reset] [needs-reboot], faulty hardware [beyond-repair]
    [faulty-memory] [inforom] [pcie] [nvlink] [slow], and any other error [test-failed].

    A run that gave no verdict [no-verdict], met busy GPUs [memory-busy] or skipped all the tests of its level
    [level-skipped] is unknown. So is a node without DCGM, if it is a DGX or `must_run` is set. Other nodes without it,
    and GPUs in MIG mode, are skipped.
    """
    if has_no_gpu(node):
        yield skip("the node has no NVIDIA GPU")
        return
    try:
        report = node.read(diag_probe(level))
    except ToolMissing:
        if node.profile.product or must_run:
            advice = "Install datacenter-gpu-manager, a part of DGX OS. Or do without: --skip dcgm.diag"
            raise ToolMissing("DCGM is not installed", advice) from None
        yield skip("DCGM is not installed")
        return

    yield from (
        Measure(component_of(node, report, v.entity), v.speeds) for v in report.verdicts if v.entity and v.speeds
    )
    yield from (found := problems(node, report))
    exit_status = node.evidence(diag_probe(level)).exit_status
    if report.refusal and "MIG" in report.refusal:
        yield skip("DCGM cannot test GPUs in this MIG layout")
    elif report.refusal is not None:
        raise no_verdict(report.refusal or f"dcgmi exited with {exit_status}", exit_status)
    elif exit_status and not found and not report.explains(exit_status):
        raise no_verdict(f"dcgmi exited with {exit_status}, but lists no failed test", exit_status)
    else:
        yield _coverage(report, level)


def _level_of(verdict: Verdict) -> int:
    return 1 if verdict.category == "Deployment" else FIRST_LEVEL_OF.get(verdict.test.lower().replace("_", " "), 3)


def _coverage(report: Report, level: int) -> Result:
    """DCGM skips a test that is not enabled for the GPU model, and still exits 0."""
    ran = [verdict for verdict in report.verdicts if verdict.ran]
    if max(map(_level_of, ran), default=0) < level:
        raise Blind(
            f"DCGM skipped every test of level {level}",
            "This release of DCGM may not know the GPU model. Update DCGM, or choose a lower level.",
            code="level-skipped",
        )
    passed = {verdict.test for verdict in ran}
    skipped = sorted({verdict.test for verdict in report.verdicts} - passed)
    summary = f"{len(passed)} DCGM {'test' if len(passed) == 1 else 'tests'} passed"
    return ok(summary + (f"; skipped: {', '.join(skipped)}" if skipped else ""))
