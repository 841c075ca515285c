"""A port's error counters, and how fast each may rise."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import ConfigDict, NonNegativeFloat, with_config

from rackvet.api import Action, Result, fail, format_duration, warn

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
        rise, is_full = now[name] - before[name], now[name] == 2**counter.bits - 1
        if not (rise or is_full):
            continue
        limit, rate = limits.get(name, counter.limit), rise * HOUR / max(seconds, HOUR)
        failing = rise >= FEWEST_EVENTS and limit.fail is not None and rate > limit.fail
        warning = rate > limit.warn and (rise >= FEWEST_EVENTS or name == "link_downed")
        if failing or warning or is_full:
            observed = f"{rise} in {format_duration(max(seconds, 0))}{', and now saturated' if is_full else ''}"
            yield Rise(name, counter, rate, failing or warning, failing, observed, f"at most {limit.warn:g} an hour")
