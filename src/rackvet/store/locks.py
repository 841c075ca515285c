"""Keeping two processes from doing the same work at once. The kernel ends a lock with its process."""

import errno
import fcntl
import hashlib
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rackvet.model.errors import NothingChecked
from rackvet.store.database import Database, StoreError, private_file


@contextmanager
def exclusively(database: Database, work: str, refusal: str) -> Iterator[None]:
    """Locks one byte of one file, chosen by the work's name. Where locks cannot be had, the work goes ahead."""
    with ExitStack() as stack:
        try:
            file = private_file(database.path.with_name("running.lock"))
            stack.callback(os.close, file)
        except OSError:
            file = None
        try:
            if file is not None:
                offset = int.from_bytes(hashlib.sha256(work.encode()).digest()[:4], "big") // 2
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, offset)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                raise NothingChecked(refusal) from None
        yield


@contextmanager
def locked(database: Database, name: str, *, wait: bool = False) -> Iterator[None]:
    """For actions, which do not go ahead where locks cannot be had. Raises BlockingIOError if it is taken."""
    path = database.path.with_name("locks") / name
    with ExitStack() as stack:
        try:
            path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            file = private_file(path)
            stack.callback(os.close, file)
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            raise
        except OSError as error:
            raise StoreError(f"{path} cannot be locked: {error.strerror}") from None
        yield
