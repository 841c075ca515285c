"""Everything that a run needs, validated before any node is touched."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from rackvet.config.document import Document, read_document
from rackvet.config.inventory import Inventory
from rackvet.config.ordering import guarding, narrowed
from rackvet.config.plugins import load_checks
from rackvet.config.profiles import find_profile, load_profiles
from rackvet.config.runbook import find_runbook, load_runbook
from rackvet.config.selection import Selection, select_nodes
from rackvet.config.settings import Settings
from rackvet.engine.node_variables import runbooks_by_node
from rackvet.engine.shared_probes import share_probes
from rackvet.model.choices import Choices
from rackvet.model.errors import ConfigError, suggest
from rackvet.model.given import Given
from rackvet.model.node import Node, Profile
from rackvet.model.nodeset import expand
from rackvet.model.scheduling import ClusterState, SchedulerJob
from rackvet.model.step import Runbook, Step
from rackvet.model.trends import Recall


@dataclass(frozen=True)
class PlanRequest:
    """The arguments of `prepare`, with paths that hold in any folder."""

    runbook: str
    selection: Selection
    choices: Choices


@dataclass(frozen=True)
class Variant:
    """The steps as they are for nodes that have variables of their own."""

    nodes: Sequence[str]
    values: Mapping[str, Any]  # the variables that came out otherwise than for the rest
    steps: tuple[Step, ...]


@dataclass(frozen=True)
class Plan:
    runbook: Runbook
    steps: tuple[Step, ...]  # those that were chosen
    nodes: tuple[Node, ...]
    profiles: Mapping[str, Profile]
    scopes: Mapping[str, frozenset[str]]  # by check id, for the checks that have `nodes`
    inventory: Inventory = field(default_factory=Inventory)
    cluster: ClusterState | None = None
    job: SchedulerJob | None = None
    partners: frozenset[str] = frozenset()  # those of `nodes` that were not selected, and are only there to test with
    request: PlanRequest | None = None
    variants: tuple[Variant, ...] = ()
    recall: Recall | None = None  # gives the parts' past; a replay has it in each node's record
    given: Given = field(default_factory=dict)  # evidence that the nodes' records start with

    @cached_property
    def _own_steps(self) -> dict[str, dict[str, Step]]:
        by_id = [{step.id: step for step in variant.steps} for variant in self.variants]
        return {node: steps for variant, steps in zip(self.variants, by_id, strict=True) for node in variant.nodes}

    def steps_for(self, node: Node) -> Sequence[Step]:
        """The plan's steps, with this node's own parameters and probes."""
        if own := self._own_steps.get(node.name):
            return [
                replace(s, check=own[s.id].check, params=own[s.id].params, probes=own[s.id].probes) for s in self.steps
            ]
        return self.steps

    @property
    def every_step(self) -> list[Step]:
        """Each step in all the forms that it has on any node."""
        chosen = {step.id for step in self.steps}
        return [*self.steps, *(step for variant in self.variants for step in variant.steps if step.id in chosen)]

    @property
    def is_intrusive(self) -> bool:
        return any(step.is_intrusive for step in self.every_step)

    @property
    def is_brief(self) -> bool:
        """Whether every load ends with its connection, so that the run cannot be resumed."""
        loads = (step for step in self.every_step if step.is_intrusive)  # one of only rounds has no probe to say so
        return all({probe.brief for probe in step.probes if probe.intrusive} == {True} for step in loads)

    def applies(self, step: Step, node: Node) -> bool:
        return step.id not in self.scopes or node.name in self.scopes[step.id]


def open_runbook(source: str | Document, settings: Settings, variables: Mapping[str, str]) -> Runbook:
    document = read_document(find_runbook(source)) if isinstance(source, str) else source
    return load_runbook(document, load_checks(settings.plugins), settings, variables)


def prepare(runbook: str, selection: Selection, choices: Choices, settings: Settings) -> Plan:
    from rackvet.scheduler.reading import read_scheduler  # the gate, which is in a hurry, asks no scheduler

    opened = open_runbook(runbook, settings, choices.variables)
    if settings.ssh_config and not settings.ssh_config.exists():
        raise ConfigError(f"the SSH configuration {settings.ssh_config} does not exist")
    steps = _choose(opened.steps, choices)
    cluster, job = read_scheduler(selection, settings, for_load=any(step.is_intrusive for step in steps))
    inventory, nodes = select_nodes(selection, settings, cluster, job)
    partners: list[Node] = []
    if named := tuple({step.partners for step in steps if step.partners}):
        selected = {node.name for node in nodes}
        _, partners = select_nodes(Selection(selection.inventory, named), settings, cluster)
        partners = [node for node in partners if node.name not in selected]
    plan = make_plan(opened, [*nodes, *partners], inventory, choices, settings)
    anywhere = replace(selection, inventory=selection.inventory and selection.inventory.absolute())
    request = PlanRequest(str(find_runbook(runbook).absolute()), anywhere, choices)
    return with_partners(replace(plan, cluster=cluster, job=job, request=request), {node.name for node in partners})


def with_partners(plan: Plan, partners: Collection[str]) -> Plan:
    """These nodes are left only the checks that name partners, and the passive or needed ones that guard those."""
    if not partners:
        return plan
    theirs = guarding(plan.steps, [step.id for step in plan.steps if step.partners])
    everyone = frozenset(node.name for node in plan.nodes)
    scopes = {s.id: plan.scopes.get(s.id, everyone).difference(partners) for s in plan.steps if s.id not in theirs}
    return replace(plan, scopes={**plan.scopes, **scopes}, partners=frozenset(partners))


def make_plan(
    runbook: Runbook,
    nodes: Sequence[Node],
    inventory: Inventory,
    choices: Choices,
    settings: Settings,
    *,
    suits: Callable[[Step], bool] = lambda step: True,
) -> Plan:
    steps = list(filter(suits, _choose(runbook.steps, choices)))
    chosen = {step.id for step in steps}
    profiles = load_profiles(settings.profiles)

    def with_profile(node: Node) -> Node:
        name = choices.profile or node.profile or settings.profile
        try:
            return replace(node, profile=find_profile(profiles, name).name) if name else node
        except ConfigError as error:
            raise ConfigError(
                f"{'--profile' if choices.profile else f'{node.name}: rackvet_profile'}: {error}"
            ) from None

    scopes = {step.id: _scope(step, step.nodes, inventory, nodes) for step in steps if step.nodes is not None}
    variants = [
        Variant(names, _other_values(runbook, theirs), share_probes([s for s in theirs.steps if s.id in chosen]))
        for names, theirs in runbooks_by_node(runbook, nodes)
    ]
    nodes = tuple(map(with_profile, nodes))
    return Plan(runbook, share_probes(steps), nodes, profiles, scopes, inventory, variants=tuple(variants))


def _other_values(usual: Runbook, theirs: Runbook) -> dict[str, Any]:
    values = usual.document.get("vars", {})
    return {name: value for name, value in theirs.document.get("vars", {}).items() if value != values.get(name)}


def _scope(step: Step, nodeset: str, inventory: Inventory, nodes: Sequence[Node]) -> frozenset[str]:
    is_wild = "*" in nodeset or "?" in nodeset  # with no inventory, a wildcard ranges over the selection
    groups = {"all": [node.name for node in nodes], **inventory.groups} if is_wild else inventory.groups
    try:
        names = frozenset(expand(nodeset, groups))
    except ConfigError as error:
        raise ConfigError(f"{step.source}: {error}") from None
    if names and inventory.hosts and names.isdisjoint(inventory.hosts):  # the check would be skipped for ever
        hint = suggest(min(names), [*inventory.hosts, *(f"@{group}" for group in inventory.groups)])
        raise ConfigError(f"{step.source}: {nodeset} is not in the inventory{hint}")
    return names


def _choose(steps: Sequence[Step], choices: Choices) -> list[Step]:
    ids = [step.id for step in steps]

    def matching(option: str, globs: Sequence[str]) -> set[str]:
        matches = {glob: {id_ for id_ in ids if fnmatchcase(id_.lower(), glob.lower())} for glob in globs}
        for glob in (glob for glob, found in matches.items() if not found):
            raise ConfigError(f"{option} {glob!r} matches no check of the runbook{suggest(glob, ids)}")
        return set().union(*matches.values())

    skipped = matching("--skip", choices.skip)
    chosen = (matching("--only", choices.only) if choices.only else set(ids)) - skipped
    for step in reversed(steps):
        if step.id in chosen:
            chosen |= set(step.needs) - skipped
    if not chosen:
        raise ConfigError("--only and --skip leave no check to run")
    if any(not probe.fetch for step in steps if step.id in chosen for probe in step.probes[:1]):
        chosen |= {step.id for step in steps if step.judges_the_login} - skipped  # every node check needs it
    return narrowed(steps, chosen)
