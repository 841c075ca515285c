"""The table of `dcgmi diag`, turned into the tests of its JSON, so that both give one record."""

import re
from collections.abc import Iterator
from typing import Any

from rackvet.api import Form

_STATUS = r"(Pass|Fail|Warn|Skip|Not Run)"
_CATEGORY = r"[|+]-{5} +(Metadata|Deployment|Integration|Hardware|Stress) +-"
TABLE = Form(
    "dcgmi diag -r 1",
    rf"Successfully ran diagnostic|\| Diagnostic +\| Result|{_CATEGORY}|\|[^|\n]{{1,40}}\| {_STATUS} - (?:All|GPU)"
    rf"|\| +\| GPU\d+: {_STATUS}",
    typed=r"dcgmi diag\b",
)
_ROW = re.compile(r"\|([^|]{1,40})\| ?([^|]*)\|?")
_RESULT = re.compile(rf"(?:([GC]PU) ?(\d+): )?{_STATUS}(?: - (?:All|[GC]PUs?:? ([\d, ]+)))?\s*$")
_MESSAGE = re.compile(r"(?:Warning|Error)(?:: ([GC]PU) ?(\d+))?")
_WIDTH = 45  # a message is broken after this many letters, even inside a word
NEXT_MESSAGE = re.compile(r", (?=[GC]PU \d)")  # before 4.x, a test's messages are joined


def is_closed(text: str) -> bool:
    """Whether the table's last line follows its last row."""
    lines = re.findall(r"(?m)^ *([|+].*)", text)
    return bool(lines and re.fullmatch(r"\+-+\+-+\+\s*", lines[-1]))


def _rows(text: str) -> Iterator[tuple[str, str, str]]:
    """The category and the two cells, with a message's lines joined."""
    category = ""
    rows: list[tuple[str, str, list[str]]] = []
    for line in map(str.strip, text.splitlines()):
        if heading := re.match(_CATEGORY, line):
            category = heading[1]
        elif row := _ROW.match(line):
            name, cell = row[1].strip(), row[2].rstrip()
            if rows and not name and not _RESULT.match(cell):
                rows[-1][2].append(cell.ljust(_WIDTH))
            else:
                rows.append((category, name, [cell.ljust(_WIDTH)]))
    return ((category, name, "".join(cells).strip()) for category, name, cells in rows)


def tests_in(text: str) -> list[tuple[str, dict[str, Any]]]:
    """Each test with its category."""
    tests: list[tuple[str, dict[str, Any]]] = []
    for category, name, cell in _rows(text):
        result, message = _RESULT.match(cell), _MESSAGE.fullmatch(name)
        if not (result or message) or (name == "Info" and not message):
            continue
        if (name and not message) or not tests:
            tests.append((category, {"name": "unnamed" if message else name or "unnamed", "results": []}))
        results = tests[-1][1]["results"]
        if message:
            for text_of_one in NEXT_MESSAGE.split(cell):
                _add_message(results, text_of_one, message[1], message[2])
        elif result:
            kind, number, status, listed = result.groups()
            numbers = re.findall(r"\d+", number or listed or "")
            if number and results and "entity_id" not in results[0]:  # 4.x sums a test up above the rows of its GPUs
                summary = results[0]
                results[:1] = [summary] if summary["warnings"] else []
                tests[-1][1]["test_summary"] = {"status": summary["status"]}
            entities = [{"entity_group": kind or "GPU", "entity_id": n} for n in numbers] or [{}]
            results += [{**entity, "status": status, "warnings": []} for entity in entities]
    return tests


def _add_message(results: list[dict[str, Any]], text: str, kind: str | None, number: str | None) -> None:
    named = re.match(r"([GC]PU) (\d+)\b", text)
    kind, number = (kind, number) if number or not named else named.groups()
    troubled = [result for result in results if result["status"] != "Pass"]
    own = [result for result in results if (result.get("entity_group"), result.get("entity_id")) == (kind, number)]
    if not (own := own or (troubled if len(troubled) == 1 and not number else [])):
        status = troubled[0]["status"] if troubled else "Pass" if results else "Fail"
        entity = {"entity_group": kind, "entity_id": number} if number else {}
        results.append({**entity, "status": status, "warnings": []})
        own = results[-1:]
    own[0]["warnings"].append({"warning": text})
