"""Tests of several rounds, for which the nodes wait for each other."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from rackvet.engine.judge import judge_rounds
from rackvet.engine.plan import Plan
from rackvet.engine.waves import NodeOutcome, Walk
from rackvet.model.check import NodeView, Round
from rackvet.model.node import Node
from rackvet.model.probe import Blind, Evidence, Probe, without_digests
from rackvet.model.recording import NodeRecord

CollectRound = Callable[[Mapping[Node, Probe[Any]]], Mapping[Node, Evidence]]  # on all of its nodes at once


def play_next(plan: Plan, waiting: Sequence[Walk], collect: CollectRound | None = None) -> list[Walk]:
    """Plays the first test that nodes wait at, and returns those nodes. With no `collect`, from their records alone."""
    waits_at = {walk.node.name: walk.waits_at and walk.waits_at.id for walk in waiting}
    step = next(step for step in plan.steps if step.id in waits_at.values())
    players = {walk.node.name: walk for walk in waiting if waits_at[walk.node.name] == step.id}

    def answer(number: int, asked: Round) -> dict[str, Any]:
        probes = {name: replace(p, name=step.id, variant=f"round-{number}") for name, p in asked.probes.items()}
        missing = {players[name].node: probe for name, probe in probes.items() if not _has(players[name], probe)}
        for node, evidence in (collect(missing) if collect and missing else {}).items():
            players[node.name].record.evidence[missing[node].key] = evidence
        return {name: _read(plan, players[name], probe) for name, probe in probes.items()}

    order = [node.name for node in plan.nodes if node.name in players]
    judge_rounds(step, {name: players[name].judgements[step.id] for name in order}, answer)
    return [players[name] for name in order]


def _has(walk: Walk, probe: Probe[Any]) -> bool:
    """Other parameters, nodes or files make other rounds, of which a stored one is no evidence."""
    stored = walk.record.evidence.get(probe.key)
    return stored is not None and stored.command == probe.recorded_command


def _read(plan: Plan, walk: Walk, probe: Probe[Any]) -> Any:
    stored = walk.record.evidence.get(probe.key)
    if not stored or without_digests(stored.command) != probe.command:  # a replay's rackvet may have newer files
        return Blind("the test needs a round that was not run")
    try:
        return NodeView(walk.node.name, plan.profiles["generic"], walk.record.evidence).read(probe)
    except Blind as blind:
        return blind.with_traceback(None)


def judge_records(plan: Plan, record: Callable[[str], NodeRecord]) -> dict[str, NodeOutcome]:
    """Every node's outcome from stored evidence. Only the records of nodes that wait are in memory together."""
    outcomes = {}
    waiting: dict[str, Walk] = {}

    def advance(walk: Walk) -> None:
        waiting.pop(walk.node.name, None)
        if outcome := walk.advance():
            outcomes[walk.node.name] = outcome
        else:
            waiting[walk.node.name] = walk

    for node in plan.nodes:
        advance(Walk(plan, node, record(node.name)))
    while waiting:
        for walk in play_next(plan, list(waiting.values())):
            advance(walk)
    return outcomes
