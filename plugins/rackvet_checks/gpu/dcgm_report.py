"""The JSON of `dcgmi diag -j`, whose shape differs between DCGM 2.x, 3.x, 3.3 and 4.x, as flat records."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from rackvet.api import Blind, Evidence

STATUSES = ("Pass", "Fail", "Warn", "Skip", "Not Run")


@dataclass(frozen=True)
class Error:
    message: str = ""
    code: int | None = None  # a DCGM_FR_ number, not an Xid
    severity: int | None = None


@dataclass(frozen=True)
class Verdict:
    """What one test made of one GPU or CPU, or of the whole node."""

    category: str
    test: str
    entity: str | None  # "GPU 3"
    status: str
    errors: tuple[Error, ...]


@dataclass
class Report:
    verdicts: list[Verdict] = field(default_factory=list)
    serials: dict[str, str] = field(default_factory=dict)  # by entity
    refusal: str | None = None  # what DCGM said when it could not run


def parse_report(evidence: Evidence) -> Report:
    report = Report()
    for document in _documents(evidence.stdout):
        root = document.get("DCGM Diagnostic") or document["DCGM GPU Diagnostic"]
        if "runtime_error" in root:
            report.refusal = _one_line(root["runtime_error"])
            continue
        for category in root["test_categories"]:
            for test in category["tests"]:
                report.verdicts += _verdicts(category["category"], test)
        report.serials.update(_serials(document))
    if not (report.verdicts or report.refusal):
        if not evidence.exit_status:
            raise Blind("dcgmi printed no test results as JSON")
        report.refusal = _one_line(evidence.stdout + evidence.stderr)  # engine errors are plain text, even with -j
    return report


def _documents(text: str) -> Iterator[Any]:
    """Lines of text may come before the JSON, and `--iterations` nests documents or prints two."""
    while opening := re.search(r"^[ \t]*\{", text, re.MULTILINE):
        document, end = json.JSONDecoder().raw_decode(text, opening.end() - 1)
        text = text[end:]
        if "Overall Result" in document:
            yield from filter(None, document.get("iterations") or [])
        else:
            yield document


def _verdicts(category: str, test: Any) -> list[Verdict]:
    verdicts = [_verdict(category, test["name"], result) for result in test.get("results") or [] if result]
    if not test.get("test_summary"):
        return verdicts
    # The summary is the only place for errors tied to no GPU; from 4.5 it also repeats those of each GPU.
    summary = _verdict(category, test["name"], test["test_summary"])
    seen = {error for verdict in verdicts for error in verdict.errors}
    own_errors = tuple(error for error in summary.errors if error not in seen)
    if own_errors or summary.status not in {verdict.status for verdict in verdicts} | {"Pass"}:
        verdicts.append(replace(summary, errors=own_errors))
    return verdicts


def _verdict(category: str, test: str, result: Any) -> Verdict:
    if result["status"] not in STATUSES:
        raise Blind(f"dcgmi reported the unknown status {result['status']!r:.40}")
    warnings = result.get("warnings") or []
    if not isinstance(warnings, list):  # before 3.3.5 the text, and any code, can sit on the result itself
        warnings = [result]
    errors = tuple(
        Error(
            _one_line(w.get("warning") or w.get("warnings") or ""), _number(w, "error_id"), _number(w, "error_severity")
        )
        for w in warnings
    )
    return Verdict(str(category), str(test), _entity(result), result["status"], errors)


def _entity(result: Any) -> str | None:
    kinds = {"entity_id": result.get("entity_group", "GPU"), "gpu_id": "GPU", "gpu_ids": "GPU", "cpu_id": "CPU"}
    return next((f"{kind} {result[key]}" for key, kind in kinds.items() if key in result), None)


def _serials(document: Any) -> dict[str, str]:
    listed = document.get("GPU Device Serials")
    serials = {f"GPU {index}": serial for index, serial in listed.items()} if isinstance(listed, dict) else {}
    for group in document.get("entity_groups") or []:
        for entity in group.get("entities") or []:
            serials[f"{group['entity_group']} {entity['entity_id']}"] = entity.get("serial_num")
    return {entity: serial for entity, serial in serials.items() if isinstance(serial, str) and serial.isalnum()}


def _number(warning: Any, key: str) -> int | None:
    return int(warning[key]) if key in warning else None


def _one_line(text: str) -> str:
    return " ".join(text.split())[:300]
