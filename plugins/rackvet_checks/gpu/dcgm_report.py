"""The table or the JSON of `dcgmi diag`, whose shape differs between DCGM 2.x, 3.x, 3.3 and 4.x, as flat records."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from rackvet.api import Blind, Evidence, is_shortened
from rackvet_checks.gpu.dcgm_table import NEXT_MESSAGE, is_closed, tests_in

STATUSES = ("Pass", "Fail", "Warn", "Skip", "Not Run")
TEST_ERROR = 226  # an exit status
SPEEDS = {"GPU to Host": "dcgm_to_host_gbytes_per_second", "Host to GPU": "dcgm_from_host_gbytes_per_second"}

_SPEED = re.compile(rf"({'|'.join(SPEEDS)}) bandwidth:\s*(\d+\.\d+) GB/s")
_NOT_JSON = re.compile(r"^(?!null\b)(?:[A-Za-z/]|\[\w).*\n", re.MULTILINE)
# The table, and the JSON before 3.2, leave out an error's code, so its words have to tell. The graver ones come first.
_CODES = {
    "row remapping failed": 80,
    "faulty memory elements": 52,
    "double-bit ECC error has": 57,
    "memory mismatch was detected": 58,
    "row remappings are pending": 85,
    "rows were remapped": 84,
    "Pending page retirements": 83,
    "uncontained error": 81,
    "is currently down": 14,
    "Error using CUDA API": 51,
    "failed to create a CUDA context": 66,
    "Cannot open library": 22,
    "could not be accessed directly": 18,
    "PCI link generation": 45,
    "PCI link width": 46,
    "hermal violations totaling": 41,
    "exceeded user-specified maximum": 42,
    "Clocks are being throttled": 43,
    "Clocks event for GPU": 43,
    "Persistence mode for GPU": 29,
    "Enforced power limit": 72,
    "driver on the denylist": 23,
    "performance-limiting environment variable": 28,
    "graphics contexts open": 25,
    "because ECC is not enabled": 55,
    "memory copy utilization": 38,
    "aborted early due to user signal": 47,
    "Could not query field": 27,
}


@dataclass(frozen=True)
class Error:
    message: str = ""
    code: int | None = None  # a DCGM_FR_ number, not an Xid
    severity: int | None = None
    entity: str | None = None  # where the row that it stands on does not tell


@dataclass(frozen=True)
class Verdict:
    """What one test made of one GPU or CPU, or of the whole node."""

    category: str
    test: str
    entity: str | None  # "GPU 3"
    status: str
    errors: tuple[Error, ...]
    speeds: dict[str, float]

    @property
    def ran(self) -> bool:
        return self.status not in ("Skip", "Not Run")


@dataclass
class Report:
    verdicts: list[Verdict] = field(default_factory=list)
    serials: dict[str, str] = field(default_factory=dict)  # by entity
    refusal: str | None = None  # what DCGM said when it could not run

    def explains(self, exit_status: int) -> bool:
        """4.x exits with an error even if it only lists why a test was skipped."""
        return exit_status == TEST_ERROR and any(verdict.errors for verdict in self.verdicts)


def parse_report(evidence: Evidence) -> Report:
    report = Report()
    for document in _documents(evidence.stdout):
        root = document.get("DCGM Diagnostic") or document["DCGM GPU Diagnostic"]
        if "runtime_error" in root:
            report.refusal = _one_line(root["runtime_error"])
            continue
        for category in root["test_categories"]:
            for test in category["tests"]:
                report.verdicts += _attributed(_verdicts(category["category"], test))
        report.serials.update(_serials(document))
    if not (report.verdicts or report.refusal or evidence.exit_status):
        for category, test in tests_in(evidence.stdout):
            report.verdicts += _attributed(_verdicts(category, test))
        is_whole = is_closed(evidence.stdout) or is_shortened(evidence.stdout)
        if report.verdicts and not is_whole and all(v.status != "Fail" and not v.errors for v in report.verdicts):
            raise Blind("the table of dcgmi is cut off")
    if not (report.verdicts or report.refusal):
        if not evidence.exit_status:
            raise Blind("dcgmi printed no test results")
        report.refusal = _one_line(evidence.stdout + evidence.stderr)  # engine errors are plain text, even with -j
    return report


def _documents(text: str) -> Iterator[Any]:
    """Lines of text may stand around or within the JSON, and `--iterations` nests documents or prints two."""
    text = _NOT_JSON.sub("", text)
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


def _attributed(verdicts: list[Verdict]) -> list[Verdict]:
    """An error that stands on several GPUs' rows, or on none, belongs to the GPU that its text names."""
    rows = Counter(error for verdict in verdicts for error in set(verdict.errors))
    if not rows:
        return verdicts

    def placed(error: Error, entity: str | None) -> Error:
        named = set(re.findall(r"\bGPU \d+\b", error.message))
        return replace(error, entity=named.pop()) if len(named) == 1 and (rows[error] > 1 or not entity) else error

    return [replace(v, errors=tuple(placed(error, v.entity) for error in v.errors)) for v in verdicts]


def _verdict(category: str, test: str, result: Any) -> Verdict:
    if result["status"] not in STATUSES:
        raise Blind(f"dcgmi reported the unknown status {result['status']!r:.40}")
    warnings = result.get("warnings") or []
    if not isinstance(warnings, list):  # before 3.3.5 the text, and any code, can sit on the result itself
        warnings = [result]
    errors = tuple(error for warning in warnings for error in _errors(warning))
    info = result.get("info") or ""
    speeds = {
        SPEEDS[way]: float(speed) for way, speed in _SPEED.findall(info if isinstance(info, str) else " ".join(info))
    }
    return Verdict(str(category), str(test), _entity(result), result["status"], errors, speeds)


def _errors(warning: Any) -> Iterator[Error]:
    text, code = (
        " ".join((warning.get("warning") or warning.get("warnings") or "").split()),
        _number(warning, "error_id"),
    )
    for message in [text] if code else NEXT_MESSAGE.split(text):
        by_words = (number for words, number in _CODES.items() if words in message)
        yield Error(_one_line(message), code or next(by_words, None), _number(warning, "error_severity"))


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
