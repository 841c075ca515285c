"""Evidence in, results out. Nothing here does I/O or reads a clock, so a stored run can be judged again."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic_core import to_jsonable_python

from rackvet.model.check import Exhibit, Fact, NodeView, Peer, Remember, Round, SoFar, wanted_by
from rackvet.model.copying import with_fields
from rackvet.model.deadline import call_stoppably
from rackvet.model.parts import Label, Measure
from rackvet.model.probe import Blind
from rackvet.model.result import USUAL_CODES, Action, Result, Status
from rackvet.model.step import Step

Exhibits = dict[str, list[Any]]
_SCALAR = (str, int, type(None))
_UNKNOWN = Result(Status.UNKNOWN, "", action=Action.FIX_CONFIG)
_FAULTS = (Status.WARN, Status.FAIL)
_READING = (str, int, float)


@dataclass(slots=True)
class Judgement:
    """What one check made of one node. A large fleet has many, so what is seldom needed starts as an empty tuple."""

    results: list[Result] = field(default_factory=list)
    facts: list[Peer[Any]] = field(default_factory=list)
    memory: Any = None
    own_memory: Any = None  # where it was also judged against the runbook's own last run
    cluster_memory: Any = None  # from rounds that it led
    blind: Blind | None = None  # why the check could not finish
    shared: Sequence[Result | Exhibit] = ()  # what rounds that it led said of the whole cluster
    measures: Sequence[Measure] = ()
    labels: dict[str, str] = field(default_factory=dict)


@dataclass
class Shown:
    """What the checks gave beside their results."""

    exhibits: Exhibits = field(default_factory=dict)
    so_far: SoFar = field(default_factory=SoFar)
    measures: list[Measure] = field(default_factory=list)


def judge_node(step: Step, view: NodeView) -> Judgement:
    judgement = Judgement()
    try:
        call_stoppably(step.id, _take_outcomes, step, view, judgement)
    except Blind as blind:
        judgement.blind = blind.with_traceback(None)  # the traceback would keep the node's evidence alive
    except (Exception, SystemExit) as error:
        judgement.blind = _broken(error)
    if not (judgement.results or judgement.facts or judgement.blind):
        judgement.blind = _no_result()
    return judgement


def _take_outcomes(step: Step, view: NodeView, judgement: Judgement) -> None:
    judgement.measures = measures = []
    for outcome in step.check.judge(view, **step.params):
        if isinstance(outcome, Measure):
            measures.append(_readable(outcome, view.name))
        elif isinstance(outcome, Fact):
            judgement.facts.append(Peer(view.name, view.profile.name, outcome.value, view.labels, view.variables))
        elif isinstance(outcome, Label):
            judgement.labels[str(outcome.name)] = str(outcome.value)
        elif isinstance(outcome, Remember):
            judgement.memory = to_jsonable_python(outcome.value)
        else:
            judgement.results.append(_sign(outcome, step, view.name))


def judge_fleet(step: Step, peers: Sequence[Peer[Any]], shown: Shown) -> list[Result]:
    fleet = step.check.fleet
    if not (fleet and peers):
        return []

    def results() -> Iterator[Result]:
        for outcome in fleet(peers, **wanted_by(fleet, {"so_far": shown.so_far, **step.params})):
            if isinstance(outcome, Exhibit):
                shown.exhibits.setdefault(str(outcome.name), []).extend(_as_json(list(outcome.rows)))
            elif isinstance(outcome, Measure):
                shown.measures.append(_readable(outcome, outcome.node))
            else:
                yield _sign(with_fields(outcome, by_peers=True), step, outcome.node)

    try:
        return call_stoppably(step.id, list, results())
    except Blind as blind:
        return [unknown_result(blind, step, None)]
    except (Exception, SystemExit) as error:
        return [unknown_result(_broken(error), step, None)]


def judge_rounds(
    step: Step, judgements: Mapping[str, Judgement], answer: Callable[[int, Round], Any], remembered: Any = None
) -> None:
    """Plays a test of several rounds, and adds its results to the judgements of the nodes that took part."""
    rounds = step.check.rounds
    assert rounds
    lead = next(iter(judgements.values()))
    shared = lead.shared = list(lead.shared)
    measures = lead.measures = list(lead.measures)
    played, reply = 0, None
    try:
        peers = [peer for found in judgements.values() for peer in found.facts]
        test = rounds(peers, **wanted_by(rounds, {"remembered": remembered, **step.params}))
        while True:
            outcome, reply = call_stoppably(step.id, test.send, reply), None
            if isinstance(outcome, Round):
                played += 1
                reply = answer(played, outcome)
            elif isinstance(outcome, Exhibit):
                shared.append(Exhibit(str(outcome.name), _as_json(list(outcome.rows))))
            elif isinstance(outcome, Measure):
                measures.append(_readable(outcome, outcome.node))
            elif isinstance(outcome, Remember) and outcome.node:
                judgements[outcome.node].memory = _as_json(outcome.value)
            elif isinstance(outcome, Remember):
                lead.cluster_memory = _as_json(outcome.value)
            else:
                signed = _sign(outcome, step, outcome.node)
                (judgements[signed.node].results if signed.node else shared).append(signed)
    except StopIteration:
        pass
    except (Exception, SystemExit) as error:
        for judgement in judgements.values():
            judgement.blind = error.with_traceback(None) if isinstance(error, Blind) else _broken(error)


def unknown_result(blind: Blind, step: Step, node: str | None) -> Result:
    code = f"{step.check.name}/{blind.code}"
    return with_fields(_UNKNOWN, summary=str(blind), advice=blind.advice, code=code, node=node, check=step.id)


def conclude(step: Step, judgements: Mapping[str, Judgement], shown: Shown | None = None) -> list[Result]:
    """All results of one check: each node's own, then what only the fleet shows. Adds to `shown`."""
    by_node: dict[str | None, list[Result]] = defaultdict(list)
    shown = shown or Shown()
    for node, judgement in judgements.items():
        by_node[node] += judgement.results
        shown.measures += judgement.measures
        for outcome in judgement.shared:
            if isinstance(outcome, Exhibit):
                shown.exhibits.setdefault(outcome.name, []).extend(outcome.rows)
            else:
                by_node[None].append(outcome)
        if judgement.blind:
            by_node[node].append(unknown_result(judgement.blind, step, node))
    peers = [peer for judgement in judgements.values() for peer in judgement.facts]
    for result in judge_fleet(step, peers, shown):
        by_node[result.node].append(result)

    results: list[Result] = []
    for name, found in by_node.items():
        problems = [result for result in found if result.status.is_problem]
        results += problems or found or [unknown_result(_no_result(), step, name)]
    return _with_common_causes(results, step)


def _with_common_causes(results: list[Result], step: Step) -> list[Result]:
    """Adds a cluster result for each common cause that enough nodes share; the others lose theirs."""
    sharing = defaultdict(set)
    for result in results:
        if result.common_cause and result.node:
            sharing[result.common_cause].add(result.node)
    if not sharing:
        return results
    judged = len({result.node for result in results if result.node and result.status is not Status.SKIP})
    likely = [cause for cause, nodes in sharing.items() if len(nodes) >= max(cause.min_nodes, cause.min_share * judged)]

    def settle(result: Result) -> Result:
        cause = result.common_cause
        if cause and cause in likely:
            return replace(result, status=cause.node_status or result.status)
        return replace(result, common_cause=None) if cause else result

    settled = [settle(result) for result in results]
    for cause in likely:
        lead = _most_serious(result for result in settled if result.common_cause == cause)
        cluster = Result(lead.status, cause.summary, lead.subject, action=cause.action, advice=cause.advice)
        code = f"{step.check.name}/{cause.code}" if cause.code else lead.code
        if cause.group:
            group = replace(cause.group, nodes=tuple(sorted(sharing[cause])))
            cluster = replace(cluster, group=group, subject=group.name)
        settled.append(replace(cluster, common_cause=cause, check=step.id, code=code))
    return settled


def _most_serious(results: Iterable[Result]) -> Result:
    return max(results, key=lambda result: result.status.rank)


def _sign(result: Result, step: Step, node: str | None) -> Result:
    """Stamps a result with its origin, and applies the runbook's severity and remedy."""
    if not (isinstance(result.observed, _SCALAR) and isinstance(result.expected, _SCALAR)):
        observed, expected = _as_json([result.observed, result.expected])
        result = with_fields(result, observed=observed, expected=expected)
    stamps: dict[str, Any] = {"node": node, "check": step.id}
    if code := result.code or USUAL_CODES.get(result.status):
        stamps["code"] = f"{step.check.name}/{code}"
    if about := result.component:
        subject = about.name if result.subject is None else result.subject or None  # "" asks for none
        stamps |= {"subject": subject, "part": result.part or about.id or about.serial}
    elif result.group:
        stamps["subject"] = result.subject or result.group.name
    if result.status in _FAULTS:
        stamps |= {
            "status": Status.WARN if step.severity is Status.WARN else result.status,
            "action": Action(step.action or result.action),
            "advice": step.advice or result.advice,
        }
    return with_fields(result, **stamps)


def _readable(measure: Measure, node: str | None) -> Measure:
    """With only the values that can be stored and compared."""
    values = {}
    for name, value in measure.values.items():
        if value is None or (isinstance(value, float) and not math.isfinite(value)):
            continue
        if not isinstance(value, _READING):
            raise TypeError(f"the measurement {name} is neither text nor a number")
        values[str(name)] = value
    return Measure(measure.component, values, node)


def _as_json(value: object) -> Any:
    """As it will be when it is read from the store."""
    return to_jsonable_python(value, inf_nan_mode="null", fallback=str)


def _broken(error: BaseException) -> Blind:
    summary = f"the check raised {type(error).__name__}: {error}"[:300]
    return Blind(summary, "This is a bug in the check, not in the node.", code="check-broken")


def _no_result() -> Blind:
    return Blind("the check gave no result", code="check-broken")
