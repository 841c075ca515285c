"""On PYTHONPATH in the demo: Ansible may start nothing but ssh and the confined shell.

Lookups such as `pipe` run inside Ansible, where that shell has no say. This holds whatever ANSIBLE_EXECUTABLE is.
"""

import os
import sys
import traceback
from pathlib import Path
from typing import Any

_STARTS_A_PROGRAM = ("subprocess.Popen", "os.posix_spawn", "os.exec", "os.system")
_SHELL = f"{os.environ.get('RACKVET_DEMO')}/sh"


def _refuse_programs(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _STARTS_A_PROGRAM:
        program = os.fsdecode(arguments[0])
        if program != _SHELL and Path(program).name != "ssh":
            raise PermissionError(f"the simulator refuses {program}, which could act on the machine that runs it")
        _refuse_fetching_elsewhere()


def _refuse_fetching_elsewhere() -> None:
    """`fetch` writes its file from inside Ansible, once it has started ssh to read it."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_filename.endswith("/action/fetch.py"):
            target = Path(frame.f_locals.get("dest") or "/").expanduser().resolve()
            if not target.is_relative_to(Path(_SHELL).parent.resolve()):
                raise PermissionError(f"the simulator refuses to fetch to {target}, which is outside the demo")


if any(Path(word).name in ("ansible", "ansible-playbook") for word in sys.orig_argv[1:3]):
    sys.addaudithook(_refuse_programs)
