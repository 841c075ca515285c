"""Runs that found the store locked. Each waits in a file beside it, until a later command can store it."""

import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from rackvet.model.recording import RecordedPlan
from rackvet.model.run import Run
from rackvet.store.codec import DAMAGE, from_json, pack, to_json, unpack
from rackvet.store.database import Database, StoreError, private_file
from rackvet.store.memories import Remembered
from rackvet.store.runs import save_run

PATIENCE = 5  # seconds that a run waits for the store before it is kept aside
_UNREADABLE = (*DAMAGE, OSError, KeyError, EOFError, zipfile.BadZipFile)


def keep_aside(
    database: Database,
    run: Run,
    plan: RecordedPlan,
    records: Mapping[str, bytes],
    memories: Mapping[str, Remembered],
    retention: float | None,
) -> None:
    path = database.path.with_name("waiting") / f"{run.started:%Y%m%d%H%M%S%f}-{run.id}.part"
    try:
        with os.fdopen(private_file(path), "wb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr("run", pack([run, plan, retention]))
                archive.writestr("memories", to_json([run.runbook, memories]))
                for node, record in records.items():
                    archive.writestr(f"evidence/{node}", record)
            file.flush()
            os.fsync(file.fileno())
        path.rename(path.with_suffix(".zip"))
    except OSError as error:
        raise StoreError(f"the history is locked, and {path} cannot be written: {error.strerror}") from None


def store_waiting(database: Database) -> None:
    """Oldest first, and no further than the first that cannot be stored."""
    for path in _waiting(database):
        try:
            with zipfile.ZipFile(path) as archive:
                run, plan, retention = unpack(tuple[Run, RecordedPlan, float | None], archive.read("run"))
                records = {n.partition("/")[2]: archive.read(n) for n in archive.namelist() if "/" in n}
                _, memories = _memories(archive)
        except FileNotFoundError:  # another process has stored it
            continue
        except _UNREADABLE:
            database.warn(f"{path} is damaged, so that run cannot be stored; delete the file")
            continue
        save_run(database, run, plan, records, memories, retention)
        path.unlink(missing_ok=True)


def waiting_memories(database: Database) -> Iterator[tuple[str, dict[str, Remembered]]]:
    """Each waiting run's runbook, and what it remembered by node."""
    for path in _waiting(database):
        try:
            with zipfile.ZipFile(path) as archive:
                found = _memories(archive)
        except _UNREADABLE:
            continue
        yield found


def caught_up() -> Database:
    """The store, for a command that must not overlook the newest run."""
    database = Database()
    try:
        store_waiting(Database(patience=PATIENCE))
    except StoreError as error:
        database.warn(f"the newest runs wait to be stored, and are left out: {error}")
    return database


def _waiting(database: Database) -> list[Path]:
    with suppress(OSError):  # opening the store will say what is wrong with its folder
        return sorted(database.path.with_name("waiting").glob("*.zip"))
    return []


def _memories(archive: zipfile.ZipFile) -> tuple[str, dict[str, Remembered]]:
    return from_json(tuple[str, dict[str, Remembered]], archive.read("memories"))
