"""Checking this machine alone, in a few seconds, and telling its own definite failures from everything else."""

import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from rackvet.collect.process import run_process, script_failed
from rackvet.collect.script import Script
from rackvet.collect.transport import Job
from rackvet.config.document import Document, read_document
from rackvet.config.plugins import ChecksOnDemand
from rackvet.config.runbook import find_runbook, load_runbook
from rackvet.config.selection import Selection, select_nodes
from rackvet.config.settings import Settings
from rackvet.engine.assess import assess
from rackvet.engine.plan import Plan, make_plan
from rackvet.engine.waves import audit_node
from rackvet.model.choices import Choices
from rackvet.model.errors import ConfigError
from rackvet.model.findings import find_causes, group_findings
from rackvet.model.node import Node
from rackvet.model.probe import LOGIN, Evidence, PlaybookProbe, Probe
from rackvet.model.recording import NodeRecord
from rackvet.model.result import Finding, Result, Status
from rackvet.model.step import Step
from rackvet.store.location import FILE_NAME, state_folder

_FAIR_WAIT = 3  # a driver that had less time than this to answer is not known to hang
_WAIT_SHARE = 0.8  # of the time that is left; the rest is for killing a hung probe and hearing of it
_JUDGING_SECONDS = 0.35
_GRACE = 0.2


@dataclass(frozen=True)
class Decision:
    unfit: list[Finding]  # the definite failures of this node
    doubts: list[Finding]  # all other findings, worst first
    passed: int  # checks
    results: Sequence[Result] = ()
    names: Mapping[str, str] = field(default_factory=dict)  # the checks' own, by id
    remark: str = ""  # what a hook did about it
    is_spared: bool = False  # unfit, but a guard kept the hook from draining it


def check_this_node(
    runbook: str, choices: Choices, settings: Settings, ends: float, job_gpus: list[int] | None, load: str | None
) -> Decision:
    """`ends` is on the time.monotonic() clock. Nothing is stored, and no scheduler is asked.

    `job_gpus` have to be idle; None leaves that to the runbook. `load` names the one check that may load the node, once
    no other has failed.
    """
    if job_gpus is not None:
        settings = settings.model_copy(update={"vars": {**settings.vars, "job_gpus": job_gpus}})
    inventory, (node,) = select_nodes(Selection(local=True), settings)
    document = read_document(find_runbook(runbook))
    if load:
        entry = {"use": load, "unless_failed": ["*"]}
        document = Document("--load", {"schema": 1, "name": "gate", "extends": runbook, "checks": [entry]})
    opened = load_runbook(document, ChecksOnDemand(settings.plugins), settings, choices.variables)
    plan = make_plan(opened, [node], inventory, choices, settings, suits=lambda step: _suits_the_gate(step, load))
    if not plan.steps:
        raise ConfigError(f"{runbook} has no passive check that runs on the node itself")

    (node,) = plan.nodes
    outcome = audit_node(
        plan, node, NodeRecord(time.time(), _memories(plan)), partial(_collect, node, settings.sudo, ends)
    )
    results, _ = assess(plan, {node.name: outcome})
    findings = group_findings(results, find_causes(results))

    # One node cannot count how many others share a fault, so it goes by what is usually to blame.
    shared = {
        (result.check, result.summary)
        for judgement in outcome.judgements.values()
        for result in judgement.results
        if result.common_cause and result.common_cause.usual
    }
    failures = (found for found in findings if found.status is Status.FAIL and found.scope == "node")
    unfit = [found for found in failures if (found.lead.check, found.lead.summary) not in shared]
    passed = {result.check for result in results if result.status is Status.PASS}
    doubts = [found for found in findings if found not in unfit]
    return Decision(unfit, doubts, len(passed), results, {step.id: step.check.name for step in plan.steps})


def _memories(plan: Plan) -> dict[str, Any]:
    """Where this node can read the history, a fault that the log has dropped since a run saw it still counts."""
    with suppress(ConfigError, OSError, RuntimeError):  # the last for a user with no home folder
        if (state_folder() / FILE_NAME).exists():
            from rackvet.engine.remembering import Recalled
            from rackvet.store.database import Database

            recalled = Recalled(plan)
            recalled.load(Database(patience=_GRACE, warn=lambda message: None))
            return recalled.for_checks(plan.nodes[0].name)
    return {}


def _suits_the_gate(step: Step, load: str | None) -> bool:
    """There is no login to judge, and neither the time nor the right to load the node or call on others."""
    return not step.check.rounds and not any(
        probe == LOGIN or probe.fetch or (probe.intrusive and step.id != load) or isinstance(probe, PlaybookProbe)
        for probe in step.probes
    )


def _collect(node: Node, sudo: bool, ends: float, probes: Sequence[Probe[Any]]) -> dict[str, Evidence]:
    """A probe that is cut off may only be slow, so it is unknown. One behind a ping that timed out counts as hung."""
    script = Script(node, [*_pings(probes, _WAIT_SHARE * (ends - time.monotonic())), *probes], sudo=sudo)
    job = Job(script.text, script.last_line, script.max_bytes, ends - _JUDGING_SECONDS, threading.Event())
    reply = run_process(["/bin/sh", "-s"], job, script_failed, linger=0)
    reason = "the budget was spent" if job.is_over else f"the probes did not run: {reply.detail}"
    missing = {probe.key: Evidence(probe.command, exit_status=None, not_run=reason) for probe in probes}
    return missing | script.parse(reply.output)


def _pings(probes: Sequence[Probe[Any]], wait: float) -> list[Probe[Any]]:
    """To go first in their lanes."""
    if wait < _FAIR_WAIT:
        return []
    return [
        Probe(
            f"{probe.name}-ping",
            probe.ping,
            str,
            timeout=min(probe.timeout, wait),
            grace=_GRACE,
            lane=probe.lane,
            setup=probe.setup,
        )
        for probe in probes
        if probe.ping
    ]
