"""The kernel log, as dmesg and journalctl print it."""

from collections.abc import Iterator

from rackvet_sim.node import FAULTY_GPU, Fault, SimNode

LAST = True

FAULTS = [
    Fault("xid-79", "one GPU has fallen off the bus", "gpu.xid", implies=("gpu-missing",)),
    Fault("xid-119", "one GPU's GSP firmware has stopped answering", "gpu.xid"),
    Fault("xid-application", "a job made an illegal memory access on one GPU", "gpu.xid", "warn"),
    Fault("gpu-init-failed", "the driver could not start one GPU", "gpu.xid", implies=("gpu-missing",)),
    Fault("sxid-fatal", "an NVSwitch has logged a fatal link error", "nvswitch.errors"),
    Fault("dimm-errors", "a DIMM has had an uncorrected error", "host.kernel"),
    Fault("pcie-errors", "one GPU's PCIe link has many corrected errors", "host.kernel", "warn"),
    Fault("adapter-crashed", "a network adapter's firmware has crashed", "host.kernel"),
    Fault("oom-kill", "the node ran out of memory", "host.kernel", "warn"),
    Fault("hung-task", "a process was blocked in the kernel for minutes", "host.kernel", "warn"),
    Fault("rebooted", "the node has just rebooted", "host.reboot", "warn", runs_to_show=2),
]
# rackvet remembers what a kernel has logged, so mending one of these takes a reboot.
LASTS_UNTIL_REBOOT = {fault.name for fault in FAULTS} - {"rebooted"} | {"xid-149-peer", "switch-tray-down"}


def _boot_messages(node: SimNode) -> Iterator[str]:
    """With the look-alikes of trouble that a healthy machine logs."""
    yield "Linux version 5.15.0-1063-nvidia (builder@build) #64-Ubuntu SMP"
    yield "EDAC MC: Ver: 3.0.0"
    yield from (f"pcieport 0000:{bus:02x}:01.0: AER: enabled with IRQ {bus + 100}" for bus in range(16, 208, 24))
    yield f"NVRM: loading NVIDIA UNIX Open Kernel Module for {node.model.architecture}  {node.driver}"
    yield from (f"nvidia-nvswitch{number}: open (major=510)" for number in range(node.model.nvswitches_on_pci))
    yield "Memory cgroup out of memory: Killed process 40112 (python3) total-vm:90211844kB, anon-rss:66903120kB"


def _fault_messages(node: SimNode) -> dict[str, list[str]]:
    gpu = node.gpus[FAULTY_GPU]
    slot = f"PCI:{gpu.address.removesuffix('.0')}"
    named = f"NVRM: GPU at {slot}: {gpu.uuid}"
    xid = f"NVRM: Xid ({slot}):"
    sxid = "nvidia-nvswitch1: SXid (PCI:0000:08:00.0): 20034,"
    adapter = "mlx5_core 0000:5b:00.0:"
    return {
        "xid-79": [
            named,
            f"{xid} 79, GPU has fallen off the bus.",
            f"NVRM: GPU {gpu.address}: GPU has fallen off the bus.",
            f"NVRM: GPU {gpu.address}: GPU serial number is {gpu.serial}.",
        ],
        "xid-119": [named] + [f"{xid} 119, pid=5120, name=python3, Timeout waiting for RPC response from GSP!"] * 3,
        "xid-application": [
            named,
            f"{xid} 31, pid=5120, name=python3, Ch 00000010, MMU Fault: ENGINE GRAPHICS faulted @ 0x7f00_00000000",
        ],
        "gpu-init-failed": [
            f"NVRM: GPU {gpu.address}: RmInitAdapter failed! (0x24:0x72:1500)",
            f"NVRM: GPU {gpu.address}: rm_init_adapter failed, device minor number {FAULTY_GPU}",
        ],
        "adapter-crashed": [
            f"{adapter} poll_health:825:(pid 0): device's health compromised - reached miss count",
            f"{adapter} print_health_info:444:(pid 0): synd 0x7: irisc not responding",
        ],
        "sxid-fatal": [f"{sxid} Fatal, Link 12 LTSSM Fault Up", f"{sxid} Severity 1 Engine instance 12"],
        "dimm-errors": ["EDAC MC2: 1 UE memory read error on CPU_SrcID#0_MC#2_Chan#1_DIMM#0 (channel:1 slot:0)"],
        "pcie-errors": [f"nvidia {gpu.address}: PCIe Bus Error: severity=Corrected, type=Physical Layer"] * 240,
        "oom-kill": ["Out of memory: Killed process 51877 (python3) total-vm:2301184512kB, anon-rss:2049310720kB"],
        "hung-task": ["INFO: task python3:51877 blocked for more than 120 seconds."],
    }


def log_lines(node: SimNode) -> list[tuple[str, str]]:
    """Each message with its stamp."""
    entries = [(node.booted + number / 4, text) for number, text in enumerate(_boot_messages(node))] + node.kernel_log
    for fault, messages in _fault_messages(node).items():
        if node.has(fault):
            entries += [(node.faults[fault], text) for text in messages]
    entries.sort(key=lambda entry: entry[0])
    return [(f"[{max(time - node.booted, 0):12.6f}]", text) for time, text in entries]


def install(node: SimNode) -> None:
    lines = log_lines(node)
    node.answer("dmesg", "", "".join(f"{stamp} {text}\n" for stamp, text in lines))
    node.answer("journalctl", "-k *", "".join(f"{stamp} {node.name} kernel: {text}\n" for stamp, text in lines))
