"""A runbook's `run:` entry, as a check."""

import hashlib
import re
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BeforeValidator, model_validator

from rackvet.api import (
    Action,
    Blind,
    Evidence,
    Fact,
    NodeView,
    Outcomes,
    PeerValue,
    Probe,
    Result,
    Status,
    compare_with_peers,
    fail,
    ok,
    on_node,
)
from rackvet.api import check as declare
from rackvet.config.document import Strict
from rackvet.model.check import Check

# In a pipeline such as `tool | wc -l`, only stderr shows that the first command never looked.
_COULD_NOT_LOOK = re.compile(r"^.*(not found|No such file or directory|Permission denied|not permitted)$", re.MULTILINE)


def _as_text(value: Any) -> Any:
    return str(value) if type(value) in (int, float) else value


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _as_pattern(value: Any) -> Any:
    try:
        return re.compile(str(value), re.MULTILINE)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None


Text = Annotated[str, BeforeValidator(_as_text)]
Texts = Annotated[list[Text], BeforeValidator(_as_list)]


class Range(Strict):
    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _can_pass_and_fail(self) -> "Range":
        if self.min is None and self.max is None:
            raise ValueError("give min, max or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max")
        return self


class Expect(Strict):
    exit: Annotated[list[int], BeforeValidator(_as_list)] | None = None
    equals: Text | None = None
    contains: Texts = []  # noqa: RUF012
    absent: Texts = []  # noqa: RUF012
    matches: Annotated[re.Pattern[str], BeforeValidator(_as_pattern)] | None = None
    number: Range | None = None
    same_across_nodes: bool = False


def shell_check(check_id: str, command: str, expect: Expect) -> Check:
    probe = Probe("shell", command, lambda evidence: evidence, variant=check_id, timeout=30, max_bytes=2**20)
    judges_output = expect != Expect(exit=expect.exit)

    def judge(node: NodeView) -> Outcomes:
        evidence = node.read(probe)
        output = evidence.stdout.strip()
        if evidence.exit_status not in (expect.exit or [0]) and (expect.exit or not judges_output):
            wanted = " or ".join(map(str, expect.exit or [0]))
            yield _fail(
                evidence, f"the command exited {evidence.exit_status}", evidence.stderr or output, f"exit {wanted}"
            )
            return
        if judges_output and not output and evidence.stderr.strip():
            raise Blind(f"the command printed only an error: {_short(evidence.stderr)}")
        if problems := list(_unmet(expect, evidence, output)):
            yield from problems
        elif expect.exit is None and (evidence.exit_status or _COULD_NOT_LOOK.search(evidence.stderr)):
            why = f"exited {evidence.exit_status}" if evidence.exit_status else f"said: {_short(evidence.stderr)}"
            raise Blind(f"the command {why}", "If that is normal, say which exit status to expect with `expect: exit`.")
        elif expect.same_across_nodes:
            if not output:
                raise Blind("the command printed nothing to compare")
            yield Fact(PeerValue("the output", _fingerprint(output), status=Status.FAIL, command=on_node(command)))
        yield ok("as expected", observed=_short(output) or None)

    return declare(check_id, probes=[probe], fleet=compare_with_peers)(judge)


def _unmet(expect: Expect, evidence: Evidence, output: str) -> Iterator[Result]:
    if expect.equals is not None and output != expect.equals.strip():
        yield _fail(evidence, "the output is not the expected text", output, expect.equals)
    for text in expect.contains:
        if text not in output:
            yield _fail(evidence, f"the output lacks {text!r}", output, text)
    for text in expect.absent:
        if text in output:
            line = next((line for line in output.splitlines() if text in line), output)
            yield _fail(evidence, f"the output contains {text!r}", line, None)
    if expect.matches and not expect.matches.search(output):
        yield _fail(evidence, "the output does not match the pattern", output, expect.matches.pattern)
    if expect.number:
        found = re.fullmatch(r"([-+]?(?:\d{1,30}\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?) ?%?", output)
        if not found:
            raise Blind(f"the output is not one number: {_short(output)!r}")
        number = int(value) if (value := float(found[1])).is_integer() else value
        if expect.number.min is not None and number < expect.number.min:
            yield _fail(
                evidence, f"the number is under {expect.number.min:g}", number, f"at least {expect.number.min:g}"
            )
        if expect.number.max is not None and number > expect.number.max:
            yield _fail(evidence, f"the number is over {expect.number.max:g}", number, f"at most {expect.number.max:g}")


def _fail(evidence: Evidence, summary: str, observed: str | float, expected: str | None) -> Result:
    shown = _short(observed) if isinstance(observed, str) else observed
    return fail(summary, observed=shown, expected=expected, action=Action.FIX_CONFIG, command=on_node(evidence.command))


def _short(text: str) -> str:
    line = " ".join(text[:2000].split())
    return line if len(line) <= 160 else f"{line[:157]}..."


def _fingerprint(output: str) -> str:
    """Short enough to print, and different for different outputs."""
    if _short(output) == output:
        return output
    return f"{_short(output)[:60]} (sha256 {hashlib.sha256(output.encode()).hexdigest()[:12]})"
