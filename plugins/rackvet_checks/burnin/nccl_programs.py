"""What a node has with which to run an all-reduce between nodes."""

import re
import shlex
from dataclasses import dataclass, replace

from rackvet.api import Evidence, Probe
from rackvet_checks.burnin.members import login_address
from rackvet_checks.common.gpus import GPU_USERS
from rackvet_checks.load.payload import BUILT_IN, LIBNCCL, PYTHON, Engine, for_engine
from rackvet_checks.sources.nvidia_operator import running_nvidia_smi
from rackvet_checks.sources.rows import lines_before_end


@dataclass(frozen=True)
class Programs:
    has_tool: bool
    launchers: frozenset[str]
    libnccl: int | None  # its version, if the built-in test may call it
    address: str | None


def parse_programs(evidence: Evidence) -> Programs:
    lines = lines_before_end(evidence, "the launchers could not be looked for")
    version = re.search(r'^\{"stage": "libnccl", "version": (\d+)', evidence.stdout, re.MULTILINE)
    login = next((line.removeprefix("login ") for line in lines if line.startswith("login ")), "")
    launchers = frozenset({"srun", "mpirun"}).intersection(lines)
    return Programs("no tool" not in lines, launchers, int(version[1]) if version else None, login_address(login))


def programs_probe(tool: str, engine: Engine = "tool", libnccl: str = LIBNCCL) -> Probe[Programs]:
    """Intrusive, so that every node is seen to be idle: with nccl-tests, only the first of a group runs the test."""
    built_in = f'echo "login $SSH_CONNECTION"\n{PYTHON} find-nccl {shlex.quote(f"--libnccl={libnccl}")}\n'
    command = f"""\
command -v {shlex.quote(tool)} >/dev/null || echo no tool
for launcher in srun mpirun; do command -v $launcher >/dev/null && echo $launcher; done
{built_in if engine != "tool" else ""}echo end
"""
    probe = Probe("nccl-launchers", command, parse_programs, timeout=60, busy_command=GPU_USERS, tools=(tool,))
    return running_nvidia_smi(for_engine(replace(probe, brief=engine == BUILT_IN), engine))
