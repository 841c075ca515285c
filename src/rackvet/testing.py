"""For a plugin's own tests: judge given output with a check, with no node. See docs/plugins.md."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rackvet.config.params import validate_params
from rackvet.config.profiles import find_profile, load_profiles
from rackvet.engine.judge import Shown, conclude, judge_node, judge_rounds
from rackvet.model.check import Check, NodeView, Round
from rackvet.model.parts import Reading, by_part
from rackvet.model.probe import Blind, Evidence
from rackvet.model.result import Result, Status, worst
from rackvet.model.step import Step

__all__ = ["Verdict", "run_check"]


@dataclass(frozen=True)
class Verdict:
    results: list[Result]
    measurements: dict[str | None, Mapping[str, Reading | None]]  # by the part's name; the node's own are under None
    remembered: Any  # what the check would get back in the next run

    @property
    def status(self) -> Status:
        return worst(result.status for result in self.results)

    @property
    def codes(self) -> list[str | None]:
        """Of the problems, without the check's name."""
        return [result.short_code for result in self.results if result.status.is_problem]


def run_check(
    check: Check,
    output: str | Evidence | Mapping[str, str | Evidence],
    params: Mapping[str, Any] | None = None,
    *,
    profile: str = "generic",
    rounds: Sequence[str | Evidence] = (),
    **view: Any,
) -> Verdict:
    """`output` is what the check's first probe printed, or a mapping of that by probe name.

    `rounds` has what the node prints in each round of a test between nodes.

    Further keywords are what else the check knows of the node: `remembered`, `now`, `uptime`, `boot_id` or `labels`.
    """
    validated = validate_params(check, params or {})
    step = Step(check.name, check, validated, check.probes_for(validated))
    outputs = output if isinstance(output, Mapping) else {step.probes[0].name: output}
    if strangers := outputs.keys() - {probe.name for probe in step.probes}:
        raise ValueError(f"{check.name} has no probe named {', '.join(sorted(strangers))}")
    evidence = {probe.key: _evidence(given) for probe in step.probes if (given := outputs.get(probe.name)) is not None}
    labels = dict(view.pop("labels", {}))
    node = NodeView("node", find_profile(load_profiles({}), profile), evidence, labels=labels, **view)
    judgement = judge_node(step, node)
    labels |= judgement.labels | labels

    def answer(number: int, asked: Round) -> dict[str, Any]:
        probe = asked.probes[node.name]
        try:
            return {
                node.name: NodeView(node.name, node.profile, {probe.key: _evidence(rounds[number - 1])}).read(probe)
            }
        except Blind as blind:
            return {node.name: blind}

    if check.rounds and judgement.facts:
        judge_rounds(step, {node.name: judgement}, answer)
    shown = Shown()
    results = conclude(step, {node.name: judgement}, shown)
    parts = {part.component.name if part.component else None: part.values for part in by_part(shown.measures)}
    return Verdict(results, parts, judgement.memory)


def _evidence(given: str | Evidence) -> Evidence:
    return Evidence("", given) if isinstance(given, str) else given
