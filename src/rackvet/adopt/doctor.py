"""What rackvet can and cannot see on this cluster, and how to let it see the rest."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Set
from dataclasses import dataclass, replace
from pathlib import Path

from rackvet.adopt.load_tools import with_tool_lookup
from rackvet.config.programs import find_program
from rackvet.engine.plan import Plan
from rackvet.model.nodeset import fold
from rackvet.model.probe import PlaybookProbe
from rackvet.model.result import BLOCKED, Result, Status
from rackvet.model.run import Run
from rackvet.model.step import Step
from rackvet.report.json_report import plain
from rackvet.report.wording import counted
from rackvet.store.database import Database, StoreError

_ALLOW_SUDO = "Install the rules that `rackvet doctor --sudoers` prints."


@dataclass(frozen=True)
class Line:
    mark: str  # ok, BLIND or skip
    text: str
    detail: str = ""
    fix: str = ""


def passive_part(plan: Plan) -> Plan:
    """Doctor loads no GPU and runs no playbook, whatever the runbook says. It only looks up their tools."""
    untried = _untried(plan)
    return with_tool_lookup(replace(plan, steps=tuple(s for s in plan.steps if s.id not in untried)), plan, untried)


def _untried(plan: Plan) -> list[str]:
    def is_passive(step: Step) -> bool:
        return not step.burns_in and not any(isinstance(probe, PlaybookProbe) for probe in step.probes)

    return list(dict.fromkeys(step.id for step in plan.every_step if not is_passive(step)))


def diagnose(plan: Plan, run: Run, settings_file: Path | None) -> tuple[str, int]:
    """The account, and the exit code: 3 if anything is blind."""
    lines = [*_controller(plan, settings_file), *_sight(plan, run), *_blind(plan, run), *_skipped(run)]
    if untried := _untried(plan):
        lines.append(Line("skip", f"{', '.join(untried)}: doctor runs no load and no playbook"))
    text = []
    for line in lines:
        text.append(_wrapped(line.text, f"{line.mark:<7}"))
        text += [_wrapped(more, " " * 7) for more in (line.detail, line.fix and f"Fix: {line.fix}") if more]
    blind = sum(line.mark == "BLIND" for line in lines)
    text += ["", f"{counted(blind, 'thing')} to fix." if blind else "Nothing is blind."]
    return "\n".join(text), 3 if blind else 0


def _wrapped(text: str, lead: str) -> str:
    return textwrap.fill(
        plain(text), 110, initial_indent=lead, subsequent_indent=" " * 7, break_long_words=False, break_on_hyphens=False
    )


def _controller(plan: Plan, settings_file: Path | None) -> Iterator[Line]:
    yield Line("ok", f"settings: {settings_file or 'none, so the defaults apply; `rackvet init` writes some'}")
    database = Database()
    try:
        with database.writing():
            yield Line("ok", f"history: {database.path}")
    except StoreError as error:
        yield Line("BLIND", f"history: {error}", fix="Set RACKVET_STATE_DIR to a folder that you can write.")
    if plan.cluster and plan.cluster.problem:
        fix = "Run rackvet where its commands work, or set `scheduler: none`."
        yield Line("BLIND", f"{plan.cluster.scheduler}: {plan.cluster.problem}", fix=fix)
    elif plan.cluster:
        yield Line("ok", f"{plan.cluster.scheduler}: lists {counted(len(plan.cluster.nodes), 'node')}")
    if not find_program("ssh"):
        yield Line("skip", "ssh is not on PATH, so only the built-in client and the plainest ssh_config work")


def _sight(plan: Plan, run: Run) -> Iterator[Line]:
    logins = {step.id for step in plan.steps if step.judges_the_login}
    if reached := [r.node for r in run.results if r.check in logins and r.status is Status.PASS and r.node]:
        yield Line("ok", f"login: {len(reached)} of {counted(len(plan.nodes), 'node')}, {fold(reached)}")
    answered = {r.check for r in run.results if r.status in (Status.PASS, Status.WARN, Status.FAIL)} - logins
    if answered:
        yield Line("ok", f"{counted(len(answered), 'check')} got evidence", ", ".join(sorted(answered)))


def _blind(plan: Plan, run: Run) -> Iterator[Line]:
    """Each unknown, and each fault that keeps other checks from looking."""
    blocked = defaultdict(set)
    for result in run.results:
        if result.short_code == BLOCKED:
            blocked[result.node].add(result.check)

    def behind(result: Result) -> int:
        return len(_waiting_for(plan, result, blocked[result.node]))

    causes: dict[str, list[Result]] = defaultdict(list)
    for result in run.results:
        if result.status is Status.UNKNOWN or (result.status.is_problem and behind(result)):
            causes[result.summary].append(result)
    for summary, results in causes.items():
        nodes = [result.node for result in results if result.node]
        checks = ", ".join(dict.fromkeys(result.check for result in results))
        more = max(map(behind, results))
        fix = results[0].advice.replace("{node}", nodes[0] if nodes else "NODE")
        yield Line(
            "BLIND",
            f"{fold(nodes) or 'cluster'}: {summary}"
            + (f" ({plain(results[0].observed)})" if results[0].observed else ""),
            f"Affects {checks}" + (f", and {counted(more, 'check')} behind it." if more else "."),
            _ALLOW_SUDO if results[0].short_code == "sudo-refused" else fix,
        )


def _waiting_for(plan: Plan, cause: Result, blocked: Set[str]) -> set[str]:
    """Those of a node's blocked checks that the result explains, or that need its check, however indirectly."""
    if cause.status is Status.WARN:
        return set(blocked & set(cause.explains))
    chain = {cause.check}
    for step in plan.steps:  # each comes after those that it needs
        if step.id in blocked and not chain.isdisjoint((*step.needs, *step.unless_failed)):
            chain.add(step.id)
    return set(blocked & {*chain, *cause.explains})


def _skipped(run: Run) -> Iterator[Line]:
    reasons: dict[str, list[Result]] = defaultdict(list)
    for result in run.results:
        if result.status is Status.SKIP and result.short_code != BLOCKED:
            reasons[result.summary].append(result)
    for reason, results in reasons.items():
        checks = ", ".join(dict.fromkeys(result.check for result in results))
        yield Line("skip", f"{checks} on {fold(result.node for result in results if result.node)}: {reason}")
