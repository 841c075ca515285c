"""One cause, one finding: folding symptoms under their likely cause, and equal results across nodes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from rackvet.model.nodeset import natural_key
from rackvet.model.result import Action, Finding, Result, Status


def find_causes(results: Sequence[Result]) -> dict[int, int]:
    """For each problem, by position, the position of the result at the root of it; its own if nothing explains it."""
    problems: dict[str | None, list[int]] = defaultdict(list)
    for position, result in enumerate(results):
        if result.status.is_problem:
            problems[result.node].append(position)
    reach = {cause: set(group.nodes) for cause in problems.get(None, []) if (group := results[cause].group)}
    parents: dict[int, int] = {}

    def root(position: int) -> int:
        while position in parents:
            position = parents[position]
        return position

    for node, positions in problems.items():
        wide = [cause for cause in problems.get(None, []) if not node or cause not in reach or node in reach[cause]]
        # On its own node, a cause either names what it explains or says the same as its symptom.
        naming, saying = [], defaultdict(list)
        for position in positions if node else ():
            saying[results[position].summary].append(position)
            if results[position].explains:
                naming.append(position)
        for symptom in reversed(positions):  # where two explain each other, the earlier check leads
            for cause in wide + sorted(naming + saying[results[symptom].summary]):
                if cause != symptom and _explains(results[cause], results[symptom]) and root(cause) != symptom:
                    parents[symptom] = cause
                    break
    return {position: root(position) for positions in problems.values() for position in positions}


def _explains(cause: Result, symptom: Result) -> bool:
    if cause.status.rank < symptom.status.rank:
        return False
    if cause.group and cause.common_cause and not cause.node:
        return bool(symptom.common_cause and symptom.common_cause.summary == cause.summary)  # whichever check saw it
    if cause.group and not symptom.node and not (symptom.group and {*symptom.group.nodes} <= {*cause.group.nodes}):
        return False
    if cause.check == symptom.check and not cause.group:
        return bool(cause.common_cause and not cause.node and cause.common_cause == symptom.common_cause)
    if cause.status is symptom.status is Status.UNKNOWN and (cause.node, cause.summary) == (
        symptom.node,
        symptom.summary,
    ):
        return True  # blind for the same reason
    hides_a_replacement = symptom.action is Action.REPLACE_HARDWARE and cause.action is not Action.REPLACE_HARDWARE
    return symptom.check in cause.explains and not hides_a_replacement


def group_findings(results: Sequence[Result], causes: Mapping[int, int]) -> list[Finding]:
    """Worst first and silenced last; then the cluster's before the nodes', and the widespread before the rare."""
    symptoms = defaultdict(list)
    for position, cause in causes.items():
        if cause != position:
            symptoms[cause].append(position)

    def findings(positions: Iterable[int]) -> list[Finding]:
        equal = defaultdict(list)
        for position in sorted(positions):
            r = results[position]
            said = r.check, r.status, r.summary, r.action, r.advice
            equal[said, r.node is None, r.group, r.change, min(r.returns, 2), r.silence].append(position)
        grouped = []
        for group in equal.values():
            beneath = findings(symptom for position in group for symptom in symptoms.get(position, ()))
            nodes = {results[position].node for position in group}.union(*(finding.nodes for finding in beneath))
            nodes.update(about.nodes if (about := results[group[0]].group) else ())
            names = tuple(sorted(filter(None, nodes), key=natural_key))
            grouped.append(Finding(tuple(results[position] for position in group), names, tuple(beneath)))
        return sorted(
            grouped, key=lambda found: (bool(found.lead.silence), -found.status.rank, found.scope, -len(found.nodes))
        )

    return findings(position for position, cause in causes.items() if cause == position)
