"""Temporary folders for Ansible that not even `kill -9` leaves behind."""

import os
import subprocess
import tempfile
import weakref
from contextlib import ExitStack
from pathlib import Path

_JANITOR = 'read -r _; PATH=$PATH:/usr/bin:/bin; rm -rf -- "$1"'  # its input ends when we do, in whatever way


class Scratch:
    """A private folder, which lasts until the end of a `with`, of this object or of the process."""

    def __init__(self, purpose: str) -> None:
        self.path = Path(tempfile.mkdtemp(prefix=f"rackvet-{purpose}-"))
        self._held = ExitStack()
        self._close = weakref.finalize(self, self._held.close)
        command, nowhere = ["/bin/sh", "-c", _JANITOR, "rackvet", str(self.path)], subprocess.DEVNULL
        self._held.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, start_new_session=True)
        )

    def __enter__(self) -> "Scratch":
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def add_secret(self, name: str, content: bytes) -> Path:
        """The folder gets only a link to a file with no name, so the content goes even if the janitor is killed."""
        file = self._held.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        file.write(content)
        file.flush()
        (self.path / name).symlink_to(f"/proc/{os.getpid()}/fd/{file.fileno()}")
        return self.path / name
