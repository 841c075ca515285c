"""A runbook's `run:` entry, as a check."""

import hashlib
import re
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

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
from rackvet.config.patterns import search
from rackvet.config.shell_words import root_commands
from rackvet.model.check import SUDO_REFUSED, Check

# In a pipeline such as `tool | wc -l`, only stderr shows that the first command never looked.
_COULD_NOT_RUN = re.compile(rf": (command )?not found$|^\S*sh: .{{0,40}}[Ss]yntax error|^sudo: a |^{SUDO_REFUSED}")
_COULD_NOT_READ = re.compile(
    "No such file or directory|Permission denied|Operation not permitted|Input/output error|Stale file handle"
)


def _as_text(value: Any) -> Any:
    return str(value) if type(value) in (int, float) else value


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _as_pattern(value: Any) -> Any:
    if not isinstance(text := _as_text(value), str):
        raise ValueError("it has to be one regular expression, in quotes")
    try:
        return re.compile(text, re.MULTILINE)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"not a regular expression: {error}") from None


Text = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | float)]
Texts = Annotated[list[Text], BeforeValidator(_as_list, json_schema_input_type=Text | list[Text])]
ExitStatus = Annotated[int, Field(ge=0, le=255)]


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
    exit: Annotated[list[ExitStatus], BeforeValidator(_as_list, json_schema_input_type=int | list[int])] | None = None
    equals: Text | None = None
    contains: Texts = Field(default_factory=list)
    absent: Texts = Field(default_factory=list)
    matches: Annotated[re.Pattern[str], BeforeValidator(_as_pattern)] | None = None
    number: Range | None = None
    same_across_nodes: bool = False

    @field_validator("exit", "equals", "contains", "absent", "matches", "number", mode="before")
    @classmethod
    def _says_something(cls, value: Any, info: ValidationInfo) -> Any:
        empty = (None,) if info.field_name == "equals" else (None, "")
        if value == [] or any(item in empty for item in _as_list(value)):
            raise ValueError('it is empty, so it would judge nothing; to expect no output, write `equals: ""`')
        return value

    @property
    def judges_output(self) -> bool:
        return self.same_across_nodes or bool(self.model_fields_set - {"exit", "same_across_nodes"})


def shell_check(check_id: str, command: str, expect: Expect) -> Check:
    root = root_commands(command)
    probe = Probe("shell", command, lambda found: found, variant=check_id, timeout=30, max_bytes=2**20, root=root)

    def judge(node: NodeView) -> Outcomes:
        evidence = node.read(probe)
        output, status = evidence.stdout.strip(), evidence.exit_status
        _refuse_complaint(evidence, _COULD_NOT_RUN)
        if status not in (expect.exit or [0]) and (expect.exit or not expect.judges_output):
            if status == 126:
                raise Blind(f"the command could not be executed: {_short(evidence.stderr)}", code="command-error")
            wanted = " or ".join(map(str, expect.exit or [0]))
            yield _fail(
                evidence, "wrong-exit", f"the command exited {status}", evidence.stderr or output, f"exit {wanted}"
            )
            return
        if expect.judges_output or not status:
            _refuse_complaint(evidence, _COULD_NOT_READ)
        if expect.judges_output and not output and evidence.stderr.strip():
            raise Blind(f"the command printed only an error: {_short(evidence.stderr)}", code="command-error")

        if problems := list(_unmet(expect, evidence, output)):
            yield from problems
            return
        if status and not expect.exit:
            advice = "If that is normal, list the statuses under `expect: exit`."
            raise Blind(f"the command exited {status}", advice, code="command-error")
        if not output and expect.absent and not expect.exit and expect.equals is None:
            raise Blind(
                "the command printed nothing", "If that is normal, add `exit: 0` under `expect`.", code="no-output"
            )
        if expect.same_across_nodes:
            if not output:
                raise Blind("the command printed nothing to compare", code="no-output")
            yield Fact(PeerValue("the output", _fingerprint(output), status=Status.FAIL, command=on_node(command)))
        yield ok("as expected", observed=_short(output) or None)

    stated = expect.model_dump_json(exclude_unset=True)
    judge.__doc__ = f"The command meets `expect`: {stated}" if expect.model_fields_set else "The command exits 0."
    return declare(check_id, probes=[probe], fleet=compare_with_peers)(judge)


def _refuse_complaint(evidence: Evidence, pattern: re.Pattern[str]) -> None:
    for line in filter(pattern.search, evidence.stderr.splitlines()):
        raise Blind(
            f"the command said: {_short(line)}",
            "Fix that, or if it is harmless, add 2>/dev/null.",
            code="command-error",
        )


def _unmet(expect: Expect, evidence: Evidence, output: str) -> Iterator[Result]:
    if expect.equals is not None and output != expect.equals.strip():
        yield _fail(evidence, "not-equal", "the output is not the expected text", output, expect.equals)
    for text in expect.contains:
        if text not in output:
            yield _fail(evidence, "text-missing", f"the output lacks {text!r}", output, text)
    for text in expect.absent:
        if text in output:
            line = next((line for line in output.splitlines() if text in line), output)
            yield _fail(evidence, "text-present", f"the output contains {text!r}", line, None)
    if expect.matches and not search(expect.matches, output):
        yield _fail(evidence, "no-match", "the output does not match the pattern", output, expect.matches.pattern)
    if expect.number:
        found = re.fullmatch(r"([-+]?(?:\d{1,30}(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,2})?) ?%?", output)
        if not found:
            raise Blind(f"the output is not one number: {_short(output)!r}", code="not-a-number")
        number = int(value) if (value := float(found[1])).is_integer() else value
        low, high = expect.number.min, expect.number.max
        if low is not None and number < low:
            yield _fail(evidence, "too-low", f"the number is under {low:.15g}", number, f"at least {low:.15g}")
        if high is not None and number > high:
            yield _fail(evidence, "too-high", f"the number is over {high:.15g}", number, f"at most {high:.15g}")


def _fail(evidence: Evidence, code: str, summary: str, observed: str | float, expected: str | None) -> Result:
    shown = _short(observed) if isinstance(observed, str) else observed
    command = on_node(evidence.command)
    return fail(summary, code=code, observed=shown, expected=expected, action=Action.FIX_CONFIG, command=command)


def _short(text: str) -> str:
    line = " ".join(text[:2000].split())
    return line if len(line) <= 160 else f"{line[:157]}..."


def _fingerprint(output: str) -> str:
    """Short enough to print, and different for different outputs."""
    if _short(output) == output:
        return output
    return f"{_short(output)[:60]} (sha256 {hashlib.sha256(output.encode()).hexdigest()[:12]})"
