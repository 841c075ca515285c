"""Whether heat or lack of power is slowing the GPUs."""

from rackvet.api import Action, NodeView, Outcomes, Result, fail, ok, warn
from rackvet_checks.common.gpus import about, gpu_check, read_gpus, unreadable
from rackvet_checks.gpu.temperature import COOLING_ADVICE
from rackvet_checks.sources.nvidia_smi import Gpu

POWER_ADVICE = (
    "The chassis is holding the GPUs back, usually because it lost a power supply or a feed. Check those and the BMC's "
    "event log. If the power is sound, power-cycle the node, and call the vendor if that does not clear it."
)
SLOWDOWN_ADVICE = "Check the cooling, the power supplies and the BMC's log. If they are sound, call the vendor."
SLOWDOWNS = (  # the most telling first, since hw_slowdown comes with either of the two above it
    ("hw_power_brake_slowdown", fail, "the power brake is slowing the GPU", POWER_ADVICE),
    ("hw_thermal_slowdown", fail, "the hardware is slowing the GPU because of heat", COOLING_ADVICE),
    ("hw_slowdown", fail, "the hardware is slowing the GPU", SLOWDOWN_ADVICE),
    ("sw_thermal_slowdown", warn, "the driver is slowing the GPU because of heat", COOLING_ADVICE),
)


def _slowdown(gpu: Gpu) -> Result | None:
    if gpu.clock_reasons is None:
        return unreadable(gpu, "clock event reasons")
    clock = f"{gpu.sm_clock_mhz} of {gpu.max_sm_clock_mhz} MHz" if gpu.sm_clock_mhz else None
    for reason, verdict, summary, advice in SLOWDOWNS:
        if reason in gpu.clock_reasons:
            code, action = reason.replace("_", "-"), Action.INSPECT_HARDWARE
            return verdict(summary, code=code, action=action, observed=clock, advice=advice, **about(gpu))
    return None


@gpu_check("gpu.throttle", physical=True)
def gpu_throttle(node: NodeView) -> Outcomes:
    """No GPU is being slowed by heat or lack of power.

    Fails on the power brake [hw-power-brake-slowdown], and when the hardware slows a GPU for heat [hw-thermal-slowdown]
    or with no reason given [hw-slowdown]. Warns when the driver slows it for heat [sw-thermal-slowdown]. Idling, the
    power cap, application clocks and slowdowns in the past are healthy.
    """
    yield from filter(None, map(_slowdown, read_gpus(node)))
    yield ok("no GPU is slowed by heat or power")
