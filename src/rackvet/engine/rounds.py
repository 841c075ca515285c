"""Tests of several rounds, for which the nodes wait for each other."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from rackvet.engine.judge import judge_rounds
from rackvet.engine.plan import Plan
from rackvet.engine.waves import NodeOutcome, Walk
from rackvet.model.check import Round
from rackvet.model.node import Node
from rackvet.model.probe import Blind, Evidence, Probe, without_digests
from rackvet.model.recording import NodeRecord, cluster_memory

CollectRound = Callable[[Mapping[Node, Probe[Any]]], Mapping[Node, Evidence]]  # on all of its nodes at once


def play_next(
    plan: Plan, waiting: Sequence[Walk], collect: CollectRound | None = None, memories: Mapping[str, Any] = {}
) -> list[Walk]:
    """Plays the first test that nodes wait at, and returns those nodes. With no `collect`, from their records alone."""
    waits_at = {walk.node.name: walk.waits_at and walk.waits_at.id for walk in waiting}
    step = next(step for step in plan.steps if step.id in waits_at.values())
    players = {walk.node.name: walk for walk in waiting if waits_at[walk.node.name] == step.id}

    def answer(number: int, asked: Round) -> dict[str, Any]:
        renamed = {name: replace(p, name=step.id, variant=f"round-{number}") for name, p in asked.probes.items()}
        probes = asked.probes if asked.shared else renamed
        missing = {players[name].node: probe for name, probe in probes.items() if not _has(players[name], probe)}
        for node, evidence in (collect(missing) if collect and missing else {}).items():
            players[node.name].record.evidence[missing[node].key] = evidence
        return {name: _read(players[name], probe) for name, probe in probes.items()}

    order = [node.name for node in plan.nodes if node.name in players]
    key = cluster_memory(step.id)
    if step.id in memories:
        lead = players[order[0]].record
        lead.memories = {**lead.memories, key: memories[step.id]}
    remembered = next((walk.record.memories[key] for walk in players.values() if key in walk.record.memories), None)
    judge_rounds(step, {name: players[name].judgements[step.id] for name in order}, answer, remembered)
    return [players[name] for name in order]


def _has(walk: Walk, probe: Probe[Any]) -> bool:
    """Other parameters, nodes or files make other rounds, of which a stored one is no evidence."""
    stored = walk.record.evidence.get(probe.key)
    return stored is not None and stored.command == probe.recorded_command


def _read(walk: Walk, probe: Probe[Any]) -> Any:
    stored = walk.record.evidence.get(probe.key)
    if not stored or without_digests(stored.command) != probe.command:  # a replay's rackvet may have newer files
        return Blind("the test needs a round that was not run")
    try:
        return walk.read(probe)
    except Blind as blind:
        return blind.with_traceback(None)


def judge_alone(plan: Plan, node: Node, record: NodeRecord) -> NodeOutcome:
    """One record by itself. Passive rounds are played from it, and the others give no result."""
    walk = Walk(plan, node, record)
    while not (outcome := walk.advance()):
        if walk.waits_at and walk.waits_at.check.passive:
            play_next(plan, [walk])
    return outcome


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
