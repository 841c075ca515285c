"""The errors that the NVSwitch driver writes to the kernel log."""

from rackvet.api import Action, Component, Duration, Measure, NodeView, Outcomes, check, fail, ok, on_node, skip, warn
from rackvet_checks.gpu.xid_classes import VENDOR, table
from rackvet_checks.gpu.xid_results import last_seen, require_readable
from rackvet_checks.sources.kernel_log import KERNEL_LOG, earlier_boots, folded, keep, this_boot
from rackvet_checks.sources.kernel_patterns import Kind


@check("nvswitch.errors", probes=[KERNEL_LOG])
def nvswitch_errors(node: NodeView, *, window: Duration = 86400) -> Outcomes:
    """The NVSwitch driver has logged no error (SXid) that matters since the node booted.

    A fatal one fails until the node reboots, even when the log has dropped the line [fatal]. Others warn within
    `window` [non-fatal], except for ECC errors that the switch corrected. A garbled one is unknown [unreadable].
    A switch that the driver could not start fails in a saved log [init-failed]. On a node it warns within `window`,
    since the driver may have been loaded again, and nvlink.links tells. Blackwell systems log no SXids, so the check
    skips them.
    """
    yield from _not_started(node, window)
    events = [event for event in this_boot(node, Kind.SXID) if event.code]
    fatal = folded(event for event in events if event.detail == "Fatal")
    yield from keep(node, fatal)
    recent = folded(e for e in events if e.within(window, node) and int(e.code) not in table()["corrected_sxids"])
    recent += [event for event in earlier_boots(node, Kind.SXID) if event.detail == "Fatal"]
    # A fatal error upsets the whole fabric, so the lesser ones add nothing.
    for address in sorted({event.device for event in fatal or recent}):
        found = [event for event in fatal or recent if event.device == address]
        found = [event for event in found if event.detail] or found  # the lines with no such word continue an error
        yield (fail if fatal else warn)(
            f"{'fatal ' if fatal else ''}NVSwitch error, SXid {found[0].code}"
            + (", in an earlier boot" if found[0].is_of_earlier_boot else ""),
            action=Action.REBOOT if fatal else Action.WATCH,
            code="fatal" if fatal else "non-fatal",
            component=Component("nvswitch", f"NVSwitch {address}", address=address),
            observed=", ".join(f"SXid {event.code} x{event.count}" for event in found) + last_seen(node, found[-1]),
            advice=f"Drain the node and reboot it. If the error comes back, {VENDOR} with /var/log/fabricmanager.log."
            if fatal
            else f"Jobs go on. Read /var/log/fabricmanager.log; if the error keeps coming, {VENDOR}.",
            command=on_node("sudo dmesg -T | grep SXid | tail -n 40"),
            explains=("nvlink.*", "dcgm.diag") if fatal else (),
        )
    if node.profile["nvswitches_on_pci"] == 0:
        yield skip("this model's NVSwitches do not report to the kernel log")
    else:
        require_readable(node, Kind.SXID)
        yield Measure(None, {"sxids": sum(event.count for event in events if event.detail)})
        yield ok("no SXid that matters in the kernel log")


def _not_started(node: NodeView, window: float) -> Outcomes:
    found = folded(event for event in this_boot(node, Kind.SWITCH_FAULT) if event.within(window, node))
    for event in [event for event in found if event.device] or found:
        yield (warn if node.now else fail)(
            "the driver could not start an NVSwitch",
            code="init-failed",
            action=Action.WATCH if node.now else Action.REBOOT,
            component=Component("nvswitch", f"NVSwitch {event.device}".strip(), address=event.device or None),
            observed=event.message[:120],
            advice=f"If Fabric Manager does not start, power-cycle the node. If that does not help, {VENDOR}.",
            command=on_node("sudo dmesg -T | grep nvswitch | tail -n 40"),
        )
