"""Errors that a GPU corrects by itself. Healthy GPUs have some, so only their rate tells."""

from collections.abc import Callable
from typing import NamedTuple

from pydantic import PositiveInt

from rackvet.api import Action, NodeView, Outcomes, Remember, ok, skip, warn
from rackvet_checks.common.gpus import about, gpu_check, read_gpus, unreadable
from rackvet_checks.sources.nvidia_smi import Gpu

HOUR = 3600


class Reading(NamedTuple):
    time: float
    errors: int


def _with_reading(earlier: list[Reading], now: Reading) -> list[Reading]:
    """The readings to keep: the last from an hour or more ago, and enough newer ones to take its place in turn.

    Measuring from the oldest keeps frequent runs from cutting a steady stream of errors into harmless pieces.
    """
    if not earlier or now.errors < earlier[-1].errors or now.time < earlier[-1].time:  # a GPU reset, or a clock step
        return [now]
    old = [reading for reading in earlier if now.time - reading.time >= HOUR]
    kept = old[-1:] + earlier[len(old) :]
    if len(kept) > 1 and kept[-1].time - kept[-2].time < HOUR / 4:
        kept.pop()
    return [*kept, now]


def _has_to_count(gpu: Gpu) -> bool:
    return bool(gpu.memory.ecc) and not gpu.mig and not gpu.is_virtual


def _judge_rate(node: NodeView, what: str, count: Callable[[Gpu], int | None], per_hour: int, advice: str) -> Outcomes:
    gpus = [gpu for gpu in read_gpus(node) if count(gpu) is not None or _has_to_count(gpu)]
    if not gpus:
        yield skip(f"the GPUs do not count {what}")
        return
    if node.now is None:
        yield skip("a rate needs two runs")
        return
    before = node.remembered["gpus"] if node.remembered and node.remembered["boot_id"] == node.boot_id else {}
    readings = {}
    for gpu in gpus:
        errors, key = count(gpu), gpu.uuid or gpu.address
        earlier = [Reading(*reading) for reading in before.get(key, ())]
        if errors is None:
            readings[key] = earlier
            yield unreadable(gpu, f"count of {what}")
            continue
        readings[key] = _with_reading(earlier, Reading(node.now, errors))
        first = readings[key][0]
        hours = max((node.now - first.time) / HOUR, 1)  # a few errors in a few seconds are not a rate
        if errors - first.errors > per_hour * hours and errors > earlier[-1].errors:
            yield warn(
                f"{what} are mounting",
                code="mounting",
                action=Action.INSPECT_HARDWARE,
                observed=f"{errors - first.errors:,} in {max(1, round((node.now - first.time) / 60))} min",
                expected=f"at most {per_hour:,} an hour",
                advice=advice,
                **about(gpu),
            )
    yield Remember({"boot_id": node.boot_id, "gpus": readings})
    compared = any(len(kept) > 1 for kept in readings.values())
    yield ok(f"{what} are not mounting") if compared else skip("a rate needs an earlier run to compare with")


@gpu_check("gpu.pcie_replays", measure=lambda gpu: {"pcie_replays": gpu.pcie.replays})
def gpu_pcie_replays(node: NodeView, *, max_per_hour: PositiveInt = 480) -> Outcomes:
    """No GPU's PCIe link keeps resending packets.

    Warns when the replay counter has grown since the last run, and by more than `max_per_hour` an hour [mounting]; a
    shorter time counts as a whole hour. The first run, and the first after a reboot or reset, only records a baseline.
    """
    advice = (
        "The link is noisy, which slows it and can end with the GPU off the bus. Look for AER lines in the kernel log. "
        "If it goes on after a power cycle, have the GPU or its tray reseated."
    )
    yield from _judge_rate(node, "PCIe replays", lambda gpu: gpu.pcie.replays, max_per_hour, advice)


def _memory_counts(gpu: Gpu) -> dict[str, int | None]:
    return {
        "corrected_ecc_errors": gpu.memory.corrected,
        "uncorrected_ecc_errors": gpu.memory.uncorrected,
        "remapped_rows": gpu.memory.remapped_rows,
    }


@gpu_check("gpu.ecc_rate", measure=_memory_counts)
def gpu_ecc_rate(node: NodeView, *, max_per_hour: PositiveInt = 1000) -> Outcomes:
    """No GPU's memory keeps correcting errors.

    Warns when the corrected ECC count has grown since the last run, and by more than `max_per_hour` an hour [mounting];
    a shorter time counts as a whole hour. The first run, and the first after a reboot or reset, only records a
    baseline.
    """
    advice = (
        "No data was lost, but failing memory starts this way. Run `dcgmi diag -r 3` when the node is free, and call "
        "the vendor if that fails or the errors go on after a reset."
    )
    yield from _judge_rate(node, "corrected ECC errors", lambda gpu: gpu.memory.corrected, max_per_hour, advice)
