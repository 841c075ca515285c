"""A site's own checks."""

from rackvet.api import Action, Evidence, Measure, NodeView, Outcomes, Probe, check, ok, on_node, warn


def parse_uptime(evidence: Evidence) -> float:
    seconds, _idle = map(float, evidence.stdout.split())
    return seconds / 86400


UPTIME = Probe("site-uptime", 'cat "$SYSROOT/proc/uptime"', parse_uptime)


@check("site.uptime", probes=[UPTIME])
def uptime(node: NodeView, *, max_days: int = 90) -> Outcomes:
    """The node has been rebooted within the site's patch cycle.

    Warns after `max_days` [overdue].
    """
    days = node.read(UPTIME)
    yield Measure(None, {"uptime_days": round(days)})
    if days > max_days:
        yield warn(
            "the node is due for a reboot",
            code="overdue",
            action=Action.REBOOT,
            observed=f"{days:.0f} days",
            expected=f"at most {max_days} days",
            advice="Drain it, and reboot it when its jobs have ended.",
            command=on_node("uptime"),
        )
    yield ok(f"up for {days:.0f} days")
