"""What rackvet asks of a scheduler, and how a scheduler's commands are run."""

import subprocess
from collections.abc import Mapping, Sequence
from typing import Protocol

from rackvet.config.programs import find_program
from rackvet.model.deadline import time_left
from rackvet.model.errors import NothingChecked
from rackvet.model.scheduling import NodeState, SchedulerJob

DEADLINE_SECONDS = 30.0


class SchedulerError(NothingChecked):
    """The scheduler did not answer, refused, or said something unrecognised. It says nothing about any node."""


class Scheduler(Protocol):
    """Every method raises SchedulerError when it fails. None has a guard: those are in `rackvet.repair`."""

    name: str

    def nodes(self, own_job: str | None = None) -> dict[str, NodeState]:
        """Every node, read afresh. The caller's allocation is `own_job`, else the job that rackvet runs in."""

    def job(self, job_id: str, *, failed: bool = False) -> SchedulerJob:
        """Raises ConfigError for a job that is unknown or has not started.

        Of a requeued job, it is the attempt that failed if `failed` is set or the present one has yet to start.
        """

    def drain(self, node: str, reason: str) -> None:
        """Running work goes on. This overwrites an earlier reason, whoever gave it."""

    def resume(self, node: str) -> None:
        """Lifts a drain, whoever set it. Slurm refuses for a node that is in service."""


def ask(command: Sequence[str], deadline: float, environment: Mapping[str, str] | None = None, stdin: str = "") -> str:
    deadline = min(deadline, round(time_left() / 2, 1))  # a run can do without the scheduler, if it has time left
    name = command[0]
    program = find_program(name)
    if not program:
        raise SchedulerError(f"{name} is not on PATH")
    try:
        done = subprocess.run(
            [program, *command[1:]],
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=environment,
            timeout=deadline,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise SchedulerError(f"{name} gave no answer within {deadline:g} s") from None
    except OSError as error:
        raise SchedulerError(f"{name}: {error.strerror}") from None
    if done.returncode:
        said = (done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2].strip()[:300]
        raise SchedulerError(f"{name} failed: {said or f'exit status {done.returncode}'}")
    return done.stdout


def one_line(reason: str) -> str:
    """The reason as a scheduler will give it back: Slurm strips double quotes from its ends."""
    return " ".join("".join(char if char.isprintable() else " " for char in reason).replace('"', "'").split())
