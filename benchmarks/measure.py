"""What a command costs, with all the processes that it starts.

Each command runs under this file as a small process of its own: a child inherits its parent's peak memory, and only a
subreaper is charged for processes that detach, as SSH masters do.
"""

import ctypes
import json
import os
import platform
import re
import resource
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

PR_SET_CHILD_SUBREAPER = 36


class Cost(NamedTuple):
    cpu: float  # seconds, user and system
    wall: float
    megabytes: float  # the peak resident size of the largest process
    status: int
    output: str = ""  # stdout and stderr


def measure(*command, status=0, stdin=os.devnull, environment=None):
    with tempfile.NamedTemporaryFile("r") as figures, tempfile.TemporaryFile() as output, Path(stdin).open() as given:
        launcher = [sys.executable, __file__, figures.name, *map(str, command)]
        environment = {**os.environ, **(environment or {})}
        subprocess.run(launcher, stdin=given, stdout=output, stderr=output, env=environment, check=True)
        output.seek(0)
        cost = Cost(*json.load(figures), output.read().decode(errors="replace"))
    assert cost.status == status, f"{command[:3]} exited {cost.status}:\n{cost.output[-3000:]}"
    return cost


def machine():
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}, Python {platform.python_version()}"


def print_table(header, rows):
    for cells in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(cells)} |")
    print()


def launch(figures, *command):
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    began = time.monotonic()
    status = subprocess.run(command).returncode
    wall = time.monotonic() - began
    for stat in (folder / "stat" for folder in Path("/proc").iterdir() if folder.name.isdecimal()):
        with suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == os.getpid():
                os.kill(int(stat.parent.name), signal.SIGTERM)
    with suppress(ChildProcessError):
        while True:
            os.wait()
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    Path(figures).write_text(json.dumps([used.ru_utime + used.ru_stime, wall, used.ru_maxrss / 1024, status]))


if __name__ == "__main__":
    launch(*sys.argv[1:])
