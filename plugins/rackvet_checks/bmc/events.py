"""Recent critical entries in the BMC's event log."""

from collections import defaultdict

from rackvet.api import (
    Action,
    Blind,
    Component,
    Duration,
    Measure,
    NodeView,
    Outcomes,
    format_duration,
    ok,
    on_node,
    skip,
    warn,
)
from rackvet_checks.bmc.probes import EVENT_PROBES, IF_IT_LASTS, bmc_check
from rackvet_checks.bmc.records import EventLog, Health


@bmc_check("bmc.events", EVENT_PROBES)
def events(node: NodeView, log: EventLog | None, *, window: Duration = 86400) -> Outcomes:
    """The BMC has logged nothing critical lately.

    A critical entry within `window` warns, once for each sensor, unless it is marked as resolved [critical]. Age is
    told by the BMC's own clock, so a wrong clock does no harm. A full log warns if it drops new events, but not if it
    wraps [log-full]. So does a BMC that is too slow to log in to [slow]. What is wrong right now is for bmc.sensors and
    bmc.power. Only the newest 200 or so entries of the host's log are read, and the log is never cleared.
    """
    if not log:
        yield skip("the BMC has no event log")
        return
    yield Measure(Component("bmc", "BMC"), {"firmware": log.firmware})
    if log.drops_events:
        yield warn(
            "the BMC's event log is full, and drops new events",
            code="log-full",
            subject="event log",
            action=Action.FIX_CONFIG,
            advice="A new hardware fault would leave no trace there. Save the log, then `ipmitool sel clear` it.",
            command=on_node("sudo ipmitool sel info"),
        )
    recent = defaultdict(list)
    for event in log.events:
        if event.severity is Health.CRITICAL and not event.resolved:
            age = None if node.now is None else log.age(event, node.now)
            if age is None or -window <= age <= window:
                recent[event.source].append((event.text, age))
    for source, found in recent.items():
        text, age = found[-1]
        when = "" if age is None else f", {format_duration(max(age, 0))} ago"
        count = f" (the last of {len(found)})" if len(found) > 1 else ""
        yield warn(
            "the BMC logged a critical event",
            code="critical",
            component=Component("sensor", source),
            observed=f"{text[:160]}{when}{count}",
            action=Action.WATCH,
            advice="The fault may have passed. See whether its time matches a crash, a failed job or work on the rack. "
            "If it comes back, or is a processor, memory or PCIe error, send the vendor the event log. Save the log "
            "before anyone clears it.",
            command=on_node("sudo ipmitool sel elist last 50"),
        )
    if log.missed:
        raise Blind(f"the BMC's event log could not all be read: {log.missed}", IF_IT_LASTS)
    yield ok("no recent critical event in the BMC's log", observed=len(log.events))
