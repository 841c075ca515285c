"""The attempts of a job that Slurm requeued. Only accounting keeps the earlier ones."""

from collections.abc import Sequence
from dataclasses import replace

from rackvet.scheduler.slurm_output import JobPart

_STARTS_AGAIN = {"REQUEUED", "NODE_FAIL", "BOOT_FAIL", "PREEMPTED", "RESIZING"}
_FAILED = {"REQUEUED", "NODE_FAIL", "BOOT_FAIL", "FAILED", "OUT_OF_MEMORY", "TIMEOUT"}
_LONGEST_REQUEUE_SECONDS = 3600  # from an attempt's end to the next one's submission; an id takes far longer to recur


def latest_records(records: Sequence[JobPart]) -> list[JobPart]:
    """Of `sacct -D`, the last attempt of each part of the job."""
    latest = {record.number: record for record in _oldest_first(records)}
    newest = max((part.submitted or 0 for part in latest.values()), default=0)
    parts = (p for p in latest.values() if p.in_array or newest - (p.submitted or 0) <= _LONGEST_REQUEUE_SECONDS)
    return [replace(part, restarts=len(_earlier_attempts(part, records))) for part in parts]


def failed_attempt(part: JobPart, records: Sequence[JobPart]) -> JobPart:
    """The latest attempt that failed on nodes, which may be the present one. If none did, the present one."""
    attempts = (part, *_earlier_attempts(part, records))
    failed = next((attempt for attempt in attempts if attempt.nodes and attempt.state in _FAILED), part)
    return replace(failed, restarts=part.restarts, leader=part.leader, component=part.component)


def _earlier_attempts(part: JobPart, records: Sequence[JobPart]) -> list[JobPart]:
    """Newest first, and without older jobs that had the same id."""
    attempts = [part]
    for record in reversed(_oldest_first(records)):
        submitted = attempts[-1].submitted or 0
        if record.number == part.number and (record.submitted or 0) < submitted:
            if record.state not in _STARTS_AGAIN or submitted - (record.ended or 0) > _LONGEST_REQUEUE_SECONDS:
                break
            attempts.append(record)
    return attempts[1:]


def _oldest_first(records: Sequence[JobPart]) -> list[JobPart]:
    return sorted(records, key=lambda record: record.submitted or 0)
