"""A runbook's `run:` entry, as a check."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import replace

from rackvet.api import (
    Action,
    Blind,
    Component,
    Evidence,
    Fact,
    Measure,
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
from rackvet.config.expect import Expect, Range, VersionRange, Within
from rackvet.config.patterns import search
from rackvet.config.shell_words import root_commands
from rackvet.model.check import SUDO_REFUSED, Check

# In a pipeline such as `tool | wc -l`, only stderr shows that the first command never looked.
_COULD_NOT_RUN = re.compile(rf": (command )?not found$|^\S*sh: .{{0,40}}[Ss]yntax error|^sudo: a |^{SUDO_REFUSED}")
_NUMBER = re.compile(r"([-+]?(?:\d{1,30}(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,2})?) ?%?")
_VERSION = re.compile(r"(?<!\d)\d{1,30}(?:\.\d{1,30})+|^\d{1,30}$")
_SITE = Component("site", "site")  # so that a site's measurements never take the name of a built-in one
_COULD_NOT_READ = re.compile(
    "No such file or directory|Permission denied|Operation not permitted|Input/output error|Stale file handle"
)


def shell_check(check_id: str, command: str, expect: Expect, measure: str | None = None) -> Check:
    """A number or a version is always measured, under the check's id unless `measure` names it."""
    if not measure and (expect.number or expect.version):
        measure = re.sub(r"\W", "_", check_id.lower().removeprefix("site."))
    label = expect.same_across_nodes.within if isinstance(expect.same_across_nodes, Within) else None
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

        if measure and (not status or expect.exit):
            yield Measure(_SITE, {measure: _value(expect, output)})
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
            if label and label not in node.labels:
                raise Blind(f"the node has no label {label!r}", "Set it in `rackvet_labels`.", code="no-label")
            yield Fact(
                PeerValue(
                    "the output", _fingerprint(output), status=Status.FAIL, command=on_node(command), within=label
                )
            )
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
        yield from _outside_range(expect.number, evidence, _one_number(output))
    if expect.version:
        yield from _outside_versions(expect.version, evidence, _versions(output))


def _as_number(output: str) -> float | None:
    found = _NUMBER.fullmatch(output)
    return None if not found else int(value) if (value := float(found[1])).is_integer() else value


def _one_number(output: str) -> float:
    if (number := _as_number(output)) is None:
        raise Blind(f"the output is not one number: {_short(output)!r}", code="not-a-number")
    return number


def _outside_range(limits: Range, evidence: Evidence, number: float) -> Iterator[Result]:
    """A failure, or else a warning."""
    for status, low, high in ((Status.FAIL, limits.min, limits.max), (Status.WARN, limits.warn_min, limits.warn_max)):
        if low is not None and number < low:
            problem = _fail(evidence, "too-low", f"the number is under {low:.15g}", number, f"at least {low:.15g}")
        elif high is not None and number > high:
            problem = _fail(evidence, "too-high", f"the number is over {high:.15g}", number, f"at most {high:.15g}")
        else:
            continue
        yield replace(problem, status=status)
        return


def _versions(output: str) -> list[str]:
    """The first one on each line that has any."""
    versions = [found[0] for line in output.splitlines() if (found := _VERSION.search(line.strip()))]
    if not versions:
        raise Blind(f"the output holds no version: {_short(output)!r}", code="not-a-version")
    return versions


def _outside_versions(limits: VersionRange, evidence: Evidence, versions: list[str]) -> Iterator[Result]:
    if len({(limits.is_under(version), limits.is_over(version)) for version in versions}) > 1:
        summary = f"the output holds several versions: {_short(', '.join(dict.fromkeys(versions)))}"
        raise Blind(summary, "Make the command print only the one that matters.", code="not-a-version")
    if limits.is_under(versions[0]):
        yield _fail(
            evidence, "too-old", f"the version is older than {limits.min}", versions[0], f"at least {limits.min}"
        )
    elif limits.is_over(versions[0]):
        yield _fail(
            evidence, "too-new", f"the version is newer than {limits.max}", versions[0], f"at most {limits.max}"
        )


def _value(expect: Expect, output: str) -> str | float | None:
    if expect.version:
        return _versions(output)[0]
    number = _as_number(output)
    return number if number is not None or expect.number else _fingerprint(output) or None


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
