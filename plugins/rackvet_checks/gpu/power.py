"""The GPUs' power limits."""

from pydantic import PositiveInt

from rackvet.api import Action, NodeView, Outcomes, ok, warn
from rackvet_checks.common.gpus import about, gpu_check, read_gpus, unreadable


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
