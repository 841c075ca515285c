"""Evidence as a person can read it, and whose words it is in: a tool's own, or rackvet's."""

import json
import re
from contextlib import suppress

from rackvet.model.probe import LOGIN, Evidence

_KERNEL_DIGEST = "rackvet kernel log digest\n"
_FROM_THE_CONTROLLER = ("bmc-login", "redfish-")
_LABELLED_JSON = re.compile(r"(?m)^(\w+) (\{.{200,})")
_ARRANGES = re.compile(r"\b(?:awk|sed|grep|printf|echo|python3?)\b(?![^\n]*>&2)")


def legible(key: str, evidence: Evidence) -> tuple[str, list[str]]:
    """What the output is, and its lines."""
    text = evidence.stdout
    if _KERNEL_DIGEST in text:
        return "rackvet's digest of the kernel log: only its errors, with repeats folded", _kernel_lines(text)
    if text.startswith(("{", "[")) and "\n" not in text.strip():
        text = _unfolded(text)
    if " {" in text:
        text = _LABELLED_JSON.sub(lambda found: f"{found[1]} {_unfolded(found[2])}", text)
    lines = text.removesuffix("\n").split("\n") if text else []
    if key.partition(":")[0] == LOGIN.name:
        return "rackvet's account of the login", lines
    if key.startswith(_FROM_THE_CONTROLLER):
        return "rackvet's digest of the BMC's answers", lines
    if _ARRANGES.search(evidence.command):
        return "what rackvet's script picked out and arranged", lines[:-1] if lines[-1:] == ["end"] else lines
    return "the command's own output", lines


def _unfolded(line: str) -> str:
    with suppress(ValueError, RecursionError):
        return json.dumps(json.loads(line), indent=1, ensure_ascii=False)
    return line


def _kernel_lines(digest: str) -> list[str]:
    rows = re.findall(r"(?m)^(\d{1,18})\t(\d+)\t([^\t\n]*)\t([^\t\n]*)\t(.*)$", digest)
    return [
        f"{last}{message}" + (f"  ({count} times since {first.strip() or 'the log began'})" if count != "1" else "")
        for _, count, first, last, message in sorted(rows, key=lambda row: int(row[0]))
    ]
