"""DCGM's diagnostic."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import Field

from rackvet.api import Action, Blind, NodeView, Outcomes, Probe, Result, Status, ToolMissing, check, ok, on_node, skip
from rackvet_checks.common.gpus import GPU_USERS, has_no_gpu, name_gpus
from rackvet_checks.gpu.dcgm_report import Error, Report, Verdict, parse_report
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI, Gpu
from rackvet_checks.sources.pci import PCI_DEVICES

MINUTES_ALLOWED = {1: 2, 2: 20, 3: 60, 4: 180}
FIRST_LEVEL_OF = {"pcie": 2, "memory": 2, "gpu memory": 2, "memtest": 4, "pulse test": 4}  # other load tests: 3
# A load runs in the host engine, which stops it only if dcgmi has time to pass TERM on, or a heartbeat stops.
HEARTBEAT = "dcgmi diag --help 2>&1 | grep -q -e --enable-heartbeat && set -- --enable-heartbeat"


@dataclass(frozen=True)
class Rule:
    meaning: str
    status: str
    action: str
    advice: str
    codes: tuple[int, ...] = ()
    tests: tuple[str, ...] = ()
    severities: tuple[int, ...] = ()


@cache
def _table() -> Any:
    return yaml.safe_load(Path(__file__).with_name("dcgm_errors.yml").read_bytes())


def rule_for(test: str, error: Error) -> Rule:
    rules = [Rule(**rule) for rule in _table()["rules"]]
    matches = [rule for rule in rules if error.code in rule.codes]
    matches += [rule for rule in rules if test in rule.tests]
    matches += [rule for rule in rules if error.severity in rule.severities]
    return matches[0] if matches else rules[-1]


def diag_probe(level: int) -> Probe[Report]:
    timeout = 60 * MINUTES_ALLOWED[level]
    if level == 1:
        return Probe("dcgm-diag", "dcgmi diag -r 1 -j", parse_report, timeout=timeout, grace=3, lane="gpu-driver")
    command = f'{HEARTBEAT}\ndcgmi diag -r {level} -j "$@"\n'
    return Probe("dcgm-diag", command, parse_report, f"level-{level}", timeout, grace=35, busy_command=GPU_USERS)


@check("dcgm.diag", probes=[diag_probe, NVIDIA_SMI, PCI_DEVICES])
def diag(node: NodeView, *, level: Annotated[int, Field(ge=1, le=4)] = 1) -> Outcomes:
    """DCGM's diagnostic passes on every GPU.

    `level` 1 checks the software in seconds and is safe beside a job. Levels 2 to 4 load the GPUs for up to 20 minutes,
    1 hour and 3 hours, and run only on a node with no GPU process. Each error is judged by its code, so a wrong setting
    warns and a hardware fault fails. A run that could not start, or that skipped all the tests of its level, is
    unknown. So is a DGX without DCGM; other machines without it, and GPUs in MIG mode, are skipped.
    """
    if has_no_gpu(node):
        yield skip("the node has no NVIDIA GPU")
        return
    probe = diag_probe(level)
    try:
        report = node.read(probe)
    except ToolMissing as missing:
        if node.profile.product:
            raise Blind("DCGM is not installed", "Install datacenter-gpu-manager, a part of DGX OS.") from missing
        yield skip("DCGM is not installed")
        return

    yield from problems(node, report)
    exit_status = node.evidence(probe).exit_status
    if report.refusal and "MIG" in report.refusal:
        yield skip("DCGM cannot test GPUs in this MIG layout")
    elif report.refusal is not None:
        raise no_verdict(report.refusal or f"dcgmi exited with {exit_status}", exit_status)
    elif not any(map(_is_problem, report.verdicts)) and exit_status:
        raise no_verdict(f"dcgmi exited with {exit_status}, but lists no failed test", exit_status)
    else:
        yield _coverage(report, level)


def _is_problem(verdict: Verdict) -> bool:
    """A test can pass and still carry an error."""
    return verdict.status in ("Fail", "Warn") or (verdict.status == "Pass" and bool(verdict.errors))


def problems(node: NodeView, report: Report) -> list[Result]:
    results: list[Result] = []
    identities = {}
    for verdict in filter(_is_problem, report.verdicts):
        serial = report.serials.get(verdict.entity or "")
        gpu = _same_gpu(node, verdict.entity, serial)
        results += _errors(verdict, gpu)
        if verdict.entity and (gpu or serial):
            identities[verdict.entity] = f"{verdict.entity} ({gpu.identity if gpu else f'serial {serial}'})"
    return list(name_gpus(results, identities, node.profile["gpus"] or 0))


def _errors(verdict: Verdict, gpu: Gpu | None) -> Iterator[Result]:
    # DCGM can list many errors of one kind, such as one for each NVLink. The first stands for the rest.
    by_meaning: dict[str, tuple[Rule, Error]] = {}
    for error in verdict.errors or [Error()]:
        rule = rule_for(verdict.test, error)
        by_meaning.setdefault(rule.meaning, (rule, error))
    for rule, error in by_meaning.values():
        yield Result(
            Status.WARN if verdict.status == "Warn" else Status(rule.status),
            f"DCGM's {verdict.test} test: {rule.meaning}",
            subject=verdict.entity,
            observed=(f"error {error.code}: {error.message}" if error.code else error.message) or None,
            action=Action(rule.action),
            advice=rule.advice,
            command=on_node("nvidia-smi -q" + (f" -i {gpu.index}" if gpu else "")),
            part=gpu.uuid if gpu else None,
        )


def _same_gpu(node: NodeView, entity: str | None, serial: str | None) -> Gpu | None:
    """DCGM numbers the GPUs itself, so a serial that differs from nvidia-smi's overrules the number."""
    smi = node.get(NVIDIA_SMI)
    return (
        next((gpu for gpu in smi.gpus if gpu.label == entity and serial in (None, gpu.serial)), None) if smi else None
    )


def no_verdict(reason: str, exit_status: int | None) -> Blind:
    known = (entry["advice"] for entry in _table()["exits"] if exit_status in entry["statuses"])
    advice = next(known, "Run `dcgmi discovery -l` on the node, and read /var/log/nv-hostengine.log.")
    return Blind(f"DCGM gave no verdict: {reason}", advice)


def _level_of(verdict: Verdict) -> int:
    return 1 if verdict.category == "Deployment" else FIRST_LEVEL_OF.get(verdict.test.lower().replace("_", " "), 3)


def _coverage(report: Report, level: int) -> Result:
    """DCGM skips a test that is not enabled for the GPU model, and still exits 0."""
    ran = [verdict for verdict in report.verdicts if verdict.status not in ("Skip", "Not Run")]
    if max(map(_level_of, ran), default=0) < level:
        raise Blind(
            f"DCGM skipped every test of level {level}",
            "This release of DCGM may not know the GPU model. Update DCGM, or choose a lower level.",
        )
    passed = {verdict.test for verdict in ran}
    skipped = sorted({verdict.test for verdict in report.verdicts} - passed)
    summary = f"{len(passed)} DCGM {'test' if len(passed) == 1 else 'tests'} passed"
    return ok(summary + (f"; skipped: {', '.join(skipped)}" if skipped else ""))
