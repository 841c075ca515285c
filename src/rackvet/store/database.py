"""The SQLite file: where it is, its format version, and its transactions."""

import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import platformdirs
from pydantic import ValidationError

from rackvet.model.errors import ConfigError

# A store's format version is the number of these that it has been through. Released ones never change.
MIGRATIONS = (
    """
    CREATE TABLE runs (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, runbook TEXT NOT NULL, started REAL NOT NULL,
        summary BLOB NOT NULL, plan BLOB NOT NULL, run BLOB NOT NULL);
    CREATE TABLE evidence (
        run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE, node TEXT NOT NULL, record BLOB NOT NULL,
        PRIMARY KEY (run, node));
    CREATE TABLE statuses (
        run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE, node TEXT NOT NULL, status TEXT NOT NULL,
        PRIMARY KEY (run, node)) WITHOUT ROWID;
    CREATE TABLE changes (run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE, node TEXT, result BLOB NOT NULL);
    CREATE INDEX changes_by_run ON changes (run);
    CREATE TABLE open_problems (runbook TEXT PRIMARY KEY, problems BLOB NOT NULL);
    CREATE TABLE memories (
        runbook TEXT NOT NULL, node TEXT NOT NULL, written REAL NOT NULL, memories BLOB NOT NULL,
        PRIMARY KEY (runbook, node));
    CREATE TABLE unfinished (id TEXT PRIMARY KEY, started REAL NOT NULL, run BLOB NOT NULL);
    CREATE TABLE checkpoints (
        run TEXT NOT NULL REFERENCES unfinished ON DELETE CASCADE, node TEXT NOT NULL, record BLOB NOT NULL,
        PRIMARY KEY (run, node));
    CREATE TABLE silences (id INTEGER PRIMARY KEY AUTOINCREMENT, until REAL NOT NULL, silence BLOB NOT NULL);
    CREATE TABLE journal (id INTEGER PRIMARY KEY AUTOINCREMENT, node TEXT NOT NULL, entry BLOB NOT NULL);
    CREATE TABLE outbox (id INTEGER PRIMARY KEY AUTOINCREMENT, target TEXT NOT NULL, message BLOB NOT NULL)
    """,
)
_BUSY_SECONDS = 30


class StoreError(ConfigError):
    pass


def state_folder() -> Path:
    return Path(os.environ.get("RACKVET_STATE_DIR") or platformdirs.user_state_path("rackvet"))


def private_file(path: Path) -> int:
    """An open descriptor. Closing it drops this process's locks on the file, so never use it on an open database."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)


class Database:
    """Each transaction has a short connection and a rollback journal: WAL does not work on NFS."""

    def __init__(self, folder: Path | None = None) -> None:
        self.path = (folder or state_folder()) / "history.sqlite"

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """Creates nothing: with no store yet, it reads an empty one."""
        with self._connected(create=False) as connection:
            connection.execute("BEGIN")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        with self._connected(create=True) as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection
            connection.execute("COMMIT")

    @contextmanager
    def _connected(self, create: bool) -> Iterator[sqlite3.Connection]:
        try:
            if create and not self.path.exists():
                os.close(private_file(self.path))
            place = self.path if self.path.exists() else ":memory:"
            with closing(sqlite3.connect(place, _BUSY_SECONDS, isolation_level=None)) as connection:
                self._migrate(connection)
                connection.execute("PRAGMA foreign_keys = ON")
                yield connection
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"the history {self.path}: {getattr(error, 'strerror', None) or error}") from None
        except (zlib.error, ValidationError):
            raise StoreError(f"the history {self.path} holds a damaged record") from None

    def _migrate(self, connection: sqlite3.Connection) -> None:
        if self._version(connection) == len(MIGRATIONS):
            return
        connection.execute("BEGIN IMMEDIATE")
        for migration in MIGRATIONS[self._version(connection) :]:  # asked again: another run may have been first
            for statement in migration.split(";"):
                connection.execute(statement)
        connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
        connection.execute("COMMIT")

    def _version(self, connection: sqlite3.Connection) -> int:
        version: int = connection.execute("PRAGMA user_version").fetchone()[0]
        if version > len(MIGRATIONS):
            raise StoreError(
                f"the history {self.path} has format {version}, from a newer rackvet, and was left untouched; "
                "upgrade rackvet, or set RACKVET_STATE_DIR to another folder"
            )
        return version
