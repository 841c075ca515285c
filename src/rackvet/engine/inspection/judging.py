"""Judging one node's pieces of output as far as they go."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from rackvet.engine.inspection.gathering import Piece
from rackvet.engine.judge import Judgement
from rackvet.engine.plan import Plan
from rackvet.engine.rounds import judge_alone
from rackvet.engine.waves import NodeOutcome
from rackvet.model.check import NotCollected, NotShown
from rackvet.model.forms import is_shortened
from rackvet.model.node import Node
from rackvet.model.probe import Evidence, Probe
from rackvet.model.recording import NodeRecord
from rackvet.model.result import Status


@dataclass(frozen=True)
class Judged:
    outcome: NodeOutcome
    record: NodeRecord
    partly: frozenset[str]  # the checks for which the output shows too little


def judge_pieces(plan: Plan, node: Node, pieces: Sequence[Piece]) -> Judged:
    """Where a command's output is there twice, the fuller one is the evidence, and a fault in either counts."""
    probes = {probe.key: probe for step in plan.steps for probe in step.probes}
    texts = {probe.name: found for probe in probes.values() if (found := _texts(probe, pieces))}

    def judged(own: dict[str, str]) -> tuple[NodeOutcome, NodeRecord]:
        given = {name: found[0] for name, found in texts.items()} | own
        record = NodeRecord(
            evidence={k: Evidence(p.command, given[p.name]) for k, p in probes.items() if p.name in given}
        )
        steps = tuple(step for step in plan.steps if step.probes[0].name in own)
        outcome = judge_alone(replace(plan, steps=steps), node, record)
        for step in steps:
            if is_shortened(own[step.probes[0].name]):
                _limit_passes(outcome.judgements[step.id])
        return outcome, record

    outcome, record = judged({name: found[0] for name, found in texts.items()})
    judgements = dict(outcome.judgements)
    for name, found in texts.items():
        for text in found[1:]:
            further, _ = judged({name: text})
            outcome = replace(outcome, measures=[*further.measures, *outcome.measures])
            for check, other in further.judgements.items():
                judgements[check] = _joined(judgements[check], other)
    partly = {
        check
        for check, found in judgements.items()
        if isinstance(found.blind, NotShown) or any(r.summary.endswith(_IN_PART) for r in found.results)
    }
    fed = {check: kept for check, found in judgements.items() if (kept := _as_far_as_shown(found))}
    return Judged(replace(outcome, judgements=fed), record, frozenset(partly))


def _texts(probe: Probe[Any], pieces: Sequence[Piece]) -> list[str]:
    """The fullest first. A log's pieces make one text, in which each stands under its command."""
    texts: dict[int, list[str]] = defaultdict(list)
    logs: dict[str, None] = {}
    for piece in (piece for piece in pieces if piece.probe == probe.name):
        if piece.form and piece.form.scattered and not piece.form.digest:
            logs[f"$ {piece.command}\n{piece.text}\n"] = None
        else:
            texts[probe.forms.index(piece.form) if piece.form in probe.forms else -1].append(piece.text)
    in_order = [text for rank in sorted(texts) for text in sorted(texts[rank], key=len, reverse=True)]
    return list(dict.fromkeys(in_order + (["".join(logs)] if logs else [])))


_IN_PART = ", in the part shown"


def _limit_passes(judgement: Judgement) -> None:
    judgement.results = [
        replace(result, summary=result.summary + _IN_PART) if result.status is Status.PASS else result
        for result in judgement.results
    ]


def _joined(first: Judgement, other: Judgement) -> Judgement:
    if isinstance(first.blind, NotShown) and not isinstance(other.blind, NotShown):
        first, other = other, first
    seen = {(result.code, result.subject) for result in first.results}
    more = [
        result for result in other.results if result.status.is_problem and (result.code, result.subject) not in seen
    ]
    is_unread = other.blind and not isinstance(other.blind, NotShown | NotCollected)
    return replace(first, results=first.results + more, blind=other.blind if is_unread else first.blind)


def _as_far_as_shown(judgement: Judgement) -> Judgement | None:
    if isinstance(judgement.blind, NotShown):
        judgement = replace(judgement, results=[r for r in judgement.results if r.status.is_problem], facts=[])
    if isinstance(judgement.blind, NotShown | NotCollected):
        return replace(judgement, blind=None) if judgement.results or judgement.shared else None
    return judgement
