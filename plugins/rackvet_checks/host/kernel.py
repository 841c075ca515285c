"""Memory, CPU and PCIe errors, OOM kills and hung tasks in the kernel log."""

from collections.abc import Iterator

from rackvet.api import Action, Duration, NodeView, Outcomes, Result, check, fail, ok, on_node, warn
from rackvet_checks.sources.kernel_log import KERNEL_LOG, Event, folded
from rackvet_checks.sources.kernel_patterns import Kind

CORRECTED = ("CE", "Machine check events logged", "corrected", "Corrected", "Correctable")
CONTAINED = ("recoverable", "Uncorrected (Non-Fatal)", "Uncorrectable (Non-Fatal)")

# What the errors are called, the subject that they are about, and advice.
HARDWARE = {
    Kind.EDAC: (
        "memory errors",
        "DIMM",
        "Find the DIMM's slot in the BMC's event log (`ipmitool sel elist`). Have the vendor replace it after an "
        "uncorrected error, or if corrected ones keep coming.",
    ),
    Kind.MCE: (
        "machine check errors",
        "machine check",
        "The CPU or firmware reported a hardware error. The BMC's event log (`ipmitool sel elist`) usually names the "
        "part; send it to the vendor with the kernel log.",
    ),
    Kind.AER: (
        "PCIe errors",
        "PCIe",
        "Name the device with `lspci -vv -s ADDRESS`, and compare LnkSta with LnkCap. Errors that survive a power "
        "cycle mean a badly seated or failing card, riser or tray: call the vendor.",
    ),
}
SOFTWARE = {
    Kind.OOM: (
        "the node ran out of memory and killed a process",
        Action.CHECK_APPLICATION,
        "This was the whole node's memory, not one job's limit, so a system service may have been killed. Look at "
        "`systemctl --failed`, and give jobs a memory limit that leaves room for the system.",
    ),
    Kind.HUNG_TASK: (
        "tasks were blocked in the kernel for minutes",
        Action.WATCH,
        "The stack trace after the message shows what they waited for, usually a file server, a disk or the GPU "
        "driver. If `ps -eo stat,pid,wchan,comm` still shows them in state D, the node needs a reboot.",
    ),
}
COMMAND = on_node("sudo dmesg -T | grep -iE 'EDAC|Hardware Error|AER|Bus Error|out of memory|blocked for' | tail -n 40")


@check("host.kernel", probes=[KERNEL_LOG])
def kernel(
    node: NodeView, *, window: Duration = 86400, max_corrected_memory: int = 10, max_corrected_pcie: int = 100
) -> Outcomes:
    """The kernel has logged no memory, CPU or PCIe errors, OOM kills or hung tasks.

    An uncorrected memory error or machine check, or a fatal PCIe error, fails within `window` and warns after it. The
    rest warn, and only within `window`: errors that the kernel contained, a node-wide OOM kill, a hung task, and more
    corrected errors on one device than `max_corrected_memory` or `max_corrected_pcie`. A job that is killed at its
    own cgroup's limit is no fault of the node.
    """
    events = node.read(KERNEL_LOG)
    recent = folded(event for event in events if event.within(window, node))

    def hardware(kind: Kind, limit: int) -> Iterator[Result]:
        for device in sorted({event.device for event in events if event.kind is kind}):
            ever, lately = ([e for e in some if (e.kind, e.device) == (kind, device)] for some in (events, recent))
            yield from _judge_device(folded(ever), lately, limit)

    dimms = list(hardware(Kind.EDAC, max_corrected_memory))
    yield from dimms
    for machine_check in hardware(Kind.MCE, max_corrected_memory):
        # A bad DIMM is logged both ways, and only EDAC names it.
        if all(machine_check.status.rank > dimm.status.rank for dimm in dimms):
            yield machine_check
    yield from hardware(Kind.AER, max_corrected_pcie)
    for event in recent:
        if event.kind in SOFTWARE and event.detail != "cgroup":
            summary, action, advice = SOFTWARE[event.kind]
            subject = event.kind.value
            yield warn(summary, action=action, subject=subject, observed=event.count, advice=advice, command=COMMAND)
    yield ok("no hardware errors, OOM kills or hung tasks in the kernel log")


def _judge_device(ever: list[Event], lately: list[Event], limit: int) -> Iterator[Result]:
    errors, noun, advice = HARDWARE[ever[0].kind]
    harmless = CORRECTED + CONTAINED
    rules = (
        (fail, f"uncorrected {errors}", [e for e in lately if e.detail not in harmless]),
        (warn, f"uncorrected {errors} earlier in this boot", [e for e in ever if e.detail not in harmless]),
        (warn, f"{errors} that the kernel contained", [e for e in lately if e.detail in CONTAINED]),
        (warn, f"many corrected {errors}", [e for e in lately if e.detail in CORRECTED and e.count > limit]),
    )
    for verdict, summary, found in rules:
        if found:
            count = max(event.count for event in found)  # not the sum: one error is logged in several forms
            subject = f"{noun} {found[0].device}".strip()
            yield verdict(
                summary, action=Action.INSPECT_HARDWARE, subject=subject, observed=count, advice=advice, command=COMMAND
            )
            return
