"""The kernel messages that matter, and the time stamps in front of them.

Python and the node's awk both use these, so keep to what mawk knows: no \\d, {n}, (?:) or lazy repeats. awk takes the
longest alternative and Python the first, so put the longer one first.
"""

import re
from enum import Enum


class Kind(str, Enum):
    XID = "xid"
    OFF_THE_BUS = "off-the-bus"  # said without an Xid
    GPU_FAULT = "gpu-fault"  # any other trouble that has no Xid
    GPU_UUID = "gpu-uuid"
    GPU_SERIAL = "gpu-serial"
    SXID = "sxid"
    SWITCH_FAULT = "switch-fault"  # an NVSwitch that did not start
    EDAC = "edac"
    MCE = "mce"
    AER = "aer"
    MLX5 = "mlx5"
    OOM = "oom"
    HUNG_TASK = "hung-task"
    KERNEL_BUG = "kernel-bug"
    DISK = "disk-error"
    OVER_FABRICS = "over-fabrics"  # no error: it shows that an NVMe controller is across the network
    MISMATCH = "driver-mismatch"
    DRIVER_LOAD = "driver-not-loaded"  # each try, whose detail says how it went


_CLOCK = "[0-9]+:[0-9]+:[0-9]+"
_SECONDS = r"\[[ <+]*[0-9]+\.[0-9]+[ <>0-9.]*\]"
_DMESG = "|".join(
    (
        _SECONDS,
        rf"\[[^]]* {_CLOCK} [0-9]+( <[ 0-9.]+>)?\]",  # --ctime, in any language
        r"\[[A-Za-z]+ ?[0-9]+ [0-9]+:[0-9]+\]",  # --reltime
        f"[-0-9]+T{_CLOCK},[0-9]+[-+][0-9:]+",  # --time-format iso
    )
)
_JOURNAL = "|".join(
    (
        _SECONDS,
        f"[-0-9]+T{_CLOCK}[-+0-9:.Z]*",
        rf"[^ ]+ +[0-9]+ {_CLOCK}(\.[0-9]+)?",
        f"[A-Za-z]+ [-0-9]+ {_CLOCK} [^ ]+",
        r"[0-9]+\.[0-9]+",
    )
)
_LEVEL = "([a-z0-9]+ *:[a-z]+ *: |<[0-9]+>)?"
_KMSG = "[0-9]+,[0-9]+,[0-9]+,[-c+][^; ]*;"
_CALLER = r"( ?\[ *[TC][0-9]+\])?"
STAMP = f"(({_JOURNAL}) ([^ :]+ )?kernel: ({_SECONDS})?|{_LEVEL}({_DMESG})|{_KMSG}){_CALLER}[ \t]*"

# Only the kernel's log has these.
KERNELS_OWN = (
    "^Linux version [0-9]|:[0-9][0-9][-+0-9:.Z]* +([-_.a-zA-Z0-9]+ +)?kernel: "
    r'|_TRANSPORT[" :=]+kernel|"dmesg": *\['
)

KERNEL_BUG = (
    "BUG: (kernel NULL pointer|unable to handle)|Unable to handle kernel |kernel BUG at |Kernel panic - not syncing"
    "|Oops: general protection|general protection fault[,:] |NMI watchdog: (BUG: soft|Watchdog detected hard)"
    "|watchdog: (BUG: soft|Watchdog detected hard)"
    "|rcu: INFO: rcu_[a-z]+ (self-)?detected stalls? on CPU|INFO: rcu_[a-z]+ (self-)?detected stalls? on CPU"
)
# Not the errors of other block devices, which a BMC's virtual drives and a job's images give on healthy nodes.
_NVME = "nvme[0-9]+(c[0-9]+)?"
DISK_ERROR = (
    "nvme nvme[0-9]+: (controller is down|Device not ready; aborting|Removing after probe failure)"
    f"|blk_update_request: (I/O|critical medium) error, dev {_NVME}|I/O error, dev {_NVME}"
    f"|critical medium error, dev {_NVME}|EXT4-fs error [(]device ({_NVME}|md|dm)|md/raid[0-9]*:[^ ]+ Disk failure on"
    f"|XFS [(]({_NVME}|md|dm)[^)]*[)]: ((metadata|[Ll]og|Metadata) I/O [Ee]rror|Metadata (corruption|CRC error)"
    "|Corruption (of|detected)|Internal error|Filesystem has been shut down)"
)
_OVER_FABRICS = "new ctrl: NQN|Reconnecting in|starting error recovery|NVME-FC"
DRIVER_LOADED, NO_GPU_FOUND = "loading NVIDIA", "No NVIDIA GPU found"

# Every message opens with one of these, but for PCIe errors, which have their device in front. Each starts with a plain
# letter, not a group, which makes Python's search several times faster.
FIRST_WORDS = (
    r"NVRM: |Xid \(|SXid \(|nvidia-nvswitch|EDAC MC|mce: |[{][0-9]+[}]\[Hardware|mlx5_core |Out of memory"
    f"|nvidia [0-9a-f]+:|Memory cgroup out|INFO: task |{KERNEL_BUG}|{DISK_ERROR}|nvme nvme"
    "|nvidia: probe|mlx5_core: probe|nvidia-modeset: ERROR|Memory failure: |MCE: Killing"
)
PCIE_WORDS = ": AER: |: PCIe Bus Error|: DPC: "
OPENING = f"{FIRST_WORDS}|{PCIE_WORDS}"

# Text behind one of these is a file's or a process's name, which a job can choose. A path counts only within another
# message, since a label can end in one too.
QUOTING = (
    r"audit: type=|audit\(|apparmor=|\]: segfault|traps: |COMMAND=|(Comm: |name=|process [0-9]+ \()$"
    r"|([0-9]\]|kernel:) +[^ ]+ .*/[^ :/]+/$"
)

# One message over three lines, of which only the first has the address.
LOST_GPU_OPENING = "NVRM: The NVIDIA GPU "
LOST_GPU_CLOSING = "NVRM: fallen off the bus"

_SLOT = "[0-9a-fA-F]+:[0-9a-fA-F]+:[0-9a-fA-F]+"
_ADDRESS = rf"{_SLOT}\.[0-7]"
_XID = rf"(NVRM: )?Xid \((PCI:)?(?P<device>{_SLOT})[^)]*\): "
_AER_SEVERITY = r"(?P<detail>Correct(ed|able)|Uncorrect(ed|able) \((Non-)?Fatal\))"
_DRIVER = "[-a-zA-Z0-9_]+"
_GPU_FAULTS = (  # xids.yml has their classes
    "RmInitAdapter failed|rm_init_adapter failed|probe routine failed|None of the NVIDIA devices were initialized"
    "|I/O region assigned to your NVIDIA device is invalid|does not have the necessary power cables"
    "|uvm encountered global fatal error|Failed to update Rx Detect Link mask|GPU likely needs to be reset"
    "|GPU lost from the bus|Check failed: Reset required"
    "|failed to wait for GFW boot complete|Cannot initialize GSP firmware RM|unexpected WPR2 already up"
    "|requires use of the NVIDIA open kernel modules|installed in this system is not supported"
    "|with non-zero usage count"
)
# Not its errors about monitors, which say nothing of the GPU.
_DISPLAY_FAULTS = "Error while waiting for GPU progress|Idling display engine timed out|Failed to query display engine"

ADAPTER_CRASHED = (
    "Fatal error [0-9]+ detected|health compromised|PCI slot is unavailable|health recovery failed"
    "|health recovery flow aborted"
)
ADAPTER_RECOVERED = "health recovery succeeded|health revovery succeded"  # so spelt in older kernels
# Not "insufficient power on the PCIe slot", which healthy machines log at every boot.
ADAPTER_AILING = (
    "Health issue observed|synd 0x[0-9a-f]+: [a-zA-Z][a-zA-Z ]*[a-z]|High temperature on sensors"
    "|Will cause a leak of a command resource|mlx5_init_one failed|mlx5_load_one failed"
    "|pre-initializing state, aborting|probe with driver mlx5_core failed|TX timeout detected|mlx5_pci_err_detected"
    "|probe of [0-9a-f:.]+ failed"
)
CABLE_ERROR = "Cable error, [A-Za-z ]*[a-z]"

# The greedy `.*` passes over a process name, which a job can choose.
MESSAGES = (
    (Kind.XID, rf"{_XID}(?P<code>154),.* to 0x[0-9a-f]+ \((?P<detail>[A-Za-z0-9 ]+)\)"),
    (Kind.XID, rf"{_XID}(?P<code>14[4-9]|150),.* (?P<detail>(Fatal|Nonfatal) +XC[^(]*\(0x[0-9a-f]+) "),
    (Kind.XID, f"{_XID}(?P<code>45),.* caused by previous Xid (?P<detail>[0-9]+)"),
    (Kind.XID, f"{_XID}(?P<code>[0-9]+),"),
    (Kind.XID, "NVRM: Xid"),  # cut off, or in a form that is new
    (Kind.OFF_THE_BUS, f"NVRM: (The NVIDIA )?GPU (at )?(PCI:)?(?P<device>{_SLOT}).*fallen off the bus"),
    (Kind.OFF_THE_BUS, LOST_GPU_CLOSING),
    (
        Kind.GPU_FAULT,
        f"NVRM: (GPU |Rate limiting .* PCI:|Attempting to remove device )(?P<device>{_SLOT})"
        f".*(?P<detail>{_GPU_FAULTS})",
    ),
    (Kind.GPU_FAULT, f"nvidia (?P<device>{_ADDRESS}): .*(?P<detail>(device|config space) inaccessible|giving up)"),
    (Kind.GPU_FAULT, f"nvidia (?P<device>{_ADDRESS}): probe with driver nvidia (?P<detail>failed with error)"),
    (Kind.GPU_FAULT, f"nvidia: probe of (?P<device>{_ADDRESS}) (?P<detail>failed with error)"),  # in older kernels
    (Kind.GPU_FAULT, f"NVRM: .*(?P<detail>{_GPU_FAULTS})"),
    (Kind.GPU_FAULT, f"nvidia-modeset: ERROR: GPU:[0-9]+: (?P<detail>{_DISPLAY_FAULTS})"),
    (
        Kind.DRIVER_LOAD,
        f"NVRM: (?P<detail>{DRIVER_LOADED}|{NO_GPU_FOUND}|No NVIDIA (devices|graphics adapter) probed"
        "|The NVIDIA probe routine was not called)",
    ),
    (Kind.GPU_UUID, f"NVRM: GPU at PCI:(?P<device>{_SLOT}): (?P<detail>GPU-[-0-9a-f]+)"),
    (Kind.GPU_SERIAL, f"NVRM: GPU (?P<device>{_ADDRESS}): GPU serial number is (?P<detail>[0-9]+)"),
    (
        Kind.SXID,
        rf"(nvidia-nvswitch[0-9]*: )?SXid \(PCI:(?P<device>{_ADDRESS})\): (?P<code>[0-9]+),"
        "( (?P<detail>Fatal|Non-fatal))?",
    ),
    (Kind.SXID, "nvidia-nvswitch[0-9]*: SXid"),
    (Kind.SWITCH_FAULT, "nvidia-nvswitch[0-9]+: Failed to (register device|initialize (device|interrupt))"),
    (Kind.SWITCH_FAULT, f"nvidia-nvswitch: probe of (?P<device>{_ADDRESS}) failed"),
    (Kind.SWITCH_FAULT, f"nvidia-nvswitch (?P<device>{_ADDRESS}): probe with driver nvidia-nvswitch failed"),
    (Kind.EDAC, "EDAC MC[0-9]+: (?P<times>[0-9]+) (?P<detail>[CU]E) (([^(]* )?on (?P<device>[^(]+))?"),
    (Kind.MCE, r"mce: \[Hardware Error\]: (?P<detail>Machine check events logged)"),
    (Kind.MCE, r"mce: \[Hardware Error\]: CPU [0-9]+: (?P<detail>Machine Check Exception)"),
    (Kind.MCE, "mce: (?P<detail>Uncorrected hardware memory error)"),
    (Kind.MCE, r"[{][0-9]+[}]\[Hardware Error\]: event severity: (?P<detail>corrected|recoverable|fatal)"),
    (Kind.MCE, "Memory failure: 0x[0-9a-f]+: recovery action for [^:]*: (?P<detail>Recovered|Delayed|Failed|Ignored)"),
    (Kind.MCE, "(Memory failure: 0x[0-9a-f]+|MCE): (Sending SIGBUS|Killing).* (?P<detail>hardware memory corruption)"),
    (Kind.AER, f"{_DRIVER} (?P<device>{_ADDRESS}): DPC: (containment event, [^ ]+ )?(?P<detail>ERR_FATAL)"),
    (Kind.AER, f"{_DRIVER} (?P<device>{_ADDRESS}): DPC: (?P<detail>containment event)"),
    (Kind.AER, f"{_DRIVER} (?P<device>{_ADDRESS}): (AER: )?PCIe Bus Error: severity={_AER_SEVERITY}"),
    (
        Kind.AER,
        f"{_DRIVER} {_ADDRESS}: AER: (Multiple )?{_AER_SEVERITY} error (message )?(?P<code>received)(:| from) "
        f"(?P<device>{_ADDRESS})",
    ),
    (
        Kind.MLX5,
        f"mlx5_core (?P<device>{_ADDRESS}).* (?P<detail>{ADAPTER_CRASHED}|{ADAPTER_RECOVERED}|{ADAPTER_AILING}"
        f"|{CABLE_ERROR}|Cable unplugged|Link down)",
    ),
    (Kind.MLX5, f"mlx5_core: (?P<detail>probe of (?P<device>{_ADDRESS}) failed)"),
    (Kind.OOM, "Out of memory[^:]*: Kill"),
    (Kind.OOM, "Memory (?P<detail>cgroup) out of memory[^:]*: Kill"),
    (Kind.HUNG_TASK, "INFO: task .* blocked for more than"),
    (Kind.KERNEL_BUG, KERNEL_BUG),
    (Kind.DISK, DISK_ERROR),
    (Kind.OVER_FABRICS, f"nvme nvme(?P<code>[0-9]+): ({_OVER_FABRICS})"),
    (Kind.MISMATCH, "NVRM: API mismatch|nvidia-nvswitch: Version mismatch"),
)
ANY_MESSAGE = re.sub(r"\?P<\w+>", "", "|".join(pattern for _, pattern in MESSAGES))
ANY_XID = re.sub(r"\?P<\w+>", "", "|".join(pattern for kind, pattern in MESSAGES if kind is Kind.XID))

# The parts of those that differ from one repeat to the next.
VARYING = "pid[= ][0-9]+|^[{][0-9]+[}]|task .* blocked|, .* caused by|failure: 0x[0-9a-f]+|(SIGBUS|Killing).* due to"
