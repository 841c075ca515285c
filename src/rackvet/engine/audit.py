"""Running a plan against the nodes, and keeping the run."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timezone

from rackvet.config.settings import Settings
from rackvet.engine.build_run import new_run, new_run_id, record_plan
from rackvet.engine.continue_run import keep_track, unfinished_run
from rackvet.engine.fanout import LongRun, OnStage, audit_nodes
from rackvet.engine.plan import Plan
from rackvet.engine.remembering import Recalled
from rackvet.model.changes import apply_silences
from rackvet.model.node import Node
from rackvet.model.nodeset import fold
from rackvet.model.recording import NodeRecord, Recording
from rackvet.store.codec import pack_record, unpack_record
from rackvet.store.database import Database, StoreBusy, StoreError
from rackvet.store.locks import exclusively
from rackvet.store.measurements import with_serials
from rackvet.store.memories import Remembered
from rackvet.store.past import Past
from rackvet.store.runs import save_run, trend_up_to
from rackvet.store.silences import active_silences
from rackvet.store.unfinished import Unfinished
from rackvet.store.waiting import PATIENCE, keep_aside, store_waiting


def run_plan(
    plan: Plan,
    settings: Settings,
    *,
    seconds: float | None = None,
    on_node_done: Callable[[], None] = lambda: None,
    on_stage: OnStage = lambda node, stage, seconds: None,
    on_resumable: Callable[[str], None] = lambda run_id: None,
    resumed: Unfinished | None = None,
    store: bool = True,
    warn: Callable[[str], None],
) -> Recording:
    """Trouble with the history is only a warning: the report matters more."""
    database = Database(patience=PATIENCE, warn=warn)
    nodes = fold(node.name for node in plan.nodes)
    refusal = f"another run of {plan.runbook.name} on {nodes} is still going, so this one was not started"
    with exclusively(database, f"{plan.runbook.name} {nodes}", refusal):
        started = resumed.started if resumed else time.time()
        run_id = resumed.id if resumed else new_run_id(started)
        recorded = record_plan(plan)
        recalled = Recalled(plan)
        try:
            recalled.load(database)
            silences = active_silences(database, datetime.now(timezone.utc))
            recorded = replace(recorded, silences=tuple(silences.values()))
            plan = replace(plan, recall=Past(database).of)
        except StoreError as error:
            warn(f"this run knows nothing of earlier runs or of silences: {error}")

        packed: dict[str, bytes] = {}

        def keep(node: Node, record: NodeRecord) -> None:
            packed[node.name] = pack_record(record, recorded.commands)
            on_node_done()

        long_run = LongRun(run_id, on_stage=on_stage)
        if plan.is_intrusive and plan.request and not plan.is_brief:
            long_run = keep_track(unfinished_run(plan, settings, run_id, started), on_stage, warn)
            on_resumable(run_id)
        outcomes, interrupted = audit_nodes(plan, settings, seconds, recalled.for_checks, keep, long_run)
        plan = replace(plan, recall=None)  # which frees its index of the fleet's parts
        run = replace(new_run(plan, outcomes, started, interrupted=interrupted), id=run_id)
        with suppress(StoreError):
            run = with_serials(database, run)
        run = apply_silences(run, recorded.silences)
        recording = Recording(run, recorded, lambda node: unpack_record(packed[node], recorded.commands))
        if not store:
            with suppress(StoreError):
                recalled.keep_failures(database, outcomes, started)
            return recording
        retention = settings.retention if "retention" in settings.model_fields_set else None
        memories = recalled.after(outcomes)
        del outcomes  # half of the memory that a large fleet takes
        return _stored(database, recording, packed, memories, retention)


def _stored(
    database: Database,
    recording: Recording,
    records: Mapping[str, bytes],
    memories: Mapping[str, Remembered],
    retention: float | None,
) -> Recording:
    try:
        try:
            store_waiting(database)
            run = save_run(database, recording.run, recording.plan, records, memories, retention)
        except StoreBusy as error:
            keep_aside(database, recording.run, recording.plan, records, memories, retention)
            database.warn(f"this run is kept aside for the next one to store, and cannot tell what is new: {error}")
            return recording
    except StoreError as error:
        database.warn(f"this run was not stored, and cannot tell what is new: {error}")
        return recording
    with suppress(StoreError):
        recording = replace(recording, trend=trend_up_to(database, run))
    return replace(recording, run=run)
