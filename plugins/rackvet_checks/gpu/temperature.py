"""Whether the GPUs are too hot."""

from pydantic import PositiveInt

from rackvet.api import Action, NodeView, Outcomes, Result, fail, ok, warn
from rackvet_checks.common.gpus import about, gpu_check, read_gpus, unreadable
from rackvet_checks.sources.nvidia_smi import Gpu

COOLING_ADVICE = (
    "If several GPUs are hot, check the inlet temperature, fans and airflow, or the coolant. One hot GPU among cool "
    "ones under the same load has a bad heat sink: call the vendor."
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
