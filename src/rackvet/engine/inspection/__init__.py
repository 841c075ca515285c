"""Judging files that someone saved or pasted, as if nodes had sent them."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from rackvet.config.document import Document
from rackvet.config.inventory import Inventory
from rackvet.config.params import validate_params
from rackvet.config.plugins import load_checks
from rackvet.config.settings import Settings
from rackvet.engine.build_run import new_run, record_plan
from rackvet.engine.inspection.gathering import NODE, Gathered, Gatherer, Piece, Unread
from rackvet.engine.inspection.judging import Judged, judge_pieces
from rackvet.engine.inspection.recognising import Recogniser
from rackvet.engine.job_files import triage_files
from rackvet.engine.plan import make_plan, open_runbook
from rackvet.model.choices import Choices
from rackvet.model.errors import ConfigError, suggest
from rackvet.model.exhibits import Recognised, Unrecognised, Unsettled
from rackvet.model.given import FileProbe
from rackvet.model.node import Node
from rackvet.model.nodeset import fold
from rackvet.model.probe import LOGIN
from rackvet.model.recording import Recording
from rackvet.model.result import Action, Result, Status
from rackvet.model.step import Step

Inputs = Mapping[str, str] | Sequence[tuple[str | None, str]]


def inspect_files(files: Inputs, runbook: str | None, choices: Choices, settings: Settings) -> Recording:
    """Each path comes after a probe's name, or after None to go by its content. A path of - is stdin."""
    started = time.time()
    inputs: Sequence[tuple[str | None, str]] = list(files.items()) if isinstance(files, Mapping) else files
    choices = replace(choices, profile=choices.profile or "generic")
    audit = open_runbook("audit", settings, {})
    opened = open_runbook(runbook or _audit_and_more(audit.steps, settings), settings, choices.variables)
    plan = make_plan(opened, [Node(NODE)], Inventory(), choices, settings)
    steps = tuple(step for step in plan.steps if step.probes and LOGIN not in step.probes)
    probes = {probe.name: probe for step in steps for probe in step.probes}
    triage = open_runbook("triage", settings, {}).steps
    of_jobs = {probe.name: probe for step in triage for probe in step.probes if isinstance(probe, FileProbe)}
    for name in {name for name, _ in inputs if name} - probes.keys() - of_jobs.keys():
        raise ConfigError(f"no check reads a probe named {name!r}{suggest(name, probes) or _listing(probes)}")

    gatherer = Gatherer(Recogniser(probes.values()), list(of_jobs.values()))
    found = gatherer.gather([(name, path) for name, path in inputs if name not in of_jobs])
    found.jobs += [path for name, path in inputs if name in of_jobs]
    by_node: dict[str, list[Piece]] = defaultdict(list)
    for piece in found.pieces:
        by_node[piece.node or NODE].append(piece)
    nodes = [Node(name) for name in sorted(by_node, key=lambda name: (len(name), name)) or [NODE]]
    plan = replace(make_plan(opened, nodes, Inventory(), choices, settings), steps=steps)
    judged = {node.name: judge_pieces(plan, node, by_node[node.name]) for node in plan.nodes}
    fed = {check for one in judged.values() for check in one.outcome.judgements}
    if not (fed or found.jobs) and all(name for name, _ in inputs):
        raise ConfigError(f"these files are not enough for any check{_listing(s.probes[0].name for s in steps)}")

    plan = replace(plan, steps=tuple(step for step in steps if step.id in fed))
    run = new_run(plan, {name: one.outcome for name, one in judged.items()}, started, kind="inspect")
    unsettled = list(_unsettled(steps, {step.id for step in audit.steps}, found.pieces, judged))
    account: dict[str, list[Any]] = {
        "recognised": [*_recognised(found.pieces), *_as_jobs(found, of_jobs)],
        "unrecognised": [Unrecognised(file=one.file, what=one.what) for one in found.unread],
        "unsettled": unsettled,
    }
    results = (*run.results, *_left_out(found, is_judged=bool(fed or found.jobs)))
    run = replace(run, results=results, exhibits={**run.exhibits, **account})
    own = Recording(run, record_plan(plan), lambda name: judged[name].record)
    return _beside(triage_files(found.jobs, Choices(), settings), own) if found.jobs else own


def _beside(job: Recording, own: Recording) -> Recording:
    """The triage of a job's output, with what the other files show."""
    judged = {result.node for result in own.run.results}
    profiles = {name: profile for name, profile in own.run.profiles.items() if name in judged}
    run = replace(
        job.run,
        profiles={**job.run.profiles, **profiles},
        checks=job.run.checks + own.run.checks,
        results=job.run.results + own.run.results,
        exhibits={**own.run.exhibits, **job.run.exhibits},
    )
    plan = replace(
        own.plan, checks={**own.plan.checks, **job.plan.checks}, commands={**own.plan.commands, **job.plan.commands}
    )
    return Recording(run, plan, lambda name: own.record(name) if name in profiles else job.record(name))


def _as_jobs(found: Gathered, probes: Iterable[str]) -> list[Recognised]:
    names = [source if isinstance(source, str) else source[0] for source in found.jobs]
    return [Recognised(file=name, output="a job's output", probe=", ".join(probes), nodes=NODE) for name in names]


def _audit_and_more(audit: Sequence[Step], settings: Settings) -> Document:
    """The audit, and each installed check that needs no parameter and reads a probe that the audit does not.

    What the audit leaves out of its own probes' checks does not hold for just any node, such as that it is idle.
    """
    audited = {probe.name for step in audit for probe in step.probes}
    more = []
    for name, check in load_checks(settings.plugins).items():
        if all(parameter.default is not parameter.empty for parameter in check.parameters.values()):
            probes = check.probes_for(validate_params(check, {}))
            if probes and probes[0].name not in audited:
                more.append({"use": name})
    return Document("inspect", {"extends": "audit", "checks": more})


def _listing(names: Iterable[str]) -> str:
    return f"; these can be inspected: {', '.join(sorted(set(names)))}"


def _recognised(pieces: Sequence[Piece]) -> list[Recognised]:
    nodes = defaultdict(set)
    for piece in pieces:
        nodes[piece.file, piece.form.command if piece.form else piece.probe, piece.probe].add(piece.node or NODE)
    return [
        Recognised(file=file, output=output, probe=probe, nodes=fold(names))
        for (file, output, probe), names in nodes.items()
    ]


def _unsettled(
    steps: Sequence[Step], audited: Collection[str], pieces: Sequence[Piece], judged: Mapping[str, Judged]
) -> Iterator[Unsettled]:
    """The commands that would settle the checks which saw too little, and then those of the audit which saw nothing."""
    given = {piece.probe for piece in pieces}
    partly = {check for one in judged.values() for check in one.partly}
    checks = defaultdict(list)
    for step in steps:
        probe = step.probes[0]
        if probe.forms and (step.id in partly or (step.id in audited and probe.name not in given)):
            checks[step.id not in partly, probe.forms[0].command].append(step.id)
    for is_absent, command in sorted(checks, key=lambda key: key[0]):
        yield Unsettled(command=command, checks=checks[is_absent, command], given_in_part=not is_absent)


def _left_out(found: Gathered, *, is_judged: bool) -> Iterator[Result]:
    """A file that was given to be judged, and was not, keeps the others from passing."""
    unread = [one for one in found.unread if one.matters]
    if not (unread or is_judged):
        unread = [Unread("the files", "they show too little for any check")]
    for one in unread:
        yield Result(
            Status.UNKNOWN,
            "not all that was given could be judged",
            subject=one.file,
            observed=one.what,
            action=Action.FIX_CONFIG,
            advice="Give the whole output of one of the commands below. If a file is such output, say which with "
            "PROBE=FILE; `rackvet inspect --help` lists the probes.",
            check="inspect",
            code="inspect/not-recognised",
        )
