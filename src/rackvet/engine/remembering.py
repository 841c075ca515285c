"""Between the store's memories and the checks of one plan.

A memory belongs to the node and the check, so every runbook gets what the last run of any of them left. A baseline
that another runbook has moved would hide a change, so the check is also judged against this runbook's own last run.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from rackvet.engine.plan import Plan
from rackvet.engine.waves import NodeOutcome
from rackvet.model.check import wanted_by
from rackvet.model.node import Node
from rackvet.model.probe import Probe
from rackvet.model.recording import CLUSTER, own_memory
from rackvet.model.result import Status
from rackvet.model.step import Step
from rackvet.store.codec import to_json
from rackvet.store.database import Database
from rackvet.store.memories import SHARED, Remembered, joined, load_memories, with_shared, write_memories
from rackvet.store.waiting import waiting_memories


class Recalled:
    """What was remembered of a plan's nodes when its run began."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._nodes = {node.name: node for node in plan.nodes}
        self._waiting: list[tuple[str, Mapping[str, Remembered]]] = []
        self._stored_shared: Mapping[str, dict[str, Any]] = {}
        self._stored_own: Mapping[str, dict[str, Any]] = {}
        self._variant_of = {node: number for number, variant in enumerate(plan.variants) for node in variant.nodes}
        self._keys_by_kind: dict[object, list[tuple[Step, str]]] = {}

    def load(self, database: Database) -> None:
        self._waiting = list(waiting_memories(database))  # first, since another process may be storing them
        self._stored_shared = load_memories(database)
        self._stored_own = load_memories(database, self._plan.runbook.name)

    def for_checks(self, name: str) -> dict[str, Any]:
        """Of one node, as NodeRecord.memories, or of the CLUSTER."""
        shared = self._shared(name)
        if name == CLUSTER:
            return {step.id: shared[step.check.name] for step in self._plan.steps if step.check.name in shared}
        own, memories = self._own(name), {}
        for step, key in self._keys(self._nodes[name]):
            if (latest := shared.get(key, own.get(step.id))) is not None:
                memories[step.id] = latest
            if own.get(step.id) not in (None, latest):
                memories[own_memory(step.id)] = own[step.id]
        return memories

    def after(self, outcomes: Mapping[str, NodeOutcome], *, only_failures: bool = False) -> dict[str, Remembered]:
        found = {}
        for node in self._plan.nodes:
            outcome = outcomes[node.name]
            memories, own = outcome.memories, {}
            shared: dict[str, Any] = {}
            for step, key in self._keys(node):
                if step.id in memories and (not only_failures or _failed(outcome, step)):
                    own[step.id] = memories.get(own_memory(step.id), memories[step.id])
                    shared[key] = joined(memories[step.id], shared[key]) if key in shared else memories[step.id]
            found[node.name] = Remembered({} if only_failures else own, shared, self._shared(node.name))
        cluster = {
            step.check.name: memory
            for step in self._plan.steps
            for outcome in (outcomes.values() if step.check.rounds and not only_failures else ())
            if (memory := outcome.judgements[step.id].cluster_memory) is not None
        }
        if cluster:
            found[CLUSTER] = Remembered({}, cluster, self._shared(CLUSTER))
        return found

    def keep_failures(self, database: Database, outcomes: Mapping[str, NodeOutcome], started: float) -> None:
        """For a look that is not stored as a run: a fault that it saw must not be forgotten all the same."""
        memories = {node: found for node, found in self.after(outcomes, only_failures=True).items() if found.shared}
        if memories and database.path.exists():
            with database.writing() as store:
                write_memories(database, store, SHARED, started, memories)

    def _shared(self, node: str) -> dict[str, Any]:
        shared = self._stored_shared.get(node, {})
        for _, memories in self._waiting:
            if node in memories:
                shared = with_shared(shared, memories[node])
        return shared

    def _own(self, node: str) -> dict[str, Any]:
        own = self._stored_own.get(node, {})
        for runbook, memories in self._waiting:
            if node in memories and runbook == self._plan.runbook.name:
                own.update(memories[node].own)
        return own

    def _keys(self, node: Node) -> list[tuple[Step, str]]:
        """They are the same for nodes with the same variables and the same checks."""
        kind = self._variant_of.get(node.name), *(node.name in scope for scope in self._plan.scopes.values())
        if kind not in self._keys_by_kind:
            self._keys_by_kind[kind] = list(self._find_keys(node))
        return self._keys_by_kind[kind]

    def _find_keys(self, node: Node) -> Iterator[tuple[Step, str]]:
        """The check's name, with its parameters where they choose what it reads or tell two of its entries apart."""
        first: dict[str, Step] = {}
        for step in self._plan.runbook.steps:
            if self._plan.applies(step, node):
                first.setdefault(step.check.name, step)
        for listed, step in zip(self._plan.steps, self._plan.steps_for(node), strict=True):
            name, params = step.check.name, step.params
            if first.get(name, listed).params == listed.params:
                makers = [probe for probe in step.check.probes if not isinstance(probe, Probe)]
                params = {key: value for make in makers for key, value in wanted_by(make, params).items()}
            yield step, step.check.recalls or (f"{name} {to_json(params).decode()}" if params else name)


def _failed(outcome: NodeOutcome, step: Step) -> bool:
    return any(result.status is Status.FAIL for result in outcome.judgements[step.id].results)
