"""Reboots between one run and the next."""

from rackvet.api import Action, Blind, NodeView, Outcomes, Remember, check, format_duration, ok, on_node, skip, warn


@check("host.reboot", probes=[])
def reboot(node: NodeView) -> Outcomes:
    """The node has not rebooted since the last run.

    A new boot id warns, once [rebooted]. The first run only records it.
    """
    if not node.boot_id:
        raise Blind("the boot id could not be read", "Check that /proc/sys/kernel/random/boot_id can be read.")
    yield Remember(node.boot_id)
    if not node.remembered:
        yield skip("first run: the boot id was recorded as the baseline")
    elif node.remembered == node.boot_id:
        yield ok("no reboot since the last run")
    else:
        yield warn(
            "the node has rebooted since the last run",
            code="rebooted",
            action=Action.WATCH,
            observed=None if node.uptime is None else f"up {format_duration(node.uptime)}",
            advice="If nobody planned it, read the end of the previous boot's log and the BMC's event log. A log that "
            "just stops points to power, a watchdog or a hardware fault.",
            command=on_node("sudo journalctl -b -1 -n 50 --no-pager"),
        )
