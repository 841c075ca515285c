"""An example of a site's own check."""

from rackvet.api import Action, Evidence, NodeView, Outcomes, Probe, check, ok, on_node, warn


def parse_uptime(evidence: Evidence) -> float:
    seconds, _idle = map(float, evidence.stdout.split())
    return seconds / 86400


UPTIME = Probe("site-uptime", 'cat "$SYSROOT/proc/uptime"', parse_uptime)


@check("site.uptime", probes=[UPTIME])
def uptime(node: NodeView, *, max_days: int = 90) -> Outcomes:
    """The node has been rebooted within the site's patch cycle."""
    days = node.read(UPTIME)
    if days > max_days:
        yield warn(
            "the node is due for a reboot",
            action=Action.REBOOT,
            observed=f"{days:.0f} days",
            expected=f"at most {max_days} days",
            advice="Drain it, and reboot it when its jobs have ended.",
            command=on_node("uptime"),
        )
    yield ok(f"up for {days:.0f} days")
