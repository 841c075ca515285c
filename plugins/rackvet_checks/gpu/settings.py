"""How the GPUs are set up, and whether they are free for a job."""

import re
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import NonNegativeInt, StringConstraints

from rackvet.api import Action, Blind, Evidence, NodeView, Outcomes, Probe, fail, ok, skip, unknown, warn
from rackvet_checks.common.gpus import RESET_ADVICE, about, gpu_check, read_gpus, unreadable
from rackvet_checks.sources.nvidia_smi import Gpu

MigProfile = Annotated[str, StringConstraints(pattern=r"^([0-9]+c\.)?[0-9]+g\.[0-9]+gb\S*$")]
MigLayout = list[MigProfile] | dict[NonNegativeInt, list[MigProfile]]
GpuUuid = Annotated[str, StringConstraints(pattern=r"^GPU-[0-9a-f-]{36}$")]


def _on_off(enabled: bool | None) -> str:
    return "on" if enabled else "off"


@gpu_check("gpu.settings")
def gpu_settings(
    node: NodeView,
    *,
    persistence_mode: bool | None = True,
    ecc_mode: bool | None = True,
    compute_mode: Literal["Default", "Exclusive_Process"] | None = "Default",
) -> Outcomes:
    """Persistence, ECC and compute mode are as the site wants them.

    Warns where a GPU differs from `persistence_mode`, `ecc_mode` or `compute_mode`; null accepts any value. ECC is
    judged both as it is and as it will be after a reset, on GPUs that have it. The compute mode Prohibited fails.
    """
    for gpu in read_gpus(node):
        wrong = {}
        if persistence_mode is not None and gpu.persistence not in (None, persistence_mode):
            verb = "enable" if persistence_mode else "disable"
            wrong[f"persistence mode is {_on_off(gpu.persistence)}"] = (
                f"Run `nvidia-smi -pm {persistence_mode:d}`, and {verb} nvidia-persistenced to make it last."
            )
        if ecc_mode is not None and (not ecc_mode) in (gpu.memory.ecc, gpu.memory.ecc_pending):
            when = "will be {} after a reset" if gpu.memory.ecc == ecc_mode else "is {}"
            wrong[f"ECC {when.format(_on_off(not ecc_mode))}"] = f"Run `nvidia-smi -e {ecc_mode:d}` and reboot."
        prohibited = gpu.compute_mode == "Prohibited"
        if prohibited or (compute_mode and gpu.compute_mode not in (None, compute_mode)):
            wanted = (compute_mode or "Default").upper()
            wrong[f"the compute mode is {gpu.compute_mode}"] = f"Run `nvidia-smi -c {wanted}`."
        if wrong:
            verdict = fail if prohibited else warn
            advice = " ".join(wrong.values())
            explains = ("dcgm.diag",) if "persistence mode is off" in wrong and not prohibited else ()
            yield verdict("; ".join(wrong), action=Action.FIX_CONFIG, advice=advice, explains=explains, **about(gpu))
        elif gpu.compute_mode is None or (persistence_mode is not None and gpu.persistence is None):
            yield unreadable(gpu, "persistence and compute mode")
    yield ok("the GPUs' modes are as wanted")


def parse_instances(evidence: Evidence) -> dict[str, list[str]]:
    """The profiles of the MIG instances, by GPU UUID."""
    _, *pieces = re.split(r"^GPU \d+: .*\(UUID: (\S+)\)$", evidence.stdout, flags=re.MULTILINE)
    if not pieces:
        raise Blind("nvidia-smi -L lists no GPU")
    lists = (re.findall(r"^ +MIG (\S+) +Device .*\)$", text, re.MULTILINE) for text in pieces[1::2])
    return dict(zip(pieces[::2], lists, strict=True))


MIG_INSTANCES = Probe("nvidia-smi-list", "nvidia-smi -L", parse_instances, lane="gpu-driver")


def _instances_probe(mig_layout: MigLayout | None) -> Probe[dict[str, list[str]]] | None:
    return MIG_INSTANCES if mig_layout else None  # the XML report does not name the profiles


def _layout_mismatch(node: NodeView, gpu: Gpu, wanted: list[str]) -> str | None:
    """What the GPU has, if that is not what is wanted."""
    if not gpu.mig:
        return "MIG off" if wanted else None
    if not wanted or len(gpu.mig_devices) != len(wanted):
        return f"{len(gpu.mig_devices)} MIG instances"
    found = node.read(MIG_INSTANCES).get(gpu.uuid or "", [])
    if len(found) != len(wanted):
        raise Blind("nvidia-smi -L and -q disagree on the MIG instances", "Run again once they have stopped changing.")
    return None if sorted(found) == sorted(wanted) else ", ".join(sorted(found))


@gpu_check("gpu.mig", _instances_probe)
def gpu_mig(node: NodeView, *, mig_layout: MigLayout | None = None) -> Outcomes:
    """The GPUs are divided as the site declares.

    `mig_layout` is the list of instances for every GPU, such as [3g.40gb, 3g.40gb], or such lists by GPU index. An
    empty list, or an index left out, means MIG off. Any other layout fails. With none declared, it only warns of a GPU
    in MIG mode with no instance, which can run nothing. A change of mode that waits for a reset is a warning.
    """
    advice = (
        "Set the mode with `nvidia-smi -i INDEX -mig 1` or 0, and create instances with `nvidia-smi mig -cgi LIST -C`."
    )
    for gpu in read_gpus(node):
        wanted = mig_layout.get(gpu.index, []) if isinstance(mig_layout, dict) else mig_layout
        if wanted is not None and gpu.mig is None and (wanted or node.profile["gpus"]):
            yield unreadable(gpu, "MIG mode")
        elif wanted is not None and (found := _layout_mismatch(node, gpu, wanted)):
            summary, expected = "the MIG layout is not the declared one", ", ".join(sorted(wanted)) or "MIG off"
            yield fail(
                summary, action=Action.FIX_CONFIG, observed=found, expected=expected, advice=advice, **about(gpu)
            )
        elif gpu.mig_pending not in (None, gpu.mig):
            summary = f"MIG mode will be {_on_off(gpu.mig_pending)} after a reset"
            yield warn(summary, action=Action.RESET_GPU, advice=f"If that is meant: {RESET_ADVICE}", **about(gpu))
        elif gpu.mig and not gpu.mig_devices:
            yield warn("MIG mode is on, with no instance", action=Action.FIX_CONFIG, advice=advice, **about(gpu))
    yield skip("no mig_layout is declared") if mig_layout is None else ok("the MIG layout is as declared")


def _leftovers(gpu: Gpu, max_used_mib: int, ignore_processes: Sequence[str]) -> Outcomes:
    if gpu.processes is None or (gpu.memory.used_mib is None and not gpu.mig):
        yield unreadable(gpu, "processes and used memory")
        return
    jobs = [job for job in gpu.processes if job.kind != "G" and job.name.rpartition("/")[2] not in ignore_processes]
    unowned = (gpu.memory.used_mib or 0) - sum(process.memory_mib or 0 for process in gpu.processes)
    if jobs:
        yield fail(
            "processes are still using the GPU",
            action=Action.CHECK_APPLICATION,
            observed=[f"{job.pid} {job.name[-60:]}" for job in jobs[:5]],
            advice="If their job has ended, kill them. One that survives SIGKILL is stuck in the driver: reboot.",
            **about(gpu),
        )
    elif unowned > max_used_mib:
        verdict = warn if gpu.c2c else fail  # over C2C, the kernel's own page cache can sit in GPU memory
        yield verdict(
            "GPU memory is in use, with no process to show for it",
            action=Action.RESET_GPU,
            observed=f"{unowned} MiB",
            expected=f"at most {max_used_mib} MiB",
            advice=f"`fuser -v /dev/nvidia*` as root may find the owner. If it finds none: {RESET_ADVICE}",
            **about(gpu),
        )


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

    Fails on a compute process that is not named in `ignore_processes`, or on more than `max_used_mib` of memory that no
    listed process holds (a warning on GPUs that share memory with a Grace CPU). On a shared node, `gpus` limits it to
    those nvidia-smi indexes or UUIDs. It then leaves out any GPU that may be another job's: one in MIG mode, and one
    whose number is in doubt, because it follows a GPU in MIG mode or its /dev/nvidiaN is not among the numbers.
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
