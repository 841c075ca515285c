"""A triage's suspects: the nodes that failed, ranked by the weights that its checks gave to their failures."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from rackvet.model.nodeset import natural_key
from rackvet.model.result import Action, Finding, Result, Status
from rackvet.model.run import Run
from rackvet.report.node_activity import command_for, silent_nodes, unfit_nodes
from rackvet.report.shapes import Suspect

USUAL_WEIGHT = 80  # of a failure whose check gave none, such as a node that does not answer


class Lead(NamedTuple):
    weight: float
    result: Result
    symptoms: list[Result]


def suspects_of(run: Run) -> list[Suspect]:
    """One for each node, most likely first. A node that fails only of a fault of the whole cluster is none."""
    weights = {(r["node"], r["subject"], r["summary"]): r["weight"] for r in run.rows_of("suspects")}
    by_node = defaultdict(list)
    unfit = unfit_nodes(run)
    for finding in (finding for finding in run.findings if finding.scope == "node"):
        for lead in _leads(finding, weights):
            if lead.result.node in unfit:
                by_node[str(lead.result.node)].append(lead)
    for leads in by_node.values():
        leads.sort(key=lambda lead: -lead.weight)
    ranked = sorted(by_node, key=lambda node: (-by_node[node][0].weight, natural_key(node)))
    wanted = {check for result in run.results for check in result.see_also}
    beside = {(r.node, r.check): r for r in run.results if r.check in wanted and r.status is not Status.SKIP}
    silent = silent_nodes(run)
    return [_suspect(run, node, by_node[node], beside, silent) for node in ranked]


def _leads(finding: Finding, weights: Mapping[tuple[str | None, str | None, str], float]) -> Iterator[Lead]:
    symptoms = defaultdict(list)
    for result in (result for symptom in finding.symptoms for result in symptom.results):
        symptoms[result.node].append(result)
    for result in finding.results:
        failures = [found for found in (result, *symptoms[result.node]) if found.status is Status.FAIL]
        given = (weights.get((r.node, r.subject, r.summary), USUAL_WEIGHT) for r in failures)
        yield Lead(max(given, default=-1), result, symptoms[result.node])


def _suspect(
    run: Run, node: str, leads: list[Lead], beside: Mapping[tuple[str | None, str], Result], silent: set[str | None]
) -> Suspect:
    first = leads[0].result
    others = [result for lead in leads for result in (lead.result, *lead.symptoms) if result is not first]
    others += [beside[node, check] for check in first.see_also if (node, check) in beside]
    subjects: dict[tuple[str, str], dict[str | None, None]] = defaultdict(dict)
    for result in others:
        subjects[result.check, result.summary][result.subject] = None
    commands = [command] if (command := command_for(first, node, silent)) else []
    if run.kind in ("run", "replay"):
        commands += [f"rackvet explain {run.id} {node} {first.check}", f"rackvet bundle {run.id} -w {node}"]
        if (
            any(lead.result.status is Status.FAIL and not lead.result.is_hearsay for lead in leads)
            and first.action is not Action.CHECK_APPLICATION
        ):
            commands.append(f"rackvet drain {run.id} -w {node}")
    return {
        "node": node,
        "subject": first.subject,
        "reason": first.summary,
        "check": first.check,
        "observed": first.observed,
        "expected": first.expected,
        "evidence": [
            {"check": check, "subjects": list(filter(None, named)), "summary": summary}
            for (check, summary), named in subjects.items()
        ],
        "action": first.action.value if first.action else None,
        "advice": first.advice.replace("{node}", node),
        "commands": commands,
    }
