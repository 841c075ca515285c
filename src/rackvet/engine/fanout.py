"""Taking all nodes through a plan at once, until they finish, the deadline passes or the operator interrupts."""

import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from rackvet.collect.collector import Collector, not_run
from rackvet.collect.node_lease import NodeLeases
from rackvet.collect.routes import Routes
from rackvet.collect.workers import affordable, in_background, in_parallel
from rackvet.config.settings import Settings
from rackvet.engine.plan import Plan
from rackvet.engine.rounds import play_next
from rackvet.engine.waves import NodeOutcome, Walk, audit_node
from rackvet.model.deadline import OutOfTime, run_ends_in, unless_frozen
from rackvet.model.node import Node
from rackvet.model.probe import LOGIN, Evidence, Probe
from rackvet.model.recording import CLUSTER, NodeRecord

_WIND_DOWN_SECONDS = 4

OnStage = Callable[[str, str, float | None], None]  # a node, what it is at, and the most seconds that this may take


@dataclass(frozen=True)
class LongRun:
    """What lets a run with intrusive probes be followed, and be finished by another process."""

    id: str
    so_far: Mapping[str, NodeRecord] = field(default_factory=dict)
    checkpoint: Callable[[Mapping[str, NodeRecord]], None] = lambda records: None
    on_stage: OnStage = lambda node, stage, seconds: None


def audit_nodes(
    plan: Plan,
    settings: Settings,
    seconds: float | None,
    memories: Callable[[str], Mapping[str, Any]],
    on_done: Callable[[Node, NodeRecord], None],
    long_run: LongRun,
) -> tuple[dict[str, NodeOutcome], bool]:
    """Each node's outcome, and whether the run was interrupted. `on_done` is called from the nodes' threads."""
    deadline = run_ends_in(seconds or math.inf)
    cancelled = threading.Event()
    with Routes(
        settings.transport, settings.ssh_config, plan.inventory.source, deadline, cancelled, plan.job
    ) as routes:
        collector = Collector(routes, sudo=settings.sudo, deadline=deadline, cancelled=cancelled)
        leases = routes.enter_context(NodeLeases(long_run.id, collector, brief=plan.is_brief))
        fanout = _Fanout(plan, leases, long_run, memories, on_done)
        alive = routes.enter_context(unless_frozen())
        running: list[Future[None]] = []
        try:
            running.append(in_background(partial(fanout.run, settings.fanout)))
            while wait(running, 0.2).not_done and time.monotonic() < deadline:
                alive()
        except KeyboardInterrupt:
            cancelled.set()
            run_ends_in(0)
        for node in leases.nodes:
            long_run.on_stage(node.name, "stopping the load", leases.seconds_to_release)
        _wind_down(running, leases)
    fanout.give_up(collector.why_stopped() or "the run was stopped")
    return dict(fanout.outcomes), cancelled.is_set()


def _wind_down(running: Sequence[Future[None]], leases: NodeLeases) -> None:
    """A second Ctrl-C ends the wait only when no load is left to stop."""
    ends = time.monotonic() + _WIND_DOWN_SECONDS + leases.seconds_to_release
    while True:
        try:
            for finished in wait(running, ends - time.monotonic()).done:
                with suppress(OutOfTime):  # it came a moment after the check's end
                    finished.result()
            return
        except KeyboardInterrupt:
            if not leases.nodes or all(future.done() for future in running):
                raise


class _Fanout:
    """Each node goes at its own pace, except that at a test of several rounds it waits for all the others."""

    def __init__(
        self,
        plan: Plan,
        leases: NodeLeases,
        long_run: LongRun,
        memories: Callable[[str], Mapping[str, Any]],
        on_done: Callable[[Node, NodeRecord], None],
    ) -> None:
        self.outcomes: dict[str, NodeOutcome] = {}
        self._plan = plan
        self._leases = leases
        self._long_run = long_run
        self._memories = memories
        self._on_done = on_done
        self._walks: dict[Node, Walk] = {}  # those that have started and not ended
        for node in plan.nodes:
            if node.name in long_run.so_far:  # a probe of the process that died may be running there
                leases.adopt(node, max(probe.grace for step in plan.every_step for probe in step.probes))

    def run(self, fanout: int) -> None:
        moving = self._plan.nodes
        while moving:
            in_parallel(self._advance, moving, affordable(fanout))
            waiting = list(self._walks.values())
            played = waiting and play_next(self._plan, waiting, self._collect_round, self._memories(CLUSTER))
            moving = tuple(walk.node for walk in played)

    def give_up(self, reason: str) -> None:
        """On nodes whose threads are stuck where nothing can reach them, such as in a name lookup."""
        for node in (node for node in self._plan.nodes if node.name not in self.outcomes):
            walk = self._walks.get(node)
            record = replace(walk.record, evidence=dict(walk.record.evidence)) if walk else self._first_record(node)
            self._finish(node, record, audit_node(self._plan, node, record, partial(_given_up, reason, record)))

    def _first_record(self, node: Node) -> NodeRecord:
        fresh = NodeRecord(time.time(), self._memories(node.name), dict(self._plan.given.get(node.name, {})))
        return self._long_run.so_far.get(node.name) or fresh

    def _advance(self, node: Node) -> None:
        if node not in self._walks:
            self._walks[node] = Walk(self._plan, node, self._first_record(node), partial(self._collect, node))
        walk = self._walks[node]
        if outcome := walk.advance():
            self._leases.release(node)
            self._finish(node, walk.record, outcome)
            del self._walks[node]
        elif walk.waits_at:
            self._long_run.on_stage(node.name, f"waiting for the others at {walk.waits_at.id}", None)

    def _finish(self, node: Node, record: NodeRecord, outcome: NodeOutcome) -> None:
        if self.outcomes.setdefault(node.name, outcome) is outcome:
            self._long_run.on_stage(node.name, "done", None)
            self._on_done(node, record)

    def _collect(self, node: Node, probes: Sequence[Probe[Any]]) -> dict[str, Evidence]:
        walk = self._walks[node]
        self._long_run.on_stage(node.name, self._stage(walk), max(probe.timeout for probe in probes))
        evidence = self._leases.collect(node, probes, walk.boot_id)
        self._checkpoint({node: evidence})
        return evidence

    def _collect_round(self, probes: Mapping[Node, Probe[Any]]) -> dict[Node, Evidence]:
        """On all nodes at once, whatever the fanout, since each waits for its partner."""
        probe = max(probes.values(), key=lambda probe: probe.timeout)
        for walk in self._walks.values():
            if walk.waits_at and walk.waits_at.id == probe.name:
                self._long_run.on_stage(walk.node.name, f"{self._stage(walk)}, {probe.variant}", probe.timeout)
        found: dict[Node, dict[str, Evidence]] = {}

        def collect(node: Node) -> None:
            found[node] = self._leases.collect(node, [probes[node]], self._walks[node].boot_id)

        in_parallel(collect, list(probes), affordable(len(probes)))
        self._checkpoint(found)
        return {node: evidence[probes[node].key] for node, evidence in found.items()}

    def _stage(self, walk: Walk) -> str:
        if len(walk.wave) > 1:
            return "passive checks"
        late = [step.id for step in self._plan.steps if step.burns_in and self._plan.applies(step, walk.node)]
        check = walk.wave[0].id
        return f"{check} ({late.index(check) + 1} of {len(late)})" if check in late else check

    def _checkpoint(self, found: Mapping[Node, Mapping[str, Evidence]]) -> None:
        records = {node: self._walks[node].record for node in found}
        self._long_run.checkpoint({n.name: replace(r, evidence={**r.evidence, **found[n]}) for n, r in records.items()})


def _given_up(reason: str, record: NodeRecord, probes: Sequence[Probe[Any]]) -> dict[str, Evidence]:
    return {probe.key: not_run(probe, reason) for probe in (LOGIN, *probes) if probe.key not in record.evidence}
