"""Faults that a GPU records itself: bad memory, and the driver's call for a reset."""

from rackvet.api import Action, NodeView, Outcomes, Result, fail, ok, skip, warn
from rackvet_checks.common.gpus import RESET_ADVICE, about, gpu_check, read_gpus, unreadable
from rackvet_checks.sources.nvidia_smi import Gpu

RECOVERIES = {
    "Reset": (Action.RESET_GPU, f"{RESET_ADVICE} Reboot if the reset fails."),
    "Drain and Reset": (Action.RESET_GPU, f"Running jobs may finish first. {RESET_ADVICE}"),
    "Drain P2P": (Action.RESET_GPU, f"It may clear once traffic between the GPUs stops. If not: {RESET_ADVICE}"),
    "Reboot": (Action.REBOOT, "Drain the node and reboot it; a GPU reset is not enough."),
}


def _memory_fault(gpu: Gpu) -> Result | None:
    """The gravest one."""
    memory = gpu.memory
    for flag, summary in (
        (memory.remap_failure, "a bad memory row could not be remapped"),
        (memory.sram_threshold_exceeded, "uncorrectable SRAM errors have passed NVIDIA's threshold"),
        (memory.unrepairable, "the GPU has unrepairable memory"),
    ):
        if flag:
            advice = (
                "No reset mends this, so keep the node drained. Ask the vendor for the field diagnostic and a "
                "replacement, with the output of nvidia-bug-report.sh."
            )
            return fail(
                summary,
                action=Action.REPLACE_HARDWARE,
                advice=advice,
                explains=("gpu.recovery", "gpu.ecc_rate"),
                **about(gpu),
            )
    for flag, summary in (
        (memory.remap_pending, "a memory row remap is pending"),
        (memory.retirement_pending, "a memory page retirement is pending"),
        (memory.repair_pending, "a memory channel or TPC repair is pending"),
        (bool(memory.uncorrected), "uncorrectable ECC errors since the driver loaded"),
    ):
        if flag:
            advice = f"{RESET_ADVICE} That applies the repair. Call the vendor if it comes back."
            return fail(
                summary,
                action=Action.RESET_GPU,
                observed=memory.uncorrected or None,
                advice=advice,
                explains=("gpu.recovery",),
                **about(gpu),
            )
    return None


@gpu_check("gpu.memory")
def gpu_memory(node: NodeView) -> Outcomes:
    """No GPU has bad memory.

    A failed row remap, the SRAM threshold flag or unrepairable memory means replacing the GPU. A pending remap, page
    retirement or repair, or an uncorrectable error since the driver loaded, means a reset. Lifetime counts and rows
    remapped in the past are healthy. In MIG mode the driver does not report remapped rows.
    """
    gpus = read_gpus(node)
    for gpu in gpus:
        memory = gpu.memory
        has_repair_state = (
            None not in (memory.remap_failure, memory.remap_pending) or memory.retirement_pending is False
        )
        if fault := _memory_fault(gpu):
            yield fault
        elif memory.ecc is None and (node.profile["gpus"] or memory.uncorrected is not None):
            yield unreadable(gpu, "ECC mode")
        elif memory.ecc and not gpu.mig and (memory.uncorrected is None or not has_repair_state):
            yield unreadable(gpu, "ECC errors or remapped rows")
    if any(gpu.memory.uncorrected is not None for gpu in gpus):
        yield ok("no uncorrectable memory error and no pending repair")
    else:
        yield skip("the GPUs report no ECC counts")


@gpu_check("gpu.recovery")
def gpu_recovery(node: NodeView) -> Outcomes:
    """The driver asks for no GPU reset and no reboot.

    Reads the recovery action, or the reset status on drivers before 570, and fails with the action that it names. An
    action that rackvet does not know is a warning.
    """
    gpus = read_gpus(node)
    if all(gpu.recovery_action is None for gpu in gpus):
        yield skip("this driver reports no recovery action")
        return
    for gpu in gpus:
        summary = f"the driver asks for recovery: {gpu.recovery_action}"
        if gpu.recovery_action is None:
            yield unreadable(gpu, "recovery action")
        elif gpu.recovery_action in RECOVERIES:
            action, advice = RECOVERIES[gpu.recovery_action]
            advice += " The kernel log's Xid lines say why. Call the vendor if it comes back."
            yield fail(summary, action=action, advice=advice, **about(gpu))
        elif gpu.recovery_action != "None":
            advice = "Look the action up in this driver's nvidia-smi manual, and read the kernel log's Xid lines."
            yield warn(summary, action=Action.WATCH, advice=advice, **about(gpu))
    yield ok("no GPU needs recovery")
