"""From every node's judgements to the run's results."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache

from rackvet.engine.judge import Judgement, Shown, conclude
from rackvet.engine.plan import Plan
from rackvet.engine.waves import NodeOutcome
from rackvet.model.check import SoFar
from rackvet.model.findings import find_causes, group_findings
from rackvet.model.result import BLOCKED, Action, Result, Status
from rackvet.model.step import Step


def assess(plan: Plan, outcomes: Mapping[str, NodeOutcome]) -> tuple[list[Result], Shown]:
    """Results come by check and then by node. The globs in `explains` become the ids of this plan's checks."""

    @cache
    def explained(globs: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(step.id for step in plan.steps if _matches(step.check.name, globs))

    by_node = {}
    for node in plan.nodes:
        judgements = by_node[node.name] = dict(outcomes[node.name].judgements)
        causes = [result for judgement in judgements.values() for result in judgement.results if _can_blind(result)]
        for check, judgement in judgements.items():
            if judgement.blind and (its_causes := [c for c in causes if check in explained(c.explains)]):
                judgements[check] = _excused(judgement, node.name, check, its_causes)

    results: list[Result] = []
    shown = Shown(measures=[measure for node in plan.nodes for measure in outcomes[node.name].measures])
    for step in sorted(plan.steps, key=lambda step: step.check.has_the_last_word):
        if step.check.has_the_last_word:
            shown.so_far = SoFar(tuple(results), group_findings(results, find_causes(results)), shown.exhibits)
        judgements = {node: found[step.id] for node, found in by_node.items() if step.id in found}
        for result in conclude(step, judgements, shown):
            if result.explains:
                result = replace(result, explains=explained(result.explains))
            results.append(_required(plan, step, result) if step.required else result)
    return results, shown


def _can_blind(result: Result) -> bool:
    """A setting that only warns may explain another check's complaint, but never its lack of evidence."""
    if not (result.explains and result.status.is_problem):
        return False
    return not (result.status is Status.WARN and result.action is Action.FIX_CONFIG)


def _matches(name: str, globs: Sequence[str]) -> bool:
    excluded = any(fnmatchcase(name, glob[1:]) for glob in globs if glob.startswith("!"))
    return not excluded and any(fnmatchcase(name, glob) for glob in globs)


def _excused(judgement: Judgement, node: str, check: str, causes: Sequence[Result]) -> Judgement:
    """A check that another's finding has blinded is skipped, so that the one cause is reported once."""
    cause = next((cause for cause in causes if cause.check != check), None)
    if not cause:
        return judgement
    state = {Status.FAIL: "failed", Status.UNKNOWN: "is unknown", Status.WARN: "found a problem"}[cause.status]
    skip = Result(Status.SKIP, f"needs {cause.check}, which {state}", node=node, check=check, code=f"{check}/{BLOCKED}")
    problems = [result for result in judgement.results if result.status.is_problem]
    return Judgement(problems or [skip])


def _required(plan: Plan, step: Step, result: Result) -> Result:
    in_scope = step.id not in plan.scopes or result.node in plan.scopes[step.id]
    if result.status is not Status.SKIP or not in_scope:
        return result
    summary = f"required, but skipped: {result.summary}"
    return replace(
        result, status=Status.UNKNOWN, summary=summary, action=Action.FIX_CONFIG, code=f"{step.check.name}/required"
    )
