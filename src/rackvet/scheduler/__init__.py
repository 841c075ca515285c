"""Slurm and Kubernetes behind one interface."""

from rackvet.config.programs import find_program
from rackvet.config.settings import Settings
from rackvet.scheduler.interface import Scheduler, SchedulerError, one_line
from rackvet.scheduler.kubernetes import Kubernetes
from rackvet.scheduler.slurm import Slurm

__all__ = ["Scheduler", "SchedulerError", "one_line", "open_scheduler"]


def open_scheduler(settings: Settings, *, implied: bool = False) -> Scheduler | None:
    """`implied`: the command calls for a scheduler, which is an installed Slurm unless the settings differ."""
    if settings.scheduler == "slurm" or (settings.scheduler is None and implied and find_program("scontrol")):
        return Slurm()
    return Kubernetes() if settings.scheduler == "kubernetes" else None
