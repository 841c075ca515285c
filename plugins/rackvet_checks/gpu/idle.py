"""Whether the GPUs are free for a job."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import NonNegativeInt, StringConstraints

from rackvet.api import Action, NodeView, Outcomes, ok, skip, unknown
from rackvet_checks.common.gpus import RESET_ADVICE, about, gpu_check, read_gpus, unreadable
from rackvet_checks.common.reporter import Reporter
from rackvet_checks.sources.nvidia_smi import Gpu

GpuUuid = Annotated[str, StringConstraints(pattern=r"^GPU-[0-9a-f-]{36}$")]


def _leftovers(gpu: Gpu, max_used_mib: int, ignore_processes: Sequence[str]) -> Outcomes:
    if gpu.processes is None or (gpu.memory.used_mib is None and not gpu.mig):
        yield unreadable(gpu, "processes and used memory")
        return
    jobs = [job for job in gpu.processes if job.kind != "G" and job.name.rpartition("/")[2] not in ignore_processes]
    unowned = (gpu.memory.used_mib or 0) - sum(process.memory_mib or 0 for process in gpu.processes)
    if jobs:
        report = Reporter(Action.CHECK_APPLICATION, **about(gpu))
        named = [f"{job.pid} {job.name[-60:]}" for job in jobs[:5]]
        advice = "If their job has ended, kill them. One that survives SIGKILL is stuck in the driver: reboot."
        yield report.fail("processes", "processes are still using the GPU", advice, observed=named)
    elif unowned > max_used_mib:
        observed, expected = f"{unowned} MiB", f"at most {max_used_mib} MiB"
        report = Reporter(Action.RESET_GPU, observed=observed, expected=expected, **about(gpu))
        verdict = report.warn if gpu.c2c else report.fail  # over C2C, the kernel's page cache can sit in GPU memory
        advice = f"`fuser -v /dev/nvidia*` as root may find the owner. If it finds none: {RESET_ADVICE}"
        yield verdict("memory-held", "GPU memory is in use, with no process to show for it", advice)


def _surely_named(gpus: Sequence[Gpu], names: Sequence[int | str]) -> list[Gpu]:
    """Slurm counts GPUs as gres.conf lists them: by index or by device file, and with each MIG instance as one."""
    first_divided = next((gpu.index for gpu in gpus if gpu.mig), len(gpus))
    return [
        gpu
        for gpu in gpus
        if (gpu.uuid in names and not gpu.mig)
        or (gpu.index in names and gpu.minor in (None, *names) and gpu.index < first_divided)
    ]


@gpu_check("gpu.idle")
def gpu_idle(
    node: NodeView,
    *,
    gpus: list[NonNegativeInt | GpuUuid] | None = None,
    max_used_mib: NonNegativeInt = 1024,
    ignore_processes: tuple[str, ...] = ("nv-hostengine", "nvidia-cuda-mps-server"),
) -> Outcomes:
    """Nothing is left on the GPUs from an earlier job.

    Fails on a compute process that is not named in `ignore_processes` [processes], or on more than `max_used_mib` of
    memory that no listed process holds [memory-held], which is a warning on GPUs that share memory with a Grace CPU.

    On a shared node, `gpus` limits it to those nvidia-smi indexes or UUIDs. It then leaves out any GPU that may be
    another job's: one in MIG mode, and one whose number is in doubt, because it follows a GPU in MIG mode or its
    /dev/nvidiaN is not among the numbers.
    """
    chosen = list(read_gpus(node))
    if gpus is not None:
        for name in gpus:
            if not any(name in (gpu.index, gpu.uuid) or gpu.mig for gpu in chosen):
                yield unknown(f"nvidia-smi lists no GPU {name}", advice="Check the `gpus` parameter, and gpu.count.")
        chosen = _surely_named(chosen, gpus)
    for gpu in chosen:
        yield from _leftovers(gpu, max_used_mib, ignore_processes)
    yield ok("the GPUs are free") if chosen else skip("no whole GPU is known to be the job's")
