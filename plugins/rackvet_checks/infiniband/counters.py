"""Errors and flaps on the compute ports since the last run."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import ConfigDict, NonNegativeFloat, with_config

from rackvet.api import (
    Action,
    Measure,
    NodeView,
    Outcomes,
    Remember,
    Result,
    check,
    fail,
    format_duration,
    ok,
    on_node,
    skip,
    unknown,
    warn,
)
from rackvet_checks.sources.ib_sysfs import ETHERNET, IB_SYSFS, INFINIBAND, Port, compute_ports

HOUR = 3600
FEWEST_EVENTS = 3

CounterName = Literal[
    "link_downed",
    "link_error_recovery",
    "symbol_error",
    "port_rcv_errors",
    "local_link_integrity_errors",
    "excessive_buffer_overrun_errors",
    "port_xmit_discards",
]


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class Limit:
    """Events an hour above which to warn and to fail."""

    warn: NonNegativeFloat
    fail: NonNegativeFloat | None = None


@dataclass(frozen=True)
class Counter:
    code: str
    bits: int
    limit: Limit
    trouble: str
    advice: str = (
        "Read the link's bit error rate with `mlxlink -d DEVICE -c -m`. Clean and reseat the optics at both ends; "
        "if the errors go on, replace the cable."
    )


COUNTERS: Mapping[CounterName, Counter] = {
    "link_downed": Counter("flapping", 8, Limit(0, 0.1), "has dropped its link"),
    "link_error_recovery": Counter("retraining", 8, Limit(0, 10), "keeps retraining its link"),
    "symbol_error": Counter("symbol-errors", 16, Limit(10, 120), "takes symbol errors"),
    "port_rcv_errors": Counter("receive-errors", 16, Limit(10, 100), "receives damaged packets"),
    "local_link_integrity_errors": Counter("integrity-errors", 4, Limit(0), "takes link integrity errors"),
    "excessive_buffer_overrun_errors": Counter("overruns", 4, Limit(0), "overruns its buffers"),
    "port_xmit_discards": Counter(
        "discards",
        16,
        Limit(100),
        "discards packets",
        "This is congestion or a dead port further on, rather than this cable. Run `ibqueryerrors` from one node.",
    ),
}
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


@dataclass(frozen=True)
class Rise:
    """A counter that rose too fast, or that is saturated."""

    name: CounterName
    counter: Counter
    hourly: float
    is_too_fast: bool
    is_failing: bool
    observed: str
    expected: str

    def too_fast(self, where: str, *, may_fail: bool = True, **details: Any) -> Result:
        return (fail if self.is_failing and may_fail else warn)(
            f"{where} {self.counter.trouble}",
            code=self.counter.code,
            action=Action.CHECK_FABRIC,
            expected=self.expected,
            advice=self.counter.advice,
            **details,
        )


def saturated(clear_with: str, **details: Any) -> Result:
    summary = "a port counter is saturated, so new errors cannot be seen"
    advice = f"Once no fabric monitor needs the old value, clear it with `{clear_with}`."
    return warn(summary, code="saturated", action=Action.WATCH, advice=advice, **details)


def rises(
    before: Mapping[str, int], now: Mapping[str, int], seconds: float, limits: Mapping[CounterName, Limit]
) -> Iterator[Rise]:
    for name, counter in COUNTERS.items():
        if name not in before:
            continue
        limit = limits.get(name, counter.limit)
        rise = now[name] - before[name]
        rate = rise * HOUR / max(seconds, HOUR)
        is_full = now[name] == 2**counter.bits - 1
        failing = rise >= FEWEST_EVENTS and limit.fail is not None and rate > limit.fail
        warning = rate > limit.warn and (rise >= FEWEST_EVENTS or name == "link_downed")
        if failing or warning or is_full:
            observed = f"{rise} in {format_duration(max(seconds, 0))}{', and now saturated' if is_full else ''}"
            yield Rise(name, counter, rate, failing or warning, failing, observed, f"at most {limit.warn:g} an hour")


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
