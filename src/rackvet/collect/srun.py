"""The `srun` transport: one job step a node, inside an allocation that is already running."""

import os
import re
import signal

from rackvet.collect.process import run_process, script_failed
from rackvet.collect.transport import CONNECT_SECONDS, Job, Reply
from rackvet.config.programs import find_program
from rackvet.model.node import Node
from rackvet.model.probe import Trouble
from rackvet.model.scheduling import SchedulerJob

# On TERM, srun has the step killed outright, before the script can stop a load or clean up. It passes USR1 on, which
# here ends only `cat`: to the script that is a lost connection.
_SHELL = 'trap : USR1; (trap "" USR1; exec /bin/sh -s) | cat'
_ONE_TASK = ("--nodes=1", "--ntasks=1", "--overlap", "--whole", "--mpi=none", "--cpu-bind=none", "--chdir=/")
_FINDS_THE_CLUSTER = ("SLURM_CONF", "SLURM_JWT")

_MESSAGES = (  # the first match wins
    (Trouble.REFUSED, r"Task launch for .* failed on node .*(Communication connection failure|Connection refused)"),
    (Trouble.TIMEOUT, r"Task launch for .* failed on node .*timed out"),
    (Trouble.DENIED, r"Access/permission denied"),
    (Trouble.CONTROLLER, r"(error|fatal): (?!\S+: task \d+: )|unrecognized option"),
)


class SrunTransport:
    def __init__(self, allocation: SchedulerJob | None) -> None:
        self._allocation = allocation

    def run(self, node: Node, job: Job) -> Reply:
        srun, allocation = find_program("srun"), self._allocation
        if not srun:
            return Reply(trouble=Trouble.CONTROLLER, detail="srun is not on PATH")
        if not allocation or node.name not in allocation.nodes:  # without --jobid, srun would queue a job of its own
            return Reply(trouble=Trouble.CONTROLLER, detail="srun reaches only the nodes of the job")
        # Inside a job, these would shape the step like the job's own, or label and redirect its output.
        inherited = (name for name in os.environ if name.startswith(("SLURM_", "SRUN_")))
        command = [
            "/usr/bin/env",
            *(f"--unset={name}" for name in inherited if not name.startswith(_FINDS_THE_CLUSTER)),
        ]
        command += [srun, f"--jobid={allocation.number}", f"--nodelist={node.name}", *_ONE_TASK]
        if node.name in allocation.components:
            command.append(f"--het-group={allocation.components[node.name]}")
        command += ["--job-name=rackvet", f"--immediate={CONNECT_SECONDS}", "/bin/sh", "-c", _SHELL]
        return run_process(command, job, diagnose, hang_up=signal.SIGUSR1)


def diagnose(status: int | None, stderr: str) -> tuple[Trouble, str]:
    lines = stderr.splitlines()
    own = [line for line in lines if re.match(r"\S*srun: ", line)]
    matches = ((trouble, line[:200]) for trouble, pattern in _MESSAGES for line in own if re.search(pattern, line))
    return next(matches, script_failed(status, "\n".join(line for line in lines if line not in own)))
