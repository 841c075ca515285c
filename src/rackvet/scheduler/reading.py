"""The one reading of the scheduler that a run takes."""

import os
from collections.abc import Iterator, Sequence

from rackvet.config.inventory import read_inventory
from rackvet.config.selection import Selection, expand_all
from rackvet.config.settings import Settings
from rackvet.model.errors import ConfigError
from rackvet.model.nodeset import fold, groups_in
from rackvet.model.scheduling import ClusterState, SchedulerJob
from rackvet.scheduler import Scheduler, SchedulerError, open_scheduler
from rackvet.scheduler.slurm import Slurm


def read_scheduler(
    selection: Selection, settings: Settings, *, for_load: bool = False
) -> tuple[ClusterState | None, SchedulerJob | None]:
    """A scheduler that is down does not stop a run whose nodes are known without it.

    `for_load`: the run loads its nodes, so a Slurm that could give them a job is asked, even about this machine.
    """
    if selection.local and not for_load:
        return None, None
    by_srun = settings.transport == "srun"
    job_id = _allocation(selection) if by_srun else selection.job
    names_group = any(map(groups_in, (*selection.include, *selection.exclude)))
    names_partition = names_group and not (selection.inventory or settings.inventory)
    scheduler = open_scheduler(settings, implied=for_load or job_id is not None or names_partition)
    why_not = f"the settings say `scheduler: {settings.scheduler}`" if settings.scheduler else "scontrol is not on PATH"
    if by_srun and not isinstance(scheduler, Slurm):
        raise ConfigError(f"--transport srun needs Slurm, but {why_not}; use --transport ssh instead")
    if not scheduler:
        if job_id is not None:
            raise ConfigError(f"--job needs a scheduler, but {why_not}; name the job's nodes with -w instead")
        return None, None
    job = None if job_id is None else scheduler.job(job_id.strip(), failed=selection.failed_attempt and not by_srun)
    cluster = _read_nodes(scheduler, job)
    if by_srun and job and isinstance(scheduler, Slurm):
        _refuse_unfit_allocation(scheduler, cluster, job)
    return cluster, job


def requeue_notices(job: SchedulerJob | None) -> Iterator[str]:
    if job and job.restarts:
        which = f"the attempt that ended as {job.state}" if job.is_earlier_attempt else "only its latest attempt"
        yield f"job {job.id} was requeued, and this looks at {which}, on {fold(job.nodes)}"


def named_nodes(nodesets: Sequence[str], settings: Settings) -> set[str]:
    """For commands that reach no node: the inventory, and then the scheduler, are read only to look up a group."""
    groups: dict[str, list[str]] = {}
    cluster = None
    if any(mark in nodeset for nodeset in nodesets for mark in "@*?"):
        groups = read_inventory(settings.inventory).groups if settings.inventory else {}
        wanted = {group for nodeset in nodesets for group in groups_in(nodeset)} or {"all"}
        if wanted - groups.keys() and (scheduler := open_scheduler(settings, implied=not settings.inventory)):
            cluster = _read_nodes(scheduler, None)
            groups = {**cluster.groups, **groups}
    names = expand_all(nodesets, groups, cluster)
    if not names:
        raise ConfigError("the node set has no node")
    return names


def _read_nodes(scheduler: Scheduler, job: SchedulerJob | None) -> ClusterState:
    try:
        return ClusterState(scheduler.name, scheduler.nodes(job.id if job else None))
    except SchedulerError as error:
        return ClusterState(scheduler.name, problem=str(error))


def _allocation(selection: Selection) -> str:
    if job_id := os.environ.get("SLURM_JOB_ID") if selection.job is None else selection.job:
        return job_id
    raise ConfigError("--transport srun needs a running job: give --job ID, or run inside salloc or sbatch")


def _refuse_unfit_allocation(slurm: Slurm, cluster: ClusterState, job: SchedulerJob) -> None:
    if job.state != "RUNNING":
        raise ConfigError(f"srun cannot enter job {job.id}, which is {job.state}; use --transport ssh instead")
    offered = {node: state.resources.get("gpu", 0) for node, state in cluster.of(job.nodes).nodes.items()}
    partial = [node for node, gpus in offered.items() if len(job.gpus.get(node, ())) < gpus]
    if partial and slurm.hides_other_gpus():
        raise ConfigError(
            f"job {job.id} does not hold every GPU of {fold(partial)}, and Slurm would hide the others as if they "
            "were lost; allocate them all, or use --transport ssh"
        )
