"""The one reading of the scheduler that a run takes."""

from rackvet.config.selection import Selection
from rackvet.config.settings import Settings
from rackvet.model.errors import ConfigError
from rackvet.model.scheduling import ClusterState, SchedulerJob
from rackvet.scheduler import SchedulerError, open_scheduler


def read_scheduler(selection: Selection, settings: Settings) -> tuple[ClusterState | None, SchedulerJob | None]:
    """A scheduler that is down does not stop a run whose nodes are known without it."""
    if selection.local:
        return None, None
    names_group = any("@" in nodeset for nodeset in (*selection.include, *selection.exclude))
    names_partition = names_group and not (selection.inventory or settings.inventory)
    scheduler = open_scheduler(settings, implied=selection.job is not None or names_partition)
    if not scheduler:
        if selection.job is not None:
            why = "the settings say `scheduler: none`" if settings.scheduler else "scontrol is not on PATH"
            raise ConfigError(f"--job needs a scheduler, but {why}; name the job's nodes with -w instead")
        return None, None
    job = None if selection.job is None else scheduler.job(selection.job.strip())
    try:
        return ClusterState(scheduler.name, scheduler.nodes(job.id if job else None)), job
    except SchedulerError as error:
        return ClusterState(scheduler.name, problem=str(error)), job
