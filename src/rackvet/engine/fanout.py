"""Taking all nodes through a plan at once, until they finish, the deadline passes or the operator interrupts."""

import math
import queue
import resource
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from functools import partial
from typing import Any

from rackvet.collect.collector import Collector, not_run
from rackvet.collect.routes import Routes
from rackvet.collect.workers import in_background
from rackvet.config.settings import Settings
from rackvet.engine.plan import Plan
from rackvet.engine.waves import Collect, NodeOutcome, audit_node
from rackvet.model.node import Node
from rackvet.model.probe import LOGIN, Evidence, Probe
from rackvet.model.recording import NodeRecord

_FILES_A_NODE = 8  # pipes to ssh, and a BMC's socket
_WIND_DOWN_SECONDS = 4


def audit_nodes(
    plan: Plan,
    settings: Settings,
    seconds: float | None,
    memories: Mapping[str, Mapping[str, Any]],
    on_done: Callable[[Node, NodeRecord], None],
) -> tuple[dict[str, NodeOutcome], bool]:
    """Each node's outcome, and whether the run was interrupted. `on_done` is called from the nodes' threads."""
    deadline = time.monotonic() + (seconds or math.inf)
    cancelled = threading.Event()
    outcomes: dict[str, NodeOutcome] = {}
    waiting: queue.SimpleQueue[Node | None] = queue.SimpleQueue()
    workers = min(_affordable(settings.fanout), len(plan.nodes))
    for item in (*plan.nodes, *[None] * workers):
        waiting.put(item)

    def audit(node: Node, collect: Collect) -> None:
        record = NodeRecord(time.time(), memories.get(node.name, {}))
        outcome = audit_node(plan, node, record, collect)
        if outcomes.setdefault(node.name, outcome) is outcome:
            on_done(node, record)

    with Routes(settings.transport, settings.ssh_config, plan.inventory.source, deadline, cancelled) as routes:
        collector = Collector(routes, sudo=settings.sudo, deadline=deadline, cancelled=cancelled)

        def work() -> None:
            while node := waiting.get():
                audit(node, partial(collector.collect, node))

        running: list[Future[None]] = []
        try:
            running.extend(in_background(work) for _ in range(workers))
            while wait(running, 0.2).not_done and time.monotonic() < deadline:
                pass
        except KeyboardInterrupt:
            cancelled.set()
        for finished in wait(running, _WIND_DOWN_SECONDS).done:
            finished.result()

    reason = "the run was interrupted" if cancelled.is_set() else "the run reached its deadline"
    for node in plan.nodes:
        if node.name not in outcomes:  # its thread is stuck where nothing can reach it, such as in a name lookup
            audit(node, partial(_given_up, reason))
    return dict(outcomes), cancelled.is_set()


def _given_up(reason: str, probes: Sequence[Probe[Any]]) -> dict[str, Evidence]:
    return {probe.key: not_run(probe, reason) for probe in (LOGIN, *probes)}


def _affordable(fanout: int) -> int:
    """As many as the limit on open files allows, after raising that as far as we may."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = fanout * _FILES_A_NODE + 64
    if soft != resource.RLIM_INFINITY and soft < wanted:
        soft = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
        return max(1, (soft - 64) // _FILES_A_NODE)
    return fanout
