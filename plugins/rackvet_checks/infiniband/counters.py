"""Errors and flaps on the compute ports since the last run."""

import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from rackvet.api import Measure, NodeView, Outcomes, Remember, Result, check, ok, on_node, skip, unknown
from rackvet_checks.infiniband.counter_limits import COUNTERS, HOUR, CounterName, Limit, rises, saturated
from rackvet_checks.sources.ib_sysfs import ETHERNET, IB_SYSFS, INFINIBAND, Port, compute_ports

# The counters worth a trend, by the name of their measurement.
MEASURED = {
    "link_drops": "link_downed",
    "link_recoveries": "link_error_recovery",
    "symbol_errors": "symbol_error",
    "receive_errors": "port_rcv_errors",
}


@check("ib.counters", probes=[IB_SYSFS])
def counters(node: NodeView, *, limits: Mapping[CounterName, Limit] = {}, roce: bool = False) -> Outcomes:
    """The compute ports have not flapped or taken errors since the last run.

    Each counter's rise is judged by the hour, and a shorter gap counts as a whole hour, so frequent runs add up rather
    than magnify. One or two errors are no finding; a dropped link warns, and three in about a day fail. `limits` sets a
    counter's warn and fail rates. A first run, a reboot or a cleared counter only takes a baseline. A counter that is
    stuck at its maximum warns, because it hides new errors [saturated]. Set `roce` on an Ethernet fabric.

    The code names the counter: link_downed [flapping], link_error_recovery [retraining], symbol_error [symbol-errors],
    port_rcv_errors [receive-errors], local_link_integrity_errors [integrity-errors], excessive_buffer_overrun_errors
    [overruns] and port_xmit_discards [discards].
    """
    ports = compute_ports(node, ETHERNET if roce else INFINIBAND)
    for port in ports:
        yield Measure(port.component, {name: port.counters.get(file) for name, file in MEASURED.items()})
    if not ports or node.now is None:
        yield skip("one reading gives no rate" if ports else "the node has no compute ports")
        return
    last = node.remembered
    baselines = last["ports"] if last and last["boot_id"] == node.boot_id else {}
    kept, compared = {}, 0
    for port in ports:
        counts = {name: port.counters[name] for name in COUNTERS if name in port.counters}
        since, before = baselines.get(port.name, (None, {}))
        kept[port.name] = (node.now, counts)
        if port.active and not counts:
            advice = "A virtual function has none; skip this check there."
            yield unknown("a compute port's counters could not be read", component=port.component, advice=advice)
        elif counts and counts.keys() == before.keys() and all(counts[name] >= before[name] for name in counts):
            compared += 1
            problems = list(_problems(port, before, node.now - since, limits))
            yield from problems
            if not problems and 0 <= node.now - since < HOUR:
                kept[port.name] = (since, before)
    yield Remember({"boot_id": node.boot_id, "ports": kept})
    if compared:
        yield ok(f"no flap or run of errors on {compared} compute ports")
    else:
        yield skip("recorded a baseline; the next run judges the change")


def _problems(
    port: Port, before: Mapping[str, int], seconds: float, limits: Mapping[CounterName, Limit]
) -> Iterator[Result]:
    command = on_node(f"sudo perfquery -C {shlex.quote(port.device)} -P {port.number}")
    for rise in rises(before, port.counters, seconds, limits):
        about: dict[str, Any] = {"component": port.component, "subject": f"{port.name} {rise.name}", "command": command}
        if rise.is_too_fast:
            yield rise.too_fast("a compute port", observed=rise.observed, **about)
        else:
            yield saturated("perfquery -R -C DEVICE", observed=port.counters[rise.name], **about)
