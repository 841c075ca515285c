"""Running the command line: in this process, which is quick, or as the installed program."""

import contextlib
import io
import json
import subprocess
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from rackvet import cli

PROGRAM = str(Path(sysconfig.get_path("scripts")) / "rackvet")


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def rackvet(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with mock.patch("sys.argv", ["rackvet", *map(str, arguments)]):  # noqa: SIM117
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            return Done(cli._exit_code(), out.getvalue(), err.getvalue())


def installed(*arguments, **options):
    command = [PROGRAM, *map(str, arguments)]
    options.setdefault("input", "")
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, start_new_session=True, **options)
    return Done(done.returncode, done.stdout, done.stderr)
