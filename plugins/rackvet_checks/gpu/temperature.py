"""How the GPUs are running: heat, power, clocks and the PCIe link."""

from collections.abc import Sequence

from pydantic import PositiveInt

from rackvet.api import Action, NodeView, Outcomes, Result, fail, ok, skip, warn
from rackvet_checks.common.gpus import about, gpu_check, read_gpus, unreadable
from rackvet_checks.common.reporter import Reporter
from rackvet_checks.sources.nvidia_smi import Gpu

BUSY_PERCENT = 50
COOLING_ADVICE = (
    "If several GPUs are hot, check the inlet temperature, fans and airflow, or the coolant. One hot GPU among cool "
    "ones under the same load has a bad heat sink: call the vendor."
)
POWER_ADVICE = (
    "The chassis is holding the GPUs back, usually because it lost a power supply or a feed. Check those and the BMC's "
    "event log. If the power is sound, power-cycle the node, and call the vendor if that does not clear it."
)
SLOWDOWN_ADVICE = "Check the cooling, the power supplies and the BMC's log. If they are sound, call the vendor."
LINK_ADVICE = (
    "Copies to the host and the network are slow on this GPU. Confirm it under load, then power-cycle the node to "
    "train the link again. If it stays slow, have the GPU or its tray reseated."
)
SLOWDOWNS = (  # the most telling first, since hw_slowdown comes with either of the two above it
    ("hw_power_brake_slowdown", fail, "the power brake is slowing the GPU", POWER_ADVICE),
    ("hw_thermal_slowdown", fail, "the hardware is slowing the GPU because of heat", COOLING_ADVICE),
    ("hw_slowdown", fail, "the hardware is slowing the GPU", SLOWDOWN_ADVICE),
    ("sw_thermal_slowdown", warn, "the driver is slowing the GPU because of heat", COOLING_ADVICE),
)


def _reached(value: int | None, limit: int | None) -> bool:
    return value is not None and limit is not None and value >= limit


def _heat(gpu: Gpu, max_celsius: int | None, max_hbm_celsius: int) -> Result | None:
    heat = gpu.thermal
    if _reached(heat.core, heat.core_slowdown) or _reached(heat.margin_slowdown, heat.margin):
        verdict, code, summary = fail, "at-slowdown", "the GPU has reached its slowdown temperature"
    elif _reached(heat.core, heat.core_limit) or _reached(heat.margin_limit or 0, heat.margin):
        verdict, code, summary = warn, "at-limit", "the GPU has reached its highest operating temperature"
    elif _reached(heat.hbm, heat.hbm_limit) or _reached(heat.hbm, max_hbm_celsius):
        verdict, code, summary = warn, "hot-memory", "the GPU's memory is too hot"
    elif _reached(heat.core, max_celsius):
        verdict, code, summary = warn, "at-site-limit", f"the GPU has reached {max_celsius} C"
    elif heat.core is None or {heat.core_limit, heat.core_slowdown, heat.margin, max_celsius} == {None}:
        return unreadable(gpu, "temperature and its limit")
    else:
        return None
    readings = {"core": heat.core, "memory": heat.hbm, "margin": heat.margin}
    return verdict(
        summary,
        code=code,
        action=Action.INSPECT_HARDWARE,
        observed=", ".join(f"{name} {degrees} C" for name, degrees in readings.items() if degrees is not None),
        advice=COOLING_ADVICE,
        explains=("gpu.throttle",),
        **about(gpu),
    )


@gpu_check(
    "gpu.temperature",
    measure=lambda gpu: {"temperature_celsius": gpu.thermal.core, "memory_temperature_celsius": gpu.thermal.hbm},
    physical=True,
)
def gpu_temperature(
    node: NodeView, *, max_celsius: PositiveInt | None = None, max_hbm_celsius: PositiveInt = 95
) -> Outcomes:
    """The GPUs and their memory are within their temperature limits.

    Goes by each GPU's own limits, whether temperatures or T.Limit margins: a warning at the highest operating
    temperature [at-limit], and a fail at the slowdown temperature [at-slowdown]. Also warns when the GPU reaches
    `max_celsius` [at-site-limit], or its memory reaches its own limit or `max_hbm_celsius` [hot-memory].
    """
    gpus = read_gpus(node)
    yield from filter(None, (_heat(gpu, max_celsius, max_hbm_celsius) for gpu in gpus))
    yield ok("temperatures are within limits", observed=f"up to {max(gpu.thermal.core or 0 for gpu in gpus)} C")


@gpu_check("gpu.power", measure=lambda gpu: {"power_limit_watts": gpu.power.limit}, physical=True)
def gpu_power(node: NodeView, *, power_limit_watts: PositiveInt | None = None) -> Outcomes:
    """Each GPU may draw its full power.

    Warns if a power limit is below the profile's, or with no profile below the GPU's default [wrong-limit]. A site that
    caps its GPUs on purpose sets `power_limit_watts`, and any other limit is then a warning. Drawing up to the limit is
    healthy.
    """
    for gpu in read_gpus(node):
        limit = gpu.power.limit
        expected = power_limit_watts or node.profile["gpu_power_watts"] or gpu.power.default_limit
        if limit is None or expected is None or gpu.power.draw is None:
            yield unreadable(gpu, "power draw and limit")
        elif limit < expected or (power_limit_watts and limit > expected):
            yield warn(
                f"the power limit is {limit:g} W, not {expected:g} W",
                code="wrong-limit",
                action=Action.FIX_CONFIG,
                observed=limit,
                expected=expected,
                advice=f"The slowest GPU sets a job's pace. Restore it with `nvidia-smi -pl {expected:g}`, and look "
                "for a cap in the BMC if it does not hold. If the limit is intended, set this check's "
                "power_limit_watts.",
                **about(gpu),
            )
    yield ok("power limits are as expected")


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


def _usual_card_width(gpu: Gpu, gpus: Sequence[Gpu], most: int) -> int:
    """Slots with half of a card's lanes are common, but not just one in a row of equal cards."""
    others = [other.pcie.width for other in gpus if other.name == gpu.name and other is not gpu]
    return most if len(others) >= 3 and set(others) == {most} else most // 2


def _slow_link(node: NodeView, gpu: Gpu, gpus: Sequence[Gpu]) -> Result | None:
    link = gpu.pcie
    if not (link.width and link.max_width and link.generation and link.max_generation):
        return unreadable(gpu, "PCIe link")
    busy = (gpu.utilization or 0) >= BUSY_PERCENT and "gpu_idle" not in (gpu.clock_reasons or ())
    on_baseboard = gpu.fabric.state is not None or "SXM" in (gpu.name or "")
    certain_width = node.profile["gpu_pcie_width"] or (link.max_width if on_baseboard else None)
    width = certain_width or _usual_card_width(gpu, gpus, link.max_width)
    generation = link.generation if busy else link.max_generation
    full_generation = node.profile["gpu_pcie_generation"] or link.max_generation
    report = Reporter(Action.INSPECT_HARDWARE, **about(gpu))
    if link.width < width:
        verdict = report.fail if busy and certain_width else report.warn
        code, observed, expected = "narrow", f"x{link.width}", f"x{width}"
    elif generation < full_generation:
        verdict = report.warn
        code, observed, expected = "slow", f"Gen{generation}", f"Gen{full_generation}"
    else:
        return None
    summary = f"the PCIe link is {observed}, not {expected}"
    return verdict(code, summary, LINK_ADVICE, observed=observed, expected=expected)


@gpu_check("gpu.pcie", measure=lambda gpu: {"pcie_lanes": gpu.pcie.width}, physical=True)
def gpu_pcie(node: NodeView) -> Outcomes:
    """Each GPU's PCIe link has its full width and speed.

    A narrow link fails under load and warns at idle [narrow]. A low generation warns under load, or if the link cannot
    reach the profile's [slow]; dropping a generation at idle is healthy. With no profile, a plug-in card only warns,
    when it has under half its lanes or is the one narrow card among four or more of its kind. GPUs joined to the host
    by NVLink-C2C are left out.
    """
    gpus = [gpu for gpu in read_gpus(node) if not gpu.c2c]
    if not gpus or node.profile["gpu_pcie_width"] == 0:
        yield skip("the GPUs' path to the host is not PCIe")
        return
    yield from filter(None, (_slow_link(node, gpu, gpus) for gpu in gpus))
    yield ok("no PCIe link is degraded")
