"""Faults that a GPU records itself: bad memory, and the driver's call for a reset."""

from rackvet.api import Action, NodeView, Outcomes, Result, fail, ok, skip, warn
from rackvet_checks.common.gpus import RESET_ADVICE, about, gpu_check, read_gpus, unreadable
from rackvet_checks.common.reporter import Reporter
from rackvet_checks.gpu.xid_classes import IMEX_ADVICE
from rackvet_checks.sources.nvidia_smi import Gpu

RECOVERIES = {
    "Reset": ("needs-reset", Action.RESET_GPU, f"{RESET_ADVICE} Reboot if the reset fails."),
    "Drain and Reset": ("needs-reset", Action.RESET_GPU, f"Running jobs may finish first. {RESET_ADVICE}"),
    "Drain P2P": (
        "needs-reset",
        Action.RESET_GPU,
        f"It may clear once traffic between the GPUs stops. If not: {RESET_ADVICE}",
    ),
    "Reboot": ("needs-reboot", Action.REBOOT, "Drain the node and reboot it; a GPU reset is not enough."),
    "Recover IMEX Domain": ("imex-domain", Action.RESTART_SERVICE, IMEX_ADVICE),  # as Xid 154 spells it
}
REPLACE_ADVICE = (
    "A reset will not help, so keep the node drained. Ask the vendor for the field diagnostic and a replacement, with "
    "the output of nvidia-bug-report.sh."
)
REPAIR_ADVICE = f"{RESET_ADVICE} That applies the repair. Call the vendor if it comes back."


def _memory_fault(gpu: Gpu) -> Result | None:
    """The gravest one."""
    memory = gpu.memory
    report = Reporter(Action.REPLACE_HARDWARE, explains=("gpu.recovery", "gpu.ecc_rate"), **about(gpu))
    if memory.remap_failure:
        return report.fail("remap-failed", "a bad memory row could not be remapped", REPLACE_ADVICE)
    if memory.sram_threshold_exceeded:
        return report.fail("sram-threshold", "uncorrectable SRAM errors have passed NVIDIA's threshold", REPLACE_ADVICE)
    if memory.unrepairable:
        return report.fail("unrepairable", "the GPU has unrepairable memory", REPLACE_ADVICE)
    report = Reporter(Action.RESET_GPU, observed=memory.uncorrected or None, explains=("gpu.recovery",), **about(gpu))
    for is_pending, repair in (
        (memory.remap_pending, "row remap"),
        (memory.bank_remap_pending, "bank remap"),
        (memory.retirement_pending, "page retirement"),
        (memory.repair_pending, "channel or TPC repair"),
    ):
        if is_pending:
            return report.fail("repair-pending", f"a memory {repair} is pending", REPAIR_ADVICE)
    if memory.uncorrected:
        return report.fail("uncorrected", "uncorrectable ECC errors since the driver loaded", REPAIR_ADVICE)
    return None


@gpu_check("gpu.memory")
def gpu_memory(node: NodeView) -> Outcomes:
    """No GPU has bad memory.

    A failed row remap [remap-failed], the SRAM threshold flag [sram-threshold] or unrepairable memory [unrepairable]
    means replacing the GPU. A pending remap, page retirement or repair [repair-pending], or an uncorrectable error
    since the driver loaded [uncorrected], means a reset. Lifetime counts and rows remapped in the past are healthy. In
    MIG mode and in a vGPU guest the driver does not report remapped rows.
    """
    gpus = read_gpus(node)
    for gpu in gpus:
        memory = gpu.memory
        tells_repairs = None not in (memory.remap_failure, memory.remap_pending) or memory.retirement_pending is False
        if fault := _memory_fault(gpu):
            yield fault
        elif gpu.is_virtual:
            continue
        elif memory.ecc is None and (node.profile["gpus"] or memory.uncorrected is not None):
            yield unreadable(gpu, "ECC mode")
        elif memory.ecc and not gpu.mig and (memory.uncorrected is None or not tells_repairs):
            yield unreadable(gpu, "ECC errors or remapped rows")
    if any(gpu.memory.uncorrected is not None for gpu in gpus):
        yield ok("no uncorrectable memory error and no pending repair")
    else:
        yield skip("the GPUs report no ECC counts")


@gpu_check("gpu.recovery")
def gpu_recovery(node: NodeView) -> Outcomes:
    """The driver asks for no GPU reset and no reboot.

    Reads the recovery action, or the reset status on drivers before 570, and fails with the action that it names: a
    reset [needs-reset], a reboot [needs-reboot] or the recovery of the IMEX domain [imex-domain]. An action that
    rackvet does not know is a warning [unknown-action].
    """
    gpus = read_gpus(node)
    reporting = {gpu.name for gpu in gpus if gpu.recovery_action is not None}  # an older model may not
    for gpu in (gpu for gpu in gpus if reporting and gpu.name in (*reporting, None)):
        summary = f"the driver asks for recovery: {gpu.recovery_action}"
        if gpu.recovery_action is None:
            yield unreadable(gpu, "recovery action")
        elif gpu.recovery_action in RECOVERIES:
            code, action, advice = RECOVERIES[gpu.recovery_action]
            advice += " The kernel log's Xid lines say why. Call the vendor if it comes back."
            yield fail(summary, code=code, action=action, advice=advice, **about(gpu))
        elif gpu.recovery_action != "None":
            advice = "Look the action up in this driver's nvidia-smi manual, and read the kernel log's Xid lines."
            yield warn(summary, code="unknown-action", action=Action.WATCH, advice=advice, **about(gpu))
    yield ok("no GPU needs recovery") if reporting else skip("this driver reports no recovery action")
