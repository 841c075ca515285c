"""Looking at a node again: whether its fault is still there, and whether it is fit to go back."""

import json
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from rackvet.collect.ansible import Ansible
from rackvet.collect.ssh_config import SshConfig
from rackvet.config.document import Document
from rackvet.config.inventory import Inventory
from rackvet.config.selection import Selection, select_nodes
from rackvet.config.settings import Settings
from rackvet.engine.audit import run_plan
from rackvet.engine.plan import Plan, make_plan, open_runbook
from rackvet.model.choices import Choices
from rackvet.model.errors import ConfigError
from rackvet.model.journal import Fault
from rackvet.model.node import Node
from rackvet.model.nodeset import expand, fold
from rackvet.model.peers import FEW_PEERS, FEWEST_PEERS
from rackvet.model.probe import IDENTITY, LOGIN, Blind
from rackvet.model.recording import Recording
from rackvet.model.result import Result, Status
from rackvet.model.run import Run
from rackvet.model.step import Runbook, Step
from rackvet.repair.candidates import Candidate, summarise
from rackvet.repair.rules import Proof, rules
from rackvet.scheduler.reading import read_scheduler
from rackvet.store.codec import to_json


class Examiner:
    """For one run's nodes, with that run's runbook and variables laid over the settings' `repair.runbook`.

    What it finds is not stored as a run, so `last` still names the run that is being acted on.
    """

    def __init__(
        self, recording: Recording, inventory: Path | None, local: bool, settings: Settings, warn: Callable[[str], None]
    ) -> None:
        self._recording = recording
        self._settings = settings
        self._warn = warn
        if settings.ssh_config and not settings.ssh_config.exists():
            raise ConfigError(f"the SSH configuration {settings.ssh_config} does not exist")
        selection = Selection(inventory, () if local else (fold(recording.run.profiles),), local=local)
        self.inventory, nodes = select_nodes(selection, settings, recording.run.cluster)
        if local and (strangers := recording.run.profiles.keys() - {node.name for node in nodes}):
            raise ConfigError(f"--local is for a run on this machine alone, and this one has {fold(strangers)}")
        groups = {group: expand(members, {}) for group, members in recording.plan.groups.items()}
        self.inventory = replace(self.inventory, groups={**groups, **self.inventory.groups})
        profiles = recording.plan.set_profiles
        then = (replace(node, profile=profiles.get(node.name, node.profile)) for node in nodes)
        self.nodes = {node.name: recording.plan.as_it_was(node) for node in then}
        stored = Document(
            f"the runbook of run {recording.run.id}", {**recording.plan.runbook, "extends": settings.repair.runbook}
        )
        self.runbook = open_runbook(stored, settings, {})
        self.steps = {step.id: step for step in self.runbook.steps}
        self.ansible = Ansible(self.inventory.source, SshConfig(settings.ssh_config))

    def confirm(self, candidate: Candidate) -> Recording:
        return self._look(candidate, candidate.faults, ())

    def verify(self, candidate: Candidate, earlier: Sequence[Fault]) -> list[Result]:
        """What keeps the node out of service. It is loaded only by checks that failed, and by the rules' proofs."""
        passive = [s.id for s in self.runbook.steps if not s.is_intrusive]
        faults = [fault for fault in (*candidate.faults, *earlier) if fault.check in self.steps]
        run = self._look(candidate, faults, passive).run
        node = self.nodes[candidate.node]
        whole = make_plan(self.runbook, [node], self.inventory, Choices(), self._settings)
        lacking = "it was also drained for this check of another runbook; use `rackvet resume --runbook`"
        found = obstacles(run, self.runbook, candidate.node, faults, alike=self._alike(candidate.node)) + [
            Result(Status.UNKNOWN, lacking, node=candidate.node, check=check)
            for check in unchecked(whole.steps_for(node), earlier)
        ]
        return found or [result for proof in rules().proofs for result in self._prove(candidate, proof)]

    def _prove(self, candidate: Candidate, proof: Proof) -> list[Result]:
        faults = [(self.steps[r.check].check.name, r) for r in candidate.results if r.check in self.steps]
        if not any(rule.matches(check, result) for rule in proof.after for check, result in faults):
            return []
        runbook = open_runbook(proof.runbook, self._settings, proof.vars)
        found = obstacles(self._run(runbook, [candidate.node], proof.only).run, runbook, candidate.node, ())
        excused = [result for result in found if any(rule.matches(result.check, result) for rule in proof.unless)]
        if excused:
            self._warn(f"{candidate.node} was verified without {summarise(excused)}")
        return [result for result in found if result not in excused]

    def _look(self, candidate: Candidate, faults: Sequence[Fault], more_checks: Sequence[str]) -> Recording:
        checks = (*(fault.check for fault in faults), *more_checks)
        return self._run(self.runbook, (candidate.node, *self._peers(candidate, faults)), checks)

    def _run(self, runbook: Runbook, names: Sequence[str], checks: tuple[str, ...]) -> Recording:
        nodes = [self.nodes[name] for name in names]
        plan = make_plan(runbook, nodes, self.inventory, Choices(only=checks), self._settings)
        return look_at(plan, self._settings, self._warn)

    def _peers(self, candidate: Candidate, faults: Sequence[Fault]) -> list[str]:
        """Healthy nodes to compare with. They are in service, so they are never put under load."""
        run, checks = self._recording.run, {fault.check for fault in faults}
        if not any(fault.by_peers for fault in faults) or any(self.steps[check].is_intrusive for check in checks):
            return []
        blamed = {result.node for result in run.results if result.status.is_problem and result.check in checks}
        same_model = [node for node, profile in run.profiles.items() if profile == run.profiles[candidate.node]]
        peers = [node for node in same_model if node not in blamed and node != candidate.node]
        closest = self._alike(candidate.node)
        labels = self.nodes[candidate.node].labels.items()  # a check may compare only within one, such as a rack

        def distance(node: str) -> tuple[bool, int, bool]:
            return node not in closest, len(labels - self.nodes[node].labels.items()), run.statuses[node].is_problem

        return sorted(peers, key=distance)[: 2 * FEWEST_PEERS]

    def _alike(self, node: str) -> set[str]:
        return alike_nodes(self._recording.run, self.nodes.values(), Inventory(), node)


def look_at(plan: Plan, settings: Settings, warn: Callable[[str], None]) -> Recording:
    """With the scheduler as it is now. It is not stored as a run."""
    cluster, _ = read_scheduler(Selection(), settings)
    recording = run_plan(replace(plan, cluster=cluster), settings, warn=warn, store=False)
    if recording.run.interrupted:
        raise KeyboardInterrupt
    return recording


def unchecked(steps: Iterable[Step], faults: Iterable[Fault]) -> list[str]:
    """The checks that found these faults, and that the steps lack or run another way, such as at a lower level."""
    params = {step.id: json.loads(to_json(step.params)) for step in steps}
    return sorted(
        {f.check for f in faults if f.check not in params or (f.params and json.loads(f.params) != params[f.check])}
    )


def obstacles(
    run: Run,
    runbook: Runbook,
    node: str,
    faults: Sequence[Fault],
    is_excused: Callable[[Result], bool] = lambda _: False,
    alike: Collection[str] = (),
) -> list[Result]:
    """What keeps a node out of service, the worst first. A silence excuses nothing here."""
    names = {step.id: step.check.name for step in runbook.steps}
    passed = {result.check for result in run.results if result.node == node and result.status is Status.PASS}

    def is_obstacle(result: Result) -> bool:
        if result.status is Status.WARN:
            return Fault.of(result) in faults or any(r.matches(names[result.check], result) for r in rules().unsettled)
        if result.status is Status.SKIP:
            if result.by_peers and result.check in passed:  # only the comparison, for which see has_peers
                return False
            return run.statuses[node] is Status.SKIP or any(fault.check == result.check for fault in faults)
        return result.status.is_problem

    leads = {id(result) for finding in run.findings for result in finding.results}
    found = [
        result for result in run.results if _is_about(result, node) and is_obstacle(result) and not is_excused(result)
    ]
    causes = [result for result in found if id(result) in leads]
    found = sorted(causes or found, key=lambda result: -result.status.rank)
    summary = f"the fault shows only beside other nodes, and fewer than {FEWEST_PEERS} like it were checked with it"
    alone = sorted({fault.check for fault in faults if not has_peers(run, node, fault, alike)})
    return found + [Result(Status.UNKNOWN, summary, node=node, check=check) for check in alone]


def _is_about(result: Result, node: str) -> bool:
    return node in result.group.nodes if result.group and not result.node else result.node in (node, None)


def alike_nodes(run: Run, checked: Iterable[Node], inventory: Inventory, node: str) -> set[str]:
    """Those that the node is compared with, or could be: they have its `rackvet_vars`, and no other profile."""
    kinds = {other.name: (run.profiles.get(other.name), other.cohort) for other in checked}
    written = {name: variables.get("rackvet_vars") for name, variables in inventory.hosts.items()}
    left_out = {name for name in written.keys() - kinds.keys() if written[name] == written.get(node)}
    return {name for name in kinds if kinds[name] == kinds[node] and name != node} | left_out


def has_peers(run: Run, node: str, fault: Fault, alike: Collection[str] = ()) -> bool:
    """Whether the run judged as many other nodes as it takes to see this fault."""
    judged = {r.node for r in run.results if r.check == fault.check and r.status not in (Status.SKIP, Status.UNKNOWN)}
    if len(alike) >= FEWEST_PEERS:  # with fewer, no audit could outvote it either
        judged &= set(alike)
    if any((r.node, r.check) == (node, fault.check) and str(r.code).endswith(f"/{FEW_PEERS}") for r in run.results):
        judged = set()  # the others have another value of the label within which it compares
    return not fault.by_peers or len(judged - {node, None}) >= FEWEST_PEERS


def describe(results: Sequence[Result]) -> str:
    """Obstacles on one line. A skip's own words would not say that it is one."""
    return ("it was skipped: " if results[0].status is Status.SKIP else "") + summarise(results)


def answers(recording: Recording, node: str) -> bool:
    login = recording.record(node).evidence.get(LOGIN.key)
    return not login or login.exit_status == 0


def boot_id(recording: Recording, node: str) -> str | None:
    with suppress(Blind, KeyError, ValueError):
        return IDENTITY.parse(recording.record(node).evidence[IDENTITY.key]).boot_id
    return None
