"""Bad memory, as a GPU records it."""

from rackvet.api import Action, NodeView, Outcomes, Result, ok, skip
from rackvet_checks.common.gpus import RESET_ADVICE, about, gpu_check, read_gpus, unreadable
from rackvet_checks.common.reporter import Reporter
from rackvet_checks.sources.nvidia_smi import Gpu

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
