"""Memory, CPU, PCIe and network adapter errors in the kernel log, and the kernel's own troubles."""

import re
from collections import Counter
from collections.abc import Iterator

from rackvet.api import Action, Component, Duration, Measure, NodeView, Outcomes, Result, check, fail, ok, on_node, warn
from rackvet_checks.sources.kernel_log import KERNEL_LOG, Event, earlier_boots, folded, keep, this_boot
from rackvet_checks.sources.kernel_patterns import (
    ADAPTER_AILING,
    ADAPTER_CRASHED,
    ADAPTER_RECOVERED,
    CABLE_ERROR,
    DRIVER_LOADED,
    NO_GPU_FOUND,
    Kind,
)

CORRECTED = ("CE", "Machine check events logged", "corrected", "Corrected", "Correctable")
CONTAINED = (
    *("recoverable", "Uncorrected (Non-Fatal)", "Uncorrectable (Non-Fatal)"),
    "containment event",  # a PCIe port cut its link, as it also does when a drive is pulled
    *("Recovered", "Delayed"),  # a bad page of memory was taken out of use
)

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
        "Find the device with `lspci -vv -s ADDRESS`, and compare LnkSta with LnkCap. Errors that survive a power "
        "cycle mean a badly seated or failing card, riser or tray: call the vendor.",
    ),
}
UNLOCKED_BY = 300  # seconds after a boot
PARTS = {Kind.EDAC: "dimm", Kind.AER: "pci"}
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
    Kind.KERNEL_BUG: (
        "the kernel had an oops, a panic or a lockup",
        Action.WATCH,
        "The stack trace after the message names the module. After an oops, drain the node and reboot it. If the "
        "module is NVIDIA's, first run `sudo nvidia-bug-report.sh` for the vendor.",
    ),
    Kind.DISK: (
        "a drive or its file system gave errors",
        Action.INSPECT_HARDWARE,
        "The message names the device. Look at it with `smartctl -a`, and at its array in /proc/mdstat. If `nvme "
        "list-subsys` shows that it is across the network, look at the storage server instead.",
    ),
    Kind.OVER_FABRICS: (
        "an NVMe volume across the network gave errors",
        Action.WATCH,
        "It is no drive of this node. Look at its paths with `nvme list-subsys`, and at the storage server.",
    ),
    Kind.DRIVER_LOAD: (
        "the NVIDIA driver found no GPU to take, and did not load",
        Action.FIX_CONFIG,
        "`lspci -k -d 10de:` shows the GPUs and the driver that holds each. Blacklist nouveau if it is that one. "
        "vfio-pci is right only on a host that passes its GPUs to virtual machines.",
    ),
    Kind.MISMATCH: (
        "a program's NVIDIA libraries did not match the loaded driver",
        Action.FIX_CONFIG,
        "If `nvidia-smi` fails too, the driver was upgraded: reboot. If not, a container brought its own libraries.",
    ),
}
_WORDS = "EDAC|error|AER|DPC|BUG|lockup|stall|nvme|XFS|fail|NVRM|mismatch|of memory|blocked for"
COMMAND = on_node(f"sudo dmesg -T | grep -iE '{_WORDS}' | tail -40")
ADAPTER_ADVICE = (
    "Drain the node and power-cycle it if the adapter's ports are down. If it happens again, check the adapter's "
    "cooling and firmware version, and send the vendor the kernel log."
)
CABLE_ADVICE = "Reseat the cable or its optics, and replace it if the error comes back."


@check("host.kernel", probes=[KERNEL_LOG])
def kernel(
    node: NodeView, *, window: Duration = 86400, max_corrected_memory: int = 10, max_corrected_pcie: int = 100
) -> Outcomes:
    """The kernel has logged no memory, CPU, PCIe or network adapter errors, OOM kills or hung tasks.

    An uncorrected memory error or machine check, or a fatal PCIe error, fails within `window` and warns after it
    [uncorrected]. So does a crash of an mlx5 adapter's firmware that the driver did not recover from [adapter-crashed].
    Both hold even when the log has dropped the line. The rest warn, and only within `window`: errors that the kernel
    contained [contained], an adapter's other errors [adapter-error] and those of its cable [cable-error], a node-wide
    OOM kill [oom], a hung task [hung-task], an oops, a lockup or an RCU stall [kernel-bug], errors of an NVMe drive,
    its array or its file system [disk-error], those of a volume that the log shows to be across the network
    [over-fabrics], and more corrected errors on one device than `max_corrected_memory` or `max_corrected_pcie`
    [many-corrected]. A job that is killed at its own cgroup's limit is no fault of the node, nor is a read that a
    drive refuses in the first five minutes of a boot, as a self-encrypting one does until it is unlocked.

    Two things warn only in a saved log, since on a node gpu.driver tells: NVIDIA libraries that the driver refused
    [driver-mismatch], and a driver that could take no GPU and did not load later [driver-not-loaded].
    """
    events = earlier_boots(node, *HARDWARE) + this_boot(node, *HARDWARE, *SOFTWARE, Kind.MLX5)
    yield from keep(node, filter(_outlasts_the_log, events))
    recent = folded(event for event in events if event.within(window, node))

    def by_device(kind: Kind) -> Iterator[tuple[list[Event], list[Event]]]:
        for device in sorted({event.device for event in events if event.kind is kind}):
            ever, lately = ([e for e in some if (e.kind, e.device) == (kind, device)] for some in (events, recent))
            yield folded(ever), lately

    def hardware(kind: Kind, limit: int) -> list[Result]:
        return [result for ever, lately in by_device(kind) if (result := _judge_device(ever, lately, limit))]

    dimms = hardware(Kind.EDAC, max_corrected_memory)
    yield from dimms
    for machine_check in hardware(Kind.MCE, max_corrected_memory):
        # A bad DIMM is logged both ways, and only EDAC names it.
        if all(machine_check.status.rank > dimm.status.rank for dimm in dimms):
            yield machine_check
    yield from hardware(Kind.AER, max_corrected_pcie)
    yield from filter(None, (_judge_adapter(ever, lately) for ever, lately in by_device(Kind.MLX5)))
    for kind, count in _troubles(node, events, window).items():
        (summary, action, advice), name = SOFTWARE[kind], kind.value
        yield warn(summary, code=name, action=action, subject=name, observed=count, advice=advice, command=COMMAND)
    yield Measure(None, {"corrected_memory_errors": sum(e.count for e in node.read(KERNEL_LOG) if e.detail == "CE")})
    yield ok("no hardware errors, OOM kills or hung tasks in the kernel log")


def _troubles(node: NodeView, events: list[Event], window: float) -> Counter[Kind]:
    """How often the log tells of each kind in SOFTWARE."""
    remote = {event.code for event in events if event.kind is Kind.OVER_FABRICS}
    harmless = {Kind.OVER_FABRICS, Kind.DRIVER_LOAD, *([Kind.MISMATCH] if node.now else [])}
    counts: Counter[Kind] = Counter()
    for event in (event for event in events if event.kind in SOFTWARE and event.within(window, node)):
        controller = re.search(r"nvme(?:\d+c)?(\d+)", event.message)
        if event.kind is Kind.DISK and controller and controller[1] in remote:
            counts[Kind.OVER_FABRICS] += event.count
        elif not (event.kind in harmless or event.detail == "cgroup" or _may_be_a_locked_drive(event)):
            counts[event.kind] += event.count
    tries = [event for event in events if event.kind is Kind.DRIVER_LOAD]
    fine = (DRIVER_LOADED,) if node.profile["gpus"] else (DRIVER_LOADED, NO_GPU_FOUND)
    if tries and not node.now and tries[-1].detail not in fine:
        counts[Kind.DRIVER_LOAD] = tries[-1].count
    return counts


def _may_be_a_locked_drive(event: Event) -> bool:
    """A self-encrypting drive refuses every read until a service has unlocked it. host.nvme finds one that is bad."""
    at_boot = (event.last.since_boot or UNLOCKED_BY) < UNLOCKED_BY
    return event.kind is Kind.DISK and at_boot and "critical medium" in event.message and "READ" in event.message


def _says(event: Event, *patterns: str) -> bool:
    return event.kind is Kind.MLX5 and any(re.fullmatch(pattern, event.detail) for pattern in patterns)


def is_adapter_error(event: Event) -> bool:
    """Not a link that went down or a cable that was pulled, which a healthy adapter logs too."""
    return _says(event, ADAPTER_CRASHED, ADAPTER_AILING, CABLE_ERROR)


def is_adapter_recovery(event: Event) -> bool:
    return _says(event, ADAPTER_RECOVERED)


def _outlasts_the_log(event: Event) -> bool:
    is_uncorrected = event.kind in HARDWARE and event.detail not in CORRECTED + CONTAINED
    return is_uncorrected or _says(event, ADAPTER_CRASHED, ADAPTER_RECOVERED)


def _judge_device(ever: list[Event], lately: list[Event], limit: int) -> Result | None:
    kind, device = ever[0].kind, ever[0].device
    errors, noun, advice = HARDWARE[kind]
    subject = f"{noun} {device}".strip()
    many = [event for event in lately if event.detail in CORRECTED and event.count > limit]
    for verdict, code, summary, found in (
        (fail, "uncorrected", f"uncorrected {errors}", [*filter(_outlasts_the_log, lately)]),
        (warn, "uncorrected", f"uncorrected {errors} earlier in this boot", [*filter(_outlasts_the_log, ever)]),
        (warn, "contained", f"{errors} that the kernel contained", [e for e in lately if e.detail in CONTAINED]),
        (warn, "many-corrected", f"many corrected {errors}", many),
    ):
        if found:
            return verdict(
                summary,
                code=code,
                action=Action.INSPECT_HARDWARE,
                component=Component(PARTS[kind], subject, address=device) if device else None,
                subject=subject,
                observed=max(event.count for event in found),  # not the sum: one error is logged in several forms
                advice=advice,
                command=COMMAND,
            )
    return None


def _judge_adapter(ever: list[Event], lately: list[Event]) -> Result | None:
    turns = [*filter(_outlasts_the_log, ever)]
    crash = turns[-1:] if turns and not is_adapter_recovery(turns[-1]) else []
    fresh_crash = [event for event in lately if crash and event.key == crash[0].key]
    errors = [event for event in lately if _says(event, ADAPTER_CRASHED, ADAPTER_AILING)]
    cable = [event for event in lately if _says(event, CABLE_ERROR)]
    for verdict, code, summary, action, found in (
        (fail, "adapter-crashed", "the adapter's firmware has crashed", Action.REBOOT, fresh_crash),
        (warn, "adapter-crashed", "the adapter's firmware crashed earlier in this boot", Action.WATCH, crash),
        (warn, "adapter-error", "the adapter has reported an error", Action.WATCH, errors),
        (warn, "cable-error", "the adapter has reported a cable error", Action.CHECK_FABRIC, cable),
    ):
        if found:
            return verdict(
                summary,
                code=code,
                action=action,
                component=Component("adapter", f"adapter {found[0].device}", address=found[0].device),
                observed=", ".join(event.detail for event in found),
                advice=CABLE_ADVICE if found is cable else ADAPTER_ADVICE,
                command=on_node("sudo dmesg -T | grep mlx5_core | tail -n 40"),
                explains=("ib.ports",) if verdict is fail else (),
            )
    return None
