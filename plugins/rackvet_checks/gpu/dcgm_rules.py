"""What the errors in a report of DCGM mean, by the table in dcgm_errors.yml."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from rackvet.api import Action, Blind, Component, NodeView, Result, Status, on_node
from rackvet_checks.common.gpus import name_gpus
from rackvet_checks.gpu.dcgm_report import Error, Report, Verdict
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI, Gpu

FULL_WIDTH = 16


@dataclass(frozen=True)
class Rule:
    name: str
    meaning: str
    status: str
    action: str
    advice: str
    codes: tuple[int, ...] = ()
    tests: tuple[str, ...] = ()
    severities: tuple[int, ...] = ()
    only_if: str | None = None


@cache
def table() -> Any:
    return yaml.safe_load(Path(__file__).with_name("dcgm_errors.yml").read_bytes())


def _rule_for(node: NodeView, verdict: Verdict, error: Error) -> Rule:
    situations = {
        None: True,
        "not-failed": verdict.status != "Fail",
        "nvbandwidth": verdict.test.lower() == "nvbandwidth",
        "any-link-will-do": (node.profile["gpu_pcie_width"] or 0) < FULL_WIDTH,
    }
    rules = [Rule(**rule) for rule in table()["rules"] if situations[rule.get("only_if")]]
    names = {verdict.test, error.message.partition(":")[0]}  # 4.x's `software` test starts a message with the old name
    matches = [rule for rule in rules if error.code in rule.codes]
    matches += [rule for rule in rules if names.intersection(rule.tests)]
    matches += [rule for rule in rules if error.severity in rule.severities]
    return matches[0] if matches else rules[-1]


def _faults(node: NodeView, report: Report) -> Iterator[tuple[Verdict, Error, Rule]]:
    """Many tests set one status for all GPUs, so a bare Fail counts only where no error of the test explains it."""
    explained = set()
    for verdict in report.verdicts:
        for error in verdict.errors:
            rule = _rule_for(node, verdict, error)
            # Before 3.2 a skipped test gives its reason in words alone.
            if rule.status != "skip" and (verdict.ran or error.code):
                explained.add(verdict.test)
                yield verdict, error, rule
    for verdict in report.verdicts:
        if verdict.status in ("Fail", "Warn") and verdict.test not in explained:
            yield verdict, Error(), _rule_for(node, verdict, Error())


def problems(node: NodeView, report: Report) -> list[Result]:
    results: dict[tuple[str, str | None, str], Result] = {}
    identities = {}
    for verdict, error, rule in _faults(node, report):
        entity = error.entity or verdict.entity
        gpu, serial = _same_gpu(node, report, entity), report.serials.get(entity or "")
        if entity and (gpu or serial):
            identities[entity] = f"{entity} ({gpu.identity if gpu else f'serial {serial}'})"
        result = Result(
            Status.WARN if verdict.status == "Warn" else Status(rule.status),
            f"DCGM's {verdict.test} test: {rule.meaning}",
            code=rule.name,
            component=component_of(node, report, entity) if entity else None,
            subject=entity,
            observed=(f"error {error.code}: {error.message}" if error.code else error.message) or None,
            action=Action(rule.action),
            advice=rule.advice,
            command=on_node("nvidia-smi -q" + (f" -i {gpu.index}" if gpu else "")),
        )
        # DCGM can list many errors of one kind, such as one for each NVLink. The first stands for the rest.
        results.setdefault((verdict.test, entity, rule.name), result)
    return list(name_gpus(list(results.values()), identities, node.profile["gpus"] or 0))


def _same_gpu(node: NodeView, report: Report, entity: str | None) -> Gpu | None:
    """DCGM numbers the GPUs itself, so a serial that differs from nvidia-smi's overrules the number."""
    smi, serial = node.get(NVIDIA_SMI), report.serials.get(entity or "")
    gpus = smi.gpus if smi else ()
    return next((gpu for gpu in gpus if gpu.label == entity and serial in (None, gpu.serial)), None)


def component_of(node: NodeView, report: Report, entity: str) -> Component:
    if gpu := _same_gpu(node, report, entity):
        return gpu.component
    kind, _, number = entity.rpartition(" ")
    return Component(
        kind.lower(), entity, serial=report.serials.get(entity), index=int(number) if number.isdecimal() else None
    )


def no_verdict(reason: str, exit_status: int | None) -> Blind:
    known = (entry["advice"] for entry in table()["exits"] if exit_status in entry["statuses"])
    advice = next(known, "Run `dcgmi discovery -l` on the node, and read /var/log/nv-hostengine.log.")
    return Blind(f"DCGM gave no verdict: {reason}", advice, code="no-verdict")
