"""Judging files that someone saved or pasted, as if one node had sent them."""

import re
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from rackvet.config.document import Document
from rackvet.config.inventory import Inventory
from rackvet.config.params import validate_params
from rackvet.config.plugins import load_checks
from rackvet.config.settings import Settings
from rackvet.engine.build_run import new_run, record_plan
from rackvet.engine.judge import Judgement
from rackvet.engine.plan import make_plan, open_runbook
from rackvet.engine.waves import NodeOutcome, audit_node
from rackvet.model.check import NotCollected
from rackvet.model.choices import Choices
from rackvet.model.errors import ConfigError, suggest
from rackvet.model.node import Node
from rackvet.model.probe import LOGIN, Evidence
from rackvet.model.recording import NodeRecord, Recording

MAX_BYTES = 512 * 2**20
NODE = "inspected"

_COLOUR = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
# `$ command`, `host:~ # command`, `user@host:~$ command`, `[user@host dir]# command`, any of them after a `(venv) `.
# A ticket's code fence goes the same way.
_PROMPT = re.compile(
    r"(?:\([^()]+\) )?(?:\[?[\w.-]+@[\w.-]+[^$#%>]{0,200}[$#%>]|(?:\w*sh-[\d.]+)?[$%]"
    r"|[a-z][\w.-]*(?::[~/]\S* ?)?[$#%])(?: |$)|\[sudo\] |```"
)
_ROOT_PROMPT = re.compile(r"# [a-z].*\n(?!#)")  # only as a lone first line: some tools start their own lines with #


def inspect_files(files: Mapping[str, str], runbook: str | None, choices: Choices, settings: Settings) -> Recording:
    """`files` maps a probe's name to a path, or to - for stdin."""
    started = time.time()
    choices = replace(choices, profile=choices.profile or "generic")
    opened = open_runbook(runbook or _audit_and_more(settings), settings, choices.variables)
    plan = make_plan(opened, [Node(NODE)], Inventory(), choices, settings)
    steps = [step for step in plan.steps if step.probes and LOGIN not in step.probes]
    probes = {probe.key: probe for step in steps for probe in step.probes}
    names = {probe.name for probe in probes.values()}
    for name in files.keys() - names:
        raise ConfigError(f"no check reads a probe named {name!r}{suggest(name, names) or _listing(sorted(names))}")

    texts = {name: _tidy(_read(path)) for name, path in files.items()}
    evidence = {key: Evidence(probe.command, texts[probe.name]) for key, probe in probes.items() if probe.name in texts}
    plan = replace(plan, steps=tuple(step for step in steps if step.probes[0].name in texts))
    record = NodeRecord(evidence=evidence)
    outcome = audit_node(plan, plan.nodes[0], record)
    fed = {check: found for check, judgement in outcome.judgements.items() if (found := _as_far_as_fed(judgement))}
    if not fed:
        raise ConfigError(
            f"these files are not enough for any check{_listing(sorted({s.probes[0].name for s in steps}))}"
        )
    plan = replace(plan, steps=tuple(step for step in plan.steps if step.id in fed))
    run = new_run(plan, {NODE: NodeOutcome(outcome.profile, fed)}, started, kind="inspect")
    return Recording(run, record_plan(plan), lambda _: record)


def _audit_and_more(settings: Settings) -> Document:
    """The audit, and each installed check that needs no parameter and reads a probe that the audit does not.

    What the audit leaves out of its own probes' checks does not hold for just any node, such as that it is idle.
    """
    audited = {probe.name for step in open_runbook("audit", settings, {}).steps for probe in step.probes}
    more = []
    for name, check in load_checks(settings.plugins).items():
        if all(parameter.default is not parameter.empty for parameter in check.parameters.values()):
            probes = check.probes_for(validate_params(check, {}))
            if probes and probes[0].name not in audited:
                more.append({"use": name})
    return Document("inspect", {"extends": "audit", "checks": more})


def _listing(names: Sequence[str]) -> str:
    return f"; these can be inspected: {', '.join(names)}"


def _as_far_as_fed(judgement: Judgement) -> Judgement | None:
    if isinstance(judgement.blind, NotCollected):
        return replace(judgement, blind=None) if judgement.results else None
    return judgement


def _read(path: str) -> str:
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb") as file:
            content = b"" if path != "-" and Path(path).stat().st_size > MAX_BYTES else file.read(MAX_BYTES + 1)
            if file.read(1):
                raise ConfigError(f"{path}: the file is over the limit of {MAX_BYTES // 2**20} MB")
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    if b"\0" in content[:64]:
        raise ConfigError(f"{path}: this is not UTF-8 text; unpack it, or if it is UTF-16, save it again as UTF-8")
    return content.decode("utf-8-sig", errors="replace")


def _tidy(text: str) -> str:
    """Without what a terminal or a web page adds: CRLF, colours, hard spaces, and the prompts above and below."""
    text = _COLOUR.sub("", re.sub(r"\r\r?\n?", "\n", text).replace("\xa0", " ")).lstrip("\n")
    first_line = True
    while text and (_PROMPT.match(text[:1000].partition("\n")[0]) or (first_line and _ROOT_PROMPT.match(text))):
        text, first_line = text.partition("\n")[2].lstrip("\n"), False
    body, *tail = text.rstrip().rsplit("\n", 20)
    kept = list(tail)
    while kept and (not kept[-1].strip() or _PROMPT.match(kept[-1])):
        kept.pop()
    return text if kept == tail else "\n".join([body, *kept, ""])
