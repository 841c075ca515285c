"""One node's way through a plan: collect what is ready, judge it, and go on to what that allows."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from rackvet.config.profiles import detect_profile
from rackvet.engine.judge import Judgement, judge_node
from rackvet.engine.plan import Plan
from rackvet.model.check import NodeView
from rackvet.model.copying import with_fields
from rackvet.model.node import Node
from rackvet.model.parts import Measure, by_part
from rackvet.model.probe import IDENTITY, LOGIN, Blind, Evidence, Identity, Probe
from rackvet.model.recording import NodeRecord, own_memory
from rackvet.model.result import BLOCKED, Result, Status
from rackvet.model.step import Step
from rackvet.model.trends import up_to_now

Collect = Callable[[Sequence[Probe[Any]]], Mapping[str, Evidence]]


@dataclass(frozen=True)
class NodeOutcome:
    profile: str
    judgements: Mapping[str, Judgement]  # by check id
    labels: Mapping[str, str] = field(default_factory=dict)
    measures: Sequence[Measure] = ()  # one for each part, taken out of the judgements

    @property
    def memories(self) -> dict[str, Any]:
        kept = {check: found.memory for check, found in self.judgements.items()}
        kept |= {own_memory(check): found.own_memory for check, found in self.judgements.items()}
        return {key: memory for key, memory in kept.items() if memory is not None}


def waves(plan: Plan, node: Node) -> Iterator[list[Step]]:
    """All passive checks whose needs are judged go together. The others follow, one at a time."""
    pending = [step for step in plan.steps_for(node) if plan.applies(step, node)]
    while pending:
        waiting = {step.id for step in pending}
        ready = [step for step in pending if waiting.isdisjoint(step.needs + step.after)]
        wave = [step for step in ready if not step.runs_alone] or ready[:1]
        yield wave
        done = {step.id for step in wave}
        pending = [step for step in pending if step.id not in done]


def probes_of(steps: Sequence[Step], node: Node) -> list[Probe[Any]]:
    """With IDENTITY if there is a login to make, and without LOGIN, which comes of that."""
    probes = {p.key: p for step in steps for p in step.probes if p.when is None or p.when(node)}
    if any(not probe.fetch for probe in probes.values()):
        probes = {IDENTITY.key: IDENTITY, **probes}
    return [probe for key, probe in probes.items() if key != LOGIN.key]


class Walk:
    """Adds what it collects to the record. With no `collect`, it judges the record as it is."""

    def __init__(self, plan: Plan, node: Node, record: NodeRecord, collect: Collect | None = None) -> None:
        self.node = node
        self.record = record
        self.waits_at: Step | None = None  # a test of several rounds
        self.wave: Sequence[Step] = ()
        self.judgements = {
            s.id: _skipped(
                s, node, "only a partner in this run" if node.name in plan.partners else f"only for {s.nodes}"
            )
            for s in plan.steps
            if not plan.applies(s, node)
        }
        self._labels = dict(node.labels)  # the node's facts share it, so they get the labels of later checks too
        self._view = replace(_view(plan, node, record), labels=self._labels, variables=node.cohort)
        self._blocked: dict[str, str] = {}  # by check id: why those that need it cannot run
        self._failed: set[str] = set()
        self._measures: Sequence[Measure] = ()
        self._stops = self._take_waves(plan, collect)

    @property
    def boot_id(self) -> str | None:
        return self._view.boot_id

    def read(self, probe: Probe[Any]) -> Any:
        """As NodeView.read, so the checks that share a round share its parsing too."""
        return self._view.read(probe)

    def advance(self) -> NodeOutcome | None:
        """Goes on to the end, or gives None where it has to wait for other nodes."""
        self.waits_at = next(self._stops, None)
        if self.waits_at:
            return None
        return NodeOutcome(self._view.profile.name, self.judgements, self._labels, self._measured())

    def _measured(self) -> Sequence[Measure]:
        """Takes over what the checks have measured so far, merged part by part."""
        if fresh := [measure for judgement in self.judgements.values() for measure in judgement.measures]:
            self._measures = by_part([*self._measures, *fresh])
        for judgement in self.judgements.values():
            judgement.measures = ()
        return self._measures

    def _take_waves(self, plan: Plan, collect: Collect | None) -> Iterator[Step]:
        node, record = self.node, self.record
        for wave in waves(plan, node):
            self.wave = runnable = [step for step in wave if not self._is_held_back(step)]
            if collect:
                _gather(record, [p for p in probes_of(runnable, node) if p.key not in record.evidence], collect)
                self._view = _view(plan, node, record, self._view)
            for step in runnable:
                judgement = _judge_with_memories(step, self._with_trends(plan, step), record.memories)
                self.judgements[step.id] = judgement
                self._labels |= judgement.labels | self._labels
                if step.check.rounds and judgement.facts:
                    yield step
                self._block_dependants(step, judgement)

    def _block_dependants(self, step: Step, judgement: Judgement) -> None:
        statuses = {result.status for result in judgement.results}
        if Status.FAIL in statuses:
            self._failed.add(step.id)
            self._blocked[step.id] = f"needs {step.id}, which failed"
        elif Status.UNKNOWN in statuses or judgement.blind:
            self._blocked[step.id] = f"needs {step.id}, which is unknown"

    def _with_trends(self, plan: Plan, step: Step) -> NodeView:
        """The past goes into the record, as evidence does. A node that was not heard from is not judged by it."""
        if not step.check.trends or self._view.uptime is None or self.record.now is None:
            return self._view
        measures = self._measured()
        if plan.recall and step.id not in self.record.past:
            self.record.past[step.id] = plan.recall(self.node.name, measures, step.check.trends)
        trends = up_to_now(self.record.past.get(step.id, ()), measures, self.record.now)
        return with_fields(self._view, trends=trends)

    def _is_held_back(self, step: Step) -> bool:
        """If so, it is judged as skipped."""
        if not self._blocked:
            return False
        causes = [*(id_ for id_ in step.unless_failed if id_ in self._failed), *step.needs]
        if reason := next((self._blocked[id_] for id_ in causes if id_ in self._blocked), None):
            self._blocked[step.id] = reason
            self.judgements[step.id] = _skipped(step, self.node, reason, f"{step.check.name}/{BLOCKED}")
        return bool(reason)


def audit_node(plan: Plan, node: Node, record: NodeRecord, collect: Collect | None = None) -> NodeOutcome:
    """One node by itself, so a test of several rounds gives no result."""
    walk = Walk(plan, node, record, collect)
    while not (outcome := walk.advance()):
        if walk.waits_at and walk.waits_at.check.passive:
            walk.judgements[walk.waits_at.id].blind = Blind("the run ended before this check's turn", code="not-run")
    return outcome


def _gather(record: NodeRecord, probes: Sequence[Probe[Any]], collect: Collect) -> None:
    """The identity goes first where a probe runs alone. After a failed login there is no second try."""
    evidence = record.evidence
    for group in ([p for p in probes if not p.runs_alone], [p for p in probes if p.runs_alone]):
        login = evidence.get(LOGIN.key)
        if login and login.exit_status != 0:
            reason = login.not_run or login.stdout
            evidence |= {p.key: Evidence(p.command, exit_status=None, not_run=reason) for p in group if not p.fetch}
        if wanted := [probe for probe in group if probe.key not in evidence]:
            evidence |= collect(wanted)


def _view(plan: Plan, node: Node, record: NodeRecord, earlier: NodeView | None = None) -> NodeView:
    view = earlier or NodeView(
        node.name, plan.profiles["generic"], record.evidence, record.now, cluster=plan.cluster, job=plan.job
    )
    identity = Identity("", None, None)
    with suppress(Blind, KeyError, ValueError):
        identity = IDENTITY.parse(view.evidence(IDENTITY))
    try:
        profile = plan.profiles[node.profile] if node.profile else detect_profile(plan.profiles, identity.product)
    except Blind as blind:  # no check may pass by the wrong profile
        unidentified = Evidence(IDENTITY.command, exit_status=None, not_run=f"the profile is not known: {blind}")
        return replace(view, _evidence=ChainMap({IDENTITY.key: unidentified}, record.evidence))
    return replace(view, profile=profile, uptime=identity.uptime, boot_id=identity.boot_id)


def _judge_with_memories(step: Step, view: NodeView, memories: Mapping[str, Any]) -> Judgement:
    """Against the last run of any runbook, and against this runbook's own where they differ. The worse counts."""
    judgement = _judge_remembering(step, view, memories.get(step.id))
    if own_memory(step.id) in memories:
        own = _judge_remembering(step, view, memories[own_memory(step.id)])
        judgement.own_memory = own.memory
        ranks = {r.subject: r.status.rank for r in sorted(judgement.results, key=lambda r: r.status.rank)}
        worse = [r for r in own.results if r.status.is_problem and r.status.rank > ranks.get(r.subject, 0)]
        subjects = {result.subject for result in worse}
        judgement.results = [result for result in judgement.results if result.subject not in subjects] + worse
    return judgement


def _judge_remembering(step: Step, view: NodeView, memory: Any) -> Judgement:
    """A memory that the check cannot read makes it unknown once, and is then replaced."""
    if memory is None:
        return _judge(step, view)
    judgement = _judge(step, with_fields(view, remembered=memory))
    if judgement.blind and judgement.blind.code == "check-broken" and not (fresh := _judge(step, view)).blind:
        judgement.memory = fresh.memory
    return judgement


def _judge(step: Step, view: NodeView) -> Judgement:
    """A check does not get the chance to pass on a node that was never heard from."""
    try:
        if view.has(IDENTITY):
            view.evidence(IDENTITY)
    except Blind as blind:
        if step.probes and LOGIN not in step.probes and not any(p.fetch and view.has(p) for p in step.probes):
            return Judgement(blind=blind.with_traceback(None))
    return judge_node(step, view)


def _skipped(step: Step, node: Node, reason: str, code: str | None = None) -> Judgement:
    return Judgement([Result(Status.SKIP, reason, node=node.name, check=step.id, code=code)])
