"""What rackvet's own history adds: what it knew of the nodes at the time, and the other jobs that they failed."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from rackvet.api import Past, SchedulerJob
from rackvet_checks.joblog.reasoning import Accused, Reading

MOST_NOTES = 3
SAME_GPU = 2  # other jobs


def follows_one_gpu(reading: Reading, past: Past) -> Reading:
    """An error that the code usually causes is the GPU's, if job after job has it there and nowhere else."""
    host, gpu = reading.where.host, reading.where.gpu
    if reading.code not in ("illegal-access", "gpu-error") or not host or gpu is None:
        return reading
    alike = [job for job in past.jobs if job.code == reading.code]
    here = [job.id for job in alike if (job.host, job.gpu) == (host, gpu)]
    if len(here) < SAME_GPU or len(here) < len(alike):
        return reading
    again = f", as in jobs {', '.join(here[:MOST_NOTES])} on the same GPU"
    accused = Accused(host, reading.proof[0].says + again, reading.proof[0], gpu, True)
    return replace(reading, cause="node", summary=reading.summary + again, accused=[accused], advice="")


def what_was_known(past: Past, job: SchedulerJob | None, suspects: Collection[str], cause: str) -> Iterator[str]:
    """Of the suspects, or where there is none and the cause is open, of all the job's nodes."""
    is_open = not suspects and cause in ("node", "fabric", "undecided")
    known = [one for one in past.problems if one.node in suspects or (is_open and one.status == "fail")]
    for one in known[:MOST_NOTES]:
        when = "before the job began" if job and one.seen < job.started else "since the job began" if job else "earlier"
        yield f"Known of {one.node} {when}: {one.summary} ({one.check}, run {one.run_id})."
    for node in sorted(suspects)[:MOST_NOTES]:
        if others := [other for other in past.jobs if node in other.nodes]:
            listed = ", ".join(other.id + " (a suspect)" * (node in other.suspects) for other in others[:5])
            yield f"{node} was also in {len(others)} other failed job{'s' * (len(others) > 1)}: {listed}."
