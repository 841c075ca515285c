"""The SQLite file: where it is, its format version, and its transactions."""

import os
import sqlite3
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from operator import methodcaller
from pathlib import Path
from typing import Any, TypeVar

from rackvet.model.errors import ConfigError
from rackvet.store.codec import DAMAGE
from rackvet.store.location import FILE_NAME, state_folder
from rackvet.store.schema import SCRIPTS

T = TypeVar("T")

_BUSY_SECONDS = 30


class StoreError(ConfigError):
    pass


class StoreBusy(StoreError):
    """Another program keeps the store locked."""


def private_file(path: Path) -> int:
    """An open descriptor. Closing it drops this process's locks on the file, so never use it on an open database."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)


class Database:
    """Transactions are short, and have a rollback journal: WAL does not work on NFS."""

    def __init__(
        self, folder: Path | None = None, *, patience: float = _BUSY_SECONDS, warn: Callable[[str], None] | None = None
    ) -> None:
        self.path = (folder or state_folder()) / FILE_NAME
        self._patience = patience
        self._warn = warn or (lambda message: print(f"rackvet: {message}", file=sys.stderr))
        self._warned: set[str] = set()

    def warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self._warn(message)

    def intact(self, table: str, read: Callable[..., T], *arguments: Any) -> T | None:
        """What `read` makes of a row, or None with a warning: one damaged row must not cost the others."""
        try:
            return read(*arguments)
        except DAMAGE:
            self.warn(f"the history {self.path} has a damaged row in {table}, which was left out")
            return None

    @contextmanager
    def reading(self, connection: sqlite3.Connection | None = None) -> Iterator[sqlite3.Connection]:
        """Creates nothing: with no store yet, it reads an empty one. Many small reads can share one `connect()`."""
        with self._explained(), nullcontext(connection) if connection else closing(self.connect()) as store:
            store.execute("BEGIN")
            try:
                yield store
            finally:
                store.rollback()

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        with self._explained(), closing(self.connect(create=True)) as connection:
            connection.execute("PRAGMA cache_size = -262144")  # in kB; what it writes would push out what it reads
            connection.execute("BEGIN IMMEDIATE")
            yield connection
            connection.execute("COMMIT")

    def connect(self, *, create: bool = False) -> sqlite3.Connection:
        """It holds no lock between transactions. Threads may use it in turn."""
        with self._explained(), ExitStack() as on_error:
            if create and not self.path.exists():
                os.close(private_file(self.path))
            place = self.path if self.path.exists() else ":memory:"
            connection = sqlite3.connect(place, self._patience, isolation_level=None, check_same_thread=False)
            on_error.callback(connection.close)
            connection.text_factory = methodcaller("decode", "utf-8", "replace")
            connection.execute("PRAGMA cache_spill = OFF")  # or a large write waits for a reader again and again
            self._migrate(connection)
            connection.execute("PRAGMA foreign_keys = ON")
            on_error.pop_all()
            return connection

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            kind = StoreBusy if str(error) == "database is locked" else StoreError
            raise kind(f"the history {self.path}: {getattr(error, 'strerror', None) or error}") from None
        except DAMAGE:
            raise StoreError(f"the history {self.path} holds a damaged record") from None

    def _migrate(self, connection: sqlite3.Connection) -> None:
        if self._version(connection) == len(SCRIPTS):
            return
        connection.execute("BEGIN IMMEDIATE")
        version = self._version(connection)  # asked again: another run may have been first
        for script in SCRIPTS[version:]:
            for statement in script.split(";"):
                connection.execute(statement)
        if version == 1:
            from rackvet.store.upgrade import from_format_1  # it uses the modules that use this one

            from_format_1(self, connection)
        connection.execute(f"PRAGMA user_version = {len(SCRIPTS)}")
        connection.execute("COMMIT")

    def _version(self, connection: sqlite3.Connection) -> int:
        version: int = connection.execute("PRAGMA user_version").fetchone()[0]
        if version > len(SCRIPTS):
            raise StoreError(
                f"the history {self.path} has format {version}, from a newer rackvet, and was left untouched; "
                "upgrade rackvet, or set RACKVET_STATE_DIR to another folder"
            )
        return version
