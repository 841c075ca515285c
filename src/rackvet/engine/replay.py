"""Judging a stored run's evidence again, with no connection."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from rackvet.api import NodeView, Outcomes, unknown
from rackvet.config.document import Document
from rackvet.config.inventory import Inventory
from rackvet.config.ordering import narrowed
from rackvet.config.plugins import load_checks
from rackvet.config.profiles import find_profile
from rackvet.config.runbook import load_runbook
from rackvet.config.settings import Settings
from rackvet.engine.build_run import new_run, record_plan
from rackvet.engine.plan import Plan, make_plan, open_runbook, with_partners
from rackvet.engine.rounds import judge_records
from rackvet.model.changes import apply_silences
from rackvet.model.check import Check
from rackvet.model.choices import Choices
from rackvet.model.node import Node
from rackvet.model.nodeset import expand
from rackvet.model.recording import NodeRecord, Recording
from rackvet.model.step import Runbook


def replay(recording: Recording, runbook: str | None, choices: Choices, settings: Settings) -> Recording:
    as_run = _plan(recording, _stored_runbook(recording, settings, {}), Choices(), settings)
    if runbook:
        opened = open_runbook(runbook, settings, choices.variables)
    else:
        opened = _stored_runbook(recording, settings, choices.variables)
    was = recording.run
    plan = replace(_plan(recording, opened, choices, settings), cluster=was.cluster, job=was.job)
    plan = with_partners(plan, recording.plan.partners)

    # Output of another command is no evidence. Both sides are built now, so a newer rackvet's wording does not count.
    def record(node: str) -> NodeRecord:
        then, now = ({p.key: p.command for s in one.steps_for(Node(node)) for p in s.probes} for one in (as_run, plan))
        stale = {key for key, command in now.items() if then.get(key, command) != command}
        found = recording.record(node)
        return replace(found, evidence={key: value for key, value in found.evidence.items() if key not in stale})

    outcomes = judge_records(plan, record)
    run = replace(new_run(plan, outcomes, 0, kind="replay"), id=was.id, started=was.started, duration=was.duration)
    return Recording(apply_silences(run, recording.plan.silences), record_plan(plan), record)


def _plan(recording: Recording, runbook: Runbook, choices: Choices, settings: Settings) -> Plan:
    """With the profiles as they were; a key that is newer than the run takes today's value."""
    groups = {group: expand(members, {}) for group, members in recording.plan.groups.items()}
    nodes = [recording.plan.as_it_was(Node(name)) for name in recording.run.profiles]
    plan = make_plan(runbook, nodes, Inventory(groups=groups), replace(choices, profile=None), settings)
    profiles = {
        name: replace(then, expects={**plan.profiles.get(name, plan.profiles["generic"]).expects, **then.expects})
        for name, then in recording.plan.profiles.items()
    }
    profiles = {**plan.profiles, **profiles}
    named = {name: find_profile(profiles, choices.profile or was).name for name, was in recording.run.profiles.items()}
    return replace(plan, profiles=profiles, nodes=tuple(replace(node, profile=named[node.name]) for node in nodes))


def _stored_runbook(recording: Recording, settings: Settings, variables: Mapping[str, str]) -> Runbook:
    """The checks that ran. One whose plugin is not installed here is unknown."""
    checks = load_checks(settings.plugins)
    entries: list[dict[str, Any]] = []
    for entry in recording.plan.runbook.get("checks", []):
        name = str(entry.get("use", "")).strip().lower()
        if name and (name not in checks or checks[name].judge is _not_installed):
            checks[name] = Check(name, _not_installed, ())
            entry = {key: value for key, value in entry.items() if key != "with"}
        entries.append(entry)
    data = {**recording.plan.runbook, "checks": entries, "extends": None}  # a bundle cannot name a file to read
    runbook = load_runbook(Document(f"the runbook of run {recording.run.id}", data), checks, Settings(), variables)
    return _only(runbook, recording.run.checks)


def _only(runbook: Runbook, checks: Collection[str]) -> Runbook:
    """Also as it is for the nodes that have variables of their own."""
    whole = runbook.with_variables
    with_variables = whole and (lambda own: _only(whole(own), checks))
    return replace(runbook, steps=tuple(narrowed(runbook.steps, checks)), with_variables=with_variables)


def _not_installed(node: NodeView) -> Outcomes:
    yield unknown("this check's plugin is not installed here")
