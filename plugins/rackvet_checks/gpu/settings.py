"""The GPUs' persistence, ECC and compute modes."""

from collections.abc import Iterator
from typing import Literal

from rackvet.api import Action, NodeView, Outcomes, fail, ok, warn
from rackvet_checks.common.gpus import about, gpu_check, read_gpus, unreadable
from rackvet_checks.sources.nvidia_smi import Gpu

ON_OFF = {True: "on", False: "off"}


def _wrong_modes(gpu: Gpu, persist: bool | None, ecc: bool | None, mode: str | None) -> Iterator[tuple[str, str, str]]:
    """The code, the summary and the cure of each."""
    if persist is not None and gpu.persistence not in (None, persist):
        verb, code = ("enable", "persistence-off") if persist else ("disable", "persistence-on")
        cure = f"Run `nvidia-smi -pm {persist:d}`, and {verb} nvidia-persistenced to make it last."
        yield code, f"persistence mode is {ON_OFF[not persist]}", cure
    if ecc is not None and (not ecc) in (gpu.memory.ecc, gpu.memory.ecc_pending):
        when = "will be {} after a reset" if gpu.memory.ecc == ecc else "is {}"
        yield "ecc-mode", f"ECC {when.format(ON_OFF[not ecc])}", f"Run `nvidia-smi -e {ecc:d}` and reboot."
    if gpu.compute_mode == "Prohibited" or (mode and gpu.compute_mode not in (None, mode)):
        cure = f"Run `nvidia-smi -c {(mode or 'Default').upper()}`."
        yield "compute-mode", f"the compute mode is {gpu.compute_mode}", cure


@gpu_check("gpu.settings")
def gpu_settings(
    node: NodeView,
    *,
    persistence_mode: bool | None = True,
    ecc_mode: bool | None = True,
    compute_mode: Literal["Default", "Exclusive_Process"] | None = "Default",
) -> Outcomes:
    """Persistence, ECC and compute mode are as the site wants them.

    Warns where a GPU differs from `persistence_mode` [persistence-off] [persistence-on], `ecc_mode` [ecc-mode] or
    `compute_mode` [compute-mode], with the code of the first that does; null accepts any value. ECC is judged both as
    it is and as it will be after a reset, on GPUs that have it. The compute mode Prohibited fails [prohibited].
    """
    for gpu in read_gpus(node):
        if wrong := list(_wrong_modes(gpu, persistence_mode, ecc_mode, compute_mode)):
            codes, summaries, cures = zip(*wrong, strict=True)
            verdict, code = (fail, "prohibited") if gpu.compute_mode == "Prohibited" else (warn, codes[0])
            yield verdict(
                "; ".join(summaries),
                code=code,
                action=Action.FIX_CONFIG,
                advice=" ".join(cures),
                explains=("dcgm.diag",) if code == "persistence-off" else (),
                **about(gpu),
            )
        elif gpu.compute_mode is None or (persistence_mode is not None and gpu.persistence is None):
            yield unreadable(gpu, "persistence and compute mode")
    yield ok("the GPUs' modes are as wanted")
