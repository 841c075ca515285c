"""Slurm, through scontrol, squeue and sacct. Their --json differs from one release to the next, so it is not used."""

import os
import re
from contextlib import suppress
from dataclasses import replace

from rackvet.model.errors import ConfigError
from rackvet.model.nodeset import valid_name
from rackvet.model.scheduling import NodeState, SchedulerJob
from rackvet.scheduler import slurm_files, slurm_output
from rackvet.scheduler.interface import DEADLINE_SECONDS, SchedulerError, ask, one_line
from rackvet.scheduler.slurm_attempts import failed_attempt, latest_records
from rackvet.scheduler.slurm_output import JobPart

_JOB_ID = re.compile(r"[1-9][0-9]{0,9}([_+][0-9]{1,10})?")
_ON_NODES = "running,suspended,stopped,completing,configuring"


class Slurm:
    name = "slurm"

    def __init__(self, deadline: float = DEADLINE_SECONDS) -> None:
        self.deadline = deadline

    def states(self, *names: str) -> dict[str, NodeState]:
        """Of these nodes, or of all. It is one request, and so tells nothing of their jobs."""
        return slurm_output.parse_nodes(self._ask("scontrol", "--all", "show", "node", *map(valid_name, names)))

    def state(self, node: str) -> NodeState:
        if found := self.states(node).get(node):
            return found
        raise SchedulerError(f"Slurm has no node named {node}")

    def nodes(self, own_job: str | None = None) -> dict[str, NodeState]:
        states = self.states()
        # A node whose jobs are all suspended shows as IDLE, so its state alone does not prove it empty.
        queue = self._ask("squeue", "--all", "-h", "-t", _ON_NODES, "-o", slurm_output.QUEUE_FORMAT)
        own_job = own_job or os.environ.get("SLURM_JOB_ID")
        for node, jobs in slurm_output.parse_queue(queue).items():
            if node in states:
                own = next((job.id for job in jobs if job.uid == os.geteuid() and own_job in job.names), None)
                states[node] = replace(states[node], busy=True, jobs=tuple(job.id for job in jobs), own_job=own)
        return states

    def job(self, job_id: str, *, failed: bool = False) -> SchedulerJob:
        if not _JOB_ID.fullmatch(job_id):
            raise ConfigError(f"{job_id[:40]!r} is not a Slurm job id; write it like 4711, 4711_3 or 4711+0")
        parts = self._job_parts(job_id)
        if "_" not in job_id and len(parts) > 1 and parts[0].in_array:
            # One task of an array has the array's own number as its SLURM_JOB_ID.
            parts = [part for part in parts if part.number == job_id == os.environ.get("SLURM_JOB_ID")]
            if not parts:
                raise ConfigError(f"job {job_id} is an array; name one of its tasks, as in --job {job_id}_1")
        restarts = max(part.restarts for part in parts)
        present = parts
        if restarts and (failed or not any(part.nodes for part in parts)):
            with suppress(SchedulerError):  # accounting that is down leaves the present attempt, and the user is told
                records = self._accounting(job_id) or []
                parts = [failed_attempt(part, records) for part in parts]
        starts = [part.started for part in parts if part.nodes and part.started]
        if not starts:
            requeued = " after a requeue, and sacct gave no attempt of it that failed" if restarts else ""
            why = f"since it is {parts[0].state}{requeued}"
            raise ConfigError(f"job {job_id} has no nodes, {why}; name nodes with -w instead")
        ends = [part.ended for part in parts if part.ended]
        gpus: dict[str, tuple[int, ...]] = {}
        for part in parts:
            gpus |= {node: tuple(sorted({*gpus.get(node, ()), *indexes})) for node, indexes in part.gpus.items()}
        return SchedulerJob(
            id=job_id,
            state=next((part.state for part in parts if part.state != "COMPLETED"), "COMPLETED"),
            nodes=tuple(dict.fromkeys(node for part in parts for node in part.nodes)),
            started=min(starts),
            ended=max(ends) if len(ends) == len(parts) else None,
            gpus=gpus,
            number=parts[0].leader or parts[0].number,
            components={node: part.component for part in parts if part.leader for node in part.nodes},
            restarts=restarts,
            is_earlier_attempt=parts != present,
            outputs=tuple(dict.fromkeys(path for part in present for path in part.outputs)),
            owner=present[0].owner,
        )

    def hides_other_gpus(self) -> bool:
        """Whether a job's processes see only the GPUs of that job."""
        config = self._ask("scontrol", "show", "config")
        return bool(re.search(r"^ConstrainDevices *= *yes", config, re.MULTILINE | re.IGNORECASE))

    def drain(self, node: str, reason: str) -> None:
        self._update(node, "State=DRAIN", f"Reason={one_line(reason)}")

    def resume(self, node: str) -> None:
        self._update(node, "State=RESUME")

    def comment(self, node: str, text: str) -> None:
        self._update(node, f"Comment={one_line(text)}")

    def _job_parts(self, job_id: str) -> list[JobPart]:
        """The controller forgets a job some minutes after its end; only accounting knows it then."""
        try:
            return slurm_output.parse_job(self._ask("scontrol", "--all", "--details", "show", "job", job_id))
        except SchedulerError as error:
            if not re.search(r"Invalid job id|Job \S+ not found", str(error)):
                raise
        unknown = f"Slurm does not know job {job_id}"
        instead = "name its nodes with -w instead"
        records = self._accounting(job_id)
        if records is None:
            raise ConfigError(f"{unknown}, and keeps no record of old jobs; {instead}")
        if not records:
            raise ConfigError(f"{unknown}; check the id, or {instead}")
        outputs = self._accounted_outputs(job_id)
        return [
            replace(part, owner=found[0], outputs=found[1]) if (found := outputs.get(part.number)) else part
            for part in latest_records(records)
        ]

    def _accounted_outputs(self, job_id: str) -> dict[str, tuple[int, tuple[str, ...]]]:
        for fields in slurm_files.ACCOUNTED:
            with suppress(SchedulerError):
                rows = self._ask("sacct", "-X", "-n", "-P", "--delimiter=\t", "-j", job_id, "-o", fields)
                return slurm_files.accounted_outputs(rows)
        return {}

    def _accounting(self, job_id: str) -> list[JobPart] | None:
        """Every record with this id, or None where Slurm keeps none."""
        try:
            rows = self._ask("sacct", "-D", "-X", "-n", "-P", "-j", job_id, "-o", slurm_output.ACCOUNTING_FIELDS)
        except SchedulerError as error:
            if "accounting storage is disabled" in str(error):
                return None
            raise
        return slurm_output.parse_accounting(rows)

    def _update(self, node: str, *changes: str) -> None:
        if valid_name(node).upper() == "ALL":
            raise SchedulerError(f"Slurm would take the node name {node!r} for every node")
        self._ask("scontrol", "update", f"NodeName={node}", *changes)

    def _ask(self, *command: str) -> str:
        preferences = ("SQUEUE_", "SCONTROL_", "SACCT_")  # a user's own would filter or reshape the output
        environment = {name: value for name, value in os.environ.items() if not name.startswith(preferences)}
        return ask(command, self.deadline, {**environment, "SLURM_TIME_FORMAT": "%s"})
