"""Each run's sighting, kept beside it so that statistics need not unpack a year of results."""

import sqlite3
from contextlib import suppress

from rackvet.model.recording import RecordedPlan
from rackvet.model.run import Run
from rackvet.model.sighting import Sighting, sighting_of
from rackvet.store.codec import pack, unpack
from rackvet.store.database import Database, StoreError


def write_sighting(store: sqlite3.Connection, seq: int, sighting: Sighting) -> None:
    store.execute("REPLACE INTO sightings SELECT seq, ? FROM runs WHERE seq = ?", [pack(sighting), seq])


def load_sightings(database: Database, until: float) -> list[tuple[float, Sighting]]:
    """With the start of each run. One that an older rackvet stored gets its sighting now."""
    with database.reading() as store:
        rows = store.execute(
            "SELECT seq, started, sighting FROM runs LEFT JOIN sightings ON sightings.run = seq"
            " WHERE started <= ? ORDER BY started, seq",
            [until],
        ).fetchall()
    sightings, made = [], {}
    for seq, started, packed in rows:
        sighting = packed and database.intact("sightings", unpack, Sighting, packed)
        if not sighting and (sighting := _from_the_run(database, seq)):
            made[seq] = sighting
        if sighting:
            sightings.append((started, sighting))
    if made:
        with suppress(StoreError), database.writing() as store:  # a history that cannot be written is only slower
            for seq, sighting in made.items():
                write_sighting(store, seq, sighting)
    return sightings


def _from_the_run(database: Database, seq: int) -> Sighting | None:
    with database.reading() as store:
        row = store.execute("SELECT run, plan FROM runs WHERE seq = ?", [seq]).fetchone()
    run = row and database.intact("runs", unpack, Run, row[0])
    plan = run and database.intact("runs", unpack, RecordedPlan, row[1])
    return sighting_of(run, plan.profiles) if run and plan else None
