"""The kernel messages that matter, and the time stamps in front of them.

Python and the node's awk both use these, so keep to what mawk knows: no \\d, {n}, (?:) or lazy repeats. awk takes the
longest alternative and Python the first, so put the longer one first.
"""

from enum import Enum


class Kind(str, Enum):
    XID = "xid"
    OFF_THE_BUS = "off-the-bus"  # said without an Xid
    GPU_UUID = "gpu-uuid"
    GPU_SERIAL = "gpu-serial"
    SXID = "sxid"
    EDAC = "edac"
    MCE = "mce"
    AER = "aer"
    MLX5 = "mlx5"
    OOM = "oom"
    HUNG_TASK = "hung-task"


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
        rf"[A-Za-z]+ +[0-9]+ {_CLOCK}(\.[0-9]+)?",
        f"[A-Za-z]+ [-0-9]+ {_CLOCK} [^ ]+",
        r"[0-9]+\.[0-9]+",
    )
)
_LEVEL = "([a-z0-9]+ *:[a-z]+ *: |<[0-9]+>)?"
_KMSG = "[0-9]+,[0-9]+,[0-9]+,[-c+][^; ]*;"
_CALLER = r"( ?\[ *[TC][0-9]+\])?"
STAMP = f"(({_JOURNAL}) ([^ :]+ )?kernel: ({_SECONDS})?|{_LEVEL}({_DMESG})|{_KMSG}){_CALLER} *"

# Where the message starts in a line whose prefix is none of those.
DRIVER_MESSAGE = "NVRM: |nvidia-nvswitch"

# One message over three lines, of which only the first has the address.
LOST_GPU_OPENING = "NVRM: The NVIDIA GPU "
LOST_GPU_CLOSING = "NVRM: fallen off the bus"

_SLOT = "[0-9a-fA-F]+:[0-9a-fA-F]+:[0-9a-fA-F]+"
_ADDRESS = rf"{_SLOT}\.[0-7]"
_XID = rf"NVRM: Xid \((PCI:)?(?P<device>{_SLOT})[^)]*\): "
_AER_SEVERITY = r"(?P<detail>Correct(ed|able)|Uncorrect(ed|able) \((Non-)?Fatal\))"

# Each is matched at the start of the message, since a job can put any text into the middle of one. The greedy `.*`
# passes over a process name for the same reason.
MESSAGES = (
    (Kind.XID, rf"{_XID}(?P<code>154),.* to 0x[0-9a-f]+ \((?P<detail>[A-Za-z0-9 ]+)\)"),
    (Kind.XID, rf"{_XID}(?P<code>14[4-9]|150),.* (?P<detail>(Fatal|Nonfatal) +XC[^(]*\(0x[0-9a-f]+) "),
    (Kind.XID, f"{_XID}(?P<code>[0-9]+),"),
    (Kind.XID, "NVRM: Xid"),  # cut off, or in a form that is new
    (Kind.OFF_THE_BUS, f"NVRM: (The NVIDIA )?GPU (at )?(PCI:)?(?P<device>{_SLOT}).*fallen off the bus"),
    (Kind.OFF_THE_BUS, LOST_GPU_CLOSING),
    (Kind.GPU_UUID, f"NVRM: GPU at PCI:(?P<device>{_SLOT}): (?P<detail>GPU-[-0-9a-f]+)"),
    (Kind.GPU_SERIAL, f"NVRM: GPU (?P<device>{_ADDRESS}): GPU serial number is (?P<detail>[0-9]+)"),
    (
        Kind.SXID,
        rf"nvidia-nvswitch[0-9]*: SXid \(PCI:(?P<device>{_ADDRESS})\): (?P<code>[0-9]+),"
        "( (?P<detail>Fatal|Non-fatal))?",
    ),
    (Kind.SXID, "nvidia-nvswitch[0-9]*: SXid"),
    (Kind.EDAC, "EDAC MC[0-9]+: (?P<times>[0-9]+) (?P<detail>[CU]E) (([^(]* )?on (?P<device>[^(]+))?"),
    (Kind.MCE, r"mce: \[Hardware Error\]: (?P<detail>Machine check events logged)"),
    (Kind.MCE, r"mce: \[Hardware Error\]: CPU [0-9]+: (?P<detail>Machine Check Exception)"),
    (Kind.MCE, "mce: (?P<detail>Uncorrected hardware memory error)"),
    (Kind.MCE, r"[{][0-9]+[}]\[Hardware Error\]: event severity: (?P<detail>corrected|recoverable|fatal)"),
    (Kind.AER, f"[^ ]+ (?P<device>{_ADDRESS}): (AER: )?PCIe Bus Error: severity={_AER_SEVERITY}"),
    (
        Kind.AER,
        f"[^ ]+ {_ADDRESS}: AER: (Multiple )?{_AER_SEVERITY} error (message )?(?P<code>received)(:| from) "
        f"(?P<device>{_ADDRESS})",
    ),
    (
        Kind.MLX5,
        f"mlx5_core (?P<device>{_ADDRESS})[: ].*(?P<detail>Cable error, [A-Za-z ]*[a-z]|Cable unplugged|Link down"
        "|Fatal error [0-9]+ detected|health compromised)",
    ),
    (Kind.OOM, "Out of memory[^:]*: Kill"),
    (Kind.OOM, "Memory (?P<detail>cgroup) out of memory[^:]*: Kill"),
    (Kind.HUNG_TASK, "INFO: task .* blocked for more than"),
)

# The parts of those that differ from one repeat to the next.
VARYING = "pid[= ][0-9]+|^[{][0-9]+[}]|task .* blocked"
