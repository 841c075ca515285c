"""Taking up a long run whose controller died."""

import hashlib
import threading
from collections.abc import Callable, Mapping
from pathlib import Path

from rackvet.config.settings import Settings
from rackvet.engine.fanout import LongRun, OnStage
from rackvet.engine.plan import Plan, PlanRequest, prepare
from rackvet.model.errors import ConfigError, NothingChecked
from rackvet.model.recording import NodeRecord
from rackvet.store.codec import from_json, to_json
from rackvet.store.database import Database, StoreError
from rackvet.store.unfinished import Unfinished, begin, find_unfinished, load_checkpoints, save_checkpoint


def unfinished_run(plan: Plan, settings: Settings, run_id: str, started: float) -> Unfinished:
    ssh_config = settings.ssh_config and settings.ssh_config.absolute()
    connection = {"transport": settings.transport, "ssh_config": ssh_config, "fanout": settings.fanout}
    return Unfinished(run_id, started, _fingerprint(plan), {"plan": plan.request, "connection": connection})


def keep_track(run: Unfinished, on_stage: OnStage, warn: Callable[[str], None]) -> LongRun:
    """A history that cannot be written does not stop the run."""
    database = Database(warn=warn)
    writing = threading.Lock()
    failed = False

    def attempt(write: Callable[[], None]) -> None:
        nonlocal failed
        with writing:
            try:
                if not failed:
                    write()
            except StoreError as error:
                failed = True
                warn(f"this run cannot be resumed from here on: {error}")

    def checkpoint(records: Mapping[str, NodeRecord]) -> None:
        attempt(lambda: save_checkpoint(database, run.id, records))

    so_far: dict[str, NodeRecord] = {}
    attempt(lambda: so_far.update(load_checkpoints(database, run.id)))
    attempt(lambda: begin(database, run))
    return LongRun(run.id, so_far, checkpoint, on_stage)


def prepare_again(name: str, settings: Settings, **overrides: object) -> tuple[Plan, Settings, Unfinished]:
    """The scheduler is read afresh, so a node that went back into service meanwhile gets no more load."""
    run = find_unfinished(Database(), name)
    connection = {**run.request["connection"], **{key: value for key, value in overrides.items() if value is not None}}
    connection["ssh_config"] = connection["ssh_config"] and Path(connection["ssh_config"])
    settings = settings.model_copy(update=connection)
    request = from_json(PlanRequest, to_json(run.request["plan"]))
    plan = prepare(request.runbook, request.selection, request.choices, settings)
    if plan.cluster and plan.cluster.problem:  # every node would be refused, and its hours of evidence lost
        raise NothingChecked(f"run {run.id} was left as it is: the scheduler cannot be read: {plan.cluster.problem}")
    if _fingerprint(plan) != run.fingerprint:
        raise ConfigError(
            f"run {run.id} had other nodes or commands; put the runbook, inventory and settings back as they were"
        )
    return plan, settings, run


def _fingerprint(plan: Plan) -> str:
    commands = [(step.id, probe.key, probe.recorded_command) for step in plan.every_step for probe in step.probes]
    return hashlib.sha256(to_json([[node.name for node in plan.nodes], commands])).hexdigest()
