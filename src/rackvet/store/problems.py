"""The problems that have not cleared, for each runbook."""

import sqlite3

from rackvet.model.changes import OpenProblem
from rackvet.store.codec import unpack
from rackvet.store.database import Database


def open_problems(database: Database, store: sqlite3.Connection, runbook: str) -> list[OpenProblem]:
    row = store.execute("SELECT problems FROM open_problems WHERE runbook = ?", [runbook]).fetchone()
    return (row and database.intact("open_problems", unpack, list[OpenProblem], row[0])) or []


def all_open_problems(database: Database, store: sqlite3.Connection) -> list[OpenProblem]:
    runbooks = store.execute("SELECT runbook FROM open_problems").fetchall()
    return [
        problem for (runbook,) in runbooks for problem in open_problems(database, store, runbook) if not problem.gone
    ]
