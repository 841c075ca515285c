"""NVLink error counters, judged by their growth between runs."""

from pydantic import NonNegativeFloat

from rackvet.api import Action, Measure, NodeView, Outcomes, Remember, Result, format_duration, ok, on_node, skip
from rackvet_checks.common.reporter import Reporter
from rackvet_checks.nvlink.error_counts import NVLINK_ERRORS, RETRAINED, GpuErrors
from rackvet_checks.nvlink.status import link_check, require_all_gpus


@link_check("nvlink.errors", NVLINK_ERRORS)
def errors(node: NodeView, *, max_per_hour: NonNegativeFloat = 100) -> Outcomes:
    """No NVLink has gathered errors since the last run.

    Warns when a link had to recover, or when a counter of errors that the link corrects, such as CRC errors and
    replays, grows by more than `max_per_hour` [growing]; runs less than an hour apart count as one hour. The first run
    after a boot only records the counts, and a counter that was reset starts again from its new value. A node that
    should have NVLinks and shows none is unknown [none-in-view].
    """
    listed = node.read(NVLINK_ERRORS)
    counts = {gpu.uuid: gpu.counts for gpu in listed if gpu.counts is not None}
    yield from (Measure(gpu.component, _totals(gpu.counts)) for gpu in listed if gpu.counts is not None)
    yield Remember({"boot": node.boot_id, "time": node.now, "counts": counts})
    last = node.remembered
    if not counts:
        yield skip("no NVLink is up")
        return
    if not (last and node.now and node.boot_id and last["boot"] == node.boot_id and counts.keys() & last["counts"]):
        yield skip("first run since the boot: the NVLink error counts were recorded as a baseline")
        return

    seconds = max(node.now - last["time"], 0)
    for gpu in listed:
        if problem := _growth(gpu, last["counts"].get(gpu.uuid, gpu.counts), seconds, max_per_hour):
            yield problem
    require_all_gpus(node, len(listed))
    yield ok("no NVLink errors to speak of since the last run")


def _totals(counts: dict[str, int]) -> dict[str, int]:
    """Over all of a GPU's links."""
    recoveries = sum(count for counter, count in counts.items() if counter.endswith(RETRAINED))
    return {"nvlink_errors": sum(counts.values()), "nvlink_recovery_errors": recoveries}


def _growth(gpu: GpuErrors, before: dict[str, int], seconds: float, max_per_hour: float) -> Result | None:
    allowed = max_per_hour * max(seconds / 3600, 1)
    growth = {counter: count - before.get(counter, 0) for counter, count in (gpu.counts or {}).items()}
    grown = [counter for counter, by in growth.items() if by > (0 if counter.endswith(RETRAINED) else allowed)]
    if not grown:
        return None
    worst = sorted(grown, key=lambda counter: -growth[counter])[:3]
    seen = f"{', '.join(f'{name} +{growth[name]}' for name in worst)} in {format_duration(seconds)}"
    report = Reporter(Action.WATCH, component=gpu.component, subject=gpu.label, command=on_node("nvidia-smi nvlink -e"))
    advice = (
        "A marginal link slows collectives and often fails later. Run `dcgmi diag -r 3` once the node is idle. "
        "If the counts still grow after a reboot, call the vendor."
    )
    return report.warn("growing", "NVLink errors are growing", advice, observed=seen)
