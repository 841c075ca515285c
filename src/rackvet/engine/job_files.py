"""A job's output as evidence, and the triage of files that come without a cluster."""

import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from rackvet.config.inventory import Inventory
from rackvet.config.settings import Settings
from rackvet.engine.build_run import new_run, record_plan
from rackvet.engine.plan import Plan, make_plan, open_runbook
from rackvet.engine.waves import audit_node
from rackvet.model.choices import Choices
from rackvet.model.errors import ConfigError
from rackvet.model.given import FileProbe, GivenFile, UnreadableFile
from rackvet.model.node import Node
from rackvet.model.nodeset import natural_key
from rackvet.model.probe import Evidence
from rackvet.model.recording import NodeRecord, Recording
from rackvet.model.scheduling import SchedulerJob
from rackvet.model.step import Step

BLOCK = 2**21
STAND_IN = "inspected"
MOST_OF_A_JOB = 2 * 2**30  # bytes of each file that are read unasked, from its end

Source = str | tuple[str, bytes]  # a path, or a name with its content


def _file_probes(steps: Iterable[Step]) -> dict[str, FileProbe[Any]]:
    return {probe.key: probe for step in steps for probe in step.probes if isinstance(probe, FileProbe)}


def _digests(plan: Plan, files: Callable[[], Iterable[GivenFile]]) -> dict[str, Evidence]:
    return {key: Evidence(probe.command, probe.digest(files())) for key, probe in _file_probes(plan.steps).items()}


def read_given(plan: Plan, sources: Sequence[Source]) -> dict[str, Evidence]:
    if not _file_probes(plan.steps):
        raise ConfigError("no check of this run reads a job's output; leave out --only or --skip")
    return _digests(plan, partial(_given, sources))


def _given(sources: Sequence[Source]) -> Iterator[GivenFile]:
    from rackvet.engine.inspection.streams import each_file  # here, since that package imports this module

    for source in sources:
        if isinstance(source, tuple):
            yield GivenFile(source[0], iter([source[1]]))
            continue
        for file in each_file([source]):
            yield GivenFile(file.name, file.raw_blocks())
            if file.origin.is_damaged:  # the end, which is lost, is what tells
                raise UnreadableFile(f"{file.name} is cut off or damaged; unpack what is left of it, and give that")


def read_own_output(plan: Plan, job: SchedulerJob, warn: Callable[[str], None]) -> dict[str, Evidence]:
    """Where it can be read from here. A triage goes on without it."""
    paths = list(dict.fromkeys(path for pattern in job.outputs for path in _matching(pattern)))
    if not (paths and _file_probes(plan.steps)):
        return {}
    try:
        return _digests(plan, partial(_own_files, paths, job, warn))
    except UnreadableFile as error:
        warn(f"the job's output was not read: {error}")
        return {}


def _matching(pattern: str) -> list[str]:
    return sorted(map(str, Path("/").glob(pattern.lstrip("/")))) or [pattern]


def _own_files(paths: Sequence[str], job: SchedulerJob, warn: Callable[[str], None]) -> Iterator[GivenFile]:
    """The job's user chose these paths, and root may be reading them: only that user's own plain files are quoted."""
    for path in paths:
        try:
            if not Path(path).is_file():
                raise OSError(0, "there is no such file here")
            with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                about = os.fstat(file.fileno())
                if not stat.S_ISREG(about.st_mode) or about.st_uid != job.owner:
                    raise OSError(0, "it is not a file of the job's user")
                if about.st_mtime < job.started - 60:
                    raise OSError(0, "it is older than the job")
                if job.ended and not job.is_earlier_attempt and about.st_mtime > job.ended + 600:
                    raise OSError(0, "it was written after the job ended")
                file.seek(max(about.st_size - MOST_OF_A_JOB, 0))
                yield GivenFile(path, iter(partial(file.read, BLOCK), b""))
        except OSError as error:
            warn(f"the job's output {path} was not read, since {str(error.strerror).lower()}; give it with --log")


def is_job_output(sample: bytes, settings: Settings) -> bool:
    return any(probe.knows(sample) for probe in _file_probes(open_runbook("triage", settings, {}).steps).values())


def triage_files(sources: Sequence[Source], choices: Choices, settings: Settings, runbook: str = "triage") -> Recording:
    """It connects to nothing and stores nothing. The run's nodes are those that the files accuse."""
    started = time.time()
    opened = open_runbook(runbook, settings, choices.variables)
    choices = replace(choices, profile="generic")
    plan = make_plan(opened, [Node(STAND_IN)], Inventory(), choices, settings, suits=lambda s: bool(_file_probes([s])))
    plan = replace(plan, steps=tuple(replace(step, needs=(), after=()) for step in plan.steps), scopes={})
    record = NodeRecord(evidence=read_given(plan, sources))
    run = new_run(plan, {STAND_IN: audit_node(plan, plan.nodes[0], record)}, started, kind="inspect")
    results = tuple(result for result in run.results if result.node != STAND_IN or result.status.is_problem)
    named = sorted({result.node for result in results if result.node}, key=natural_key)
    run = replace(run, results=results, profiles=dict.fromkeys(named, "generic"))
    return Recording(run, record_plan(plan), lambda _: record)
