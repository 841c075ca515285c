"""Single messages, as a ticket quotes them and as a node's filter sends them."""

import pytest

from rackvet_checks.gpu.sxid import nvswitch_errors
from rackvet_checks.gpu.xid import gpu_xid
from rackvet_checks.host.kernel import kernel
from tests.support.judging import judge, view
from tests.support.kernel import dmesg, filtered, live

NOT_PROBED = "NVRM: No NVIDIA devices probed."
LOADED = "NVRM: loading NVIDIA UNIX x86_64 Kernel Module  570.86.10  Thu Jan 16 01:02:03 UTC 2025"
NO_GPU = "NVRM: No NVIDIA GPU found."
ADAPTER, PORT = "mlx5_core 0000:a1:00.0", "pcieport 0000:10:01.0"
BAD_PAGE = "Memory failure: 0x1f004: "
CONNECTED = 'nvme nvme4: new ctrl: NQN "nqn.2020-01.test:a", addr 192.0.2.1:4420'
WRITE = ", sector 8 op 0x1:(WRITE) flags 0x0 phys_seg 1 prio class 0"

# The messages, the finding in a saved log, and that on a node if it is another.
CASES = [
    (["nvidia-nvswitch0: Failed to initialize device : -12"], "fail init-failed", "warn init-failed"),
    (
        [
            "nvidia-nvswitch2: Failed to register device : -5",
            "nvidia-nvswitch: probe of 0000:07:00.0 failed with error -19",
        ],
        "fail init-failed",
        "warn init-failed",
    ),
    (
        ["nvidia-nvswitch 0000:07:00.0: probe with driver nvidia-nvswitch failed with error -19"],
        "fail init-failed",
        "warn init-failed",
    ),
    (["nvidia-nvswitch: Probing device 0000:07:00.0, Vendor Id = 0x10de, Device Id = 0x22a3, Class = 0x68000"], ""),
    ([NOT_PROBED], "warn driver-not-loaded", ""),
    (["NVRM: The NVIDIA probe routine was not called for 8 device(s)."], "warn driver-not-loaded", ""),
    ([LOADED, NOT_PROBED], "warn driver-not-loaded", ""),
    ([NOT_PROBED, NOT_PROBED, LOADED], ""),
    ([NO_GPU], ""),
    (["nvidia: probe of 0000:3b:00.0 failed with error -1"], "fail init-failed"),
    (
        [
            "nvidia 0000:3b:00.0: probe with driver nvidia failed with error -1",
            "NVRM: The NVIDIA probe routine failed for 1 device(s).",
        ],
        "fail init-failed",
    ),
    (["nvidia-modeset: ERROR: GPU:0: Error while waiting for GPU progress: 0x0000c67d:0 2:0:72:56"], "warn watch"),
    (["nvidia-modeset: WARNING: GPU:0: Unable to read EDID for display device DP-0"], ""),
    (["mlx5_core: probe of 0000:a1:00.0 failed with error -110"], "warn adapter-error"),
    ([f"{ADAPTER}: probe with driver mlx5_core failed with error -16"], "warn adapter-error"),
    ([f"{ADAPTER} ibp161s0: TX timeout detected"], "warn adapter-error"),
    ([f"{ADAPTER}: mlx5_pci_err_detected was called"], "warn adapter-error"),
    ([f"{PORT}: DPC: containment event, status:0x1f01 source:0x0000"], "warn contained"),
    ([f"{PORT}: DPC: containment event, status:0x1f03, ERR_NONFATAL received from 0000:11:00.0"], "warn contained"),
    ([f"{PORT}: DPC: containment event, status:0x1f05, ERR_FATAL received from 0000:11:00.0"], "fail uncorrected"),
    (
        [f"{PORT}: DPC: containment event, status:0x1f05 source:0x1100", f"{PORT}: DPC: ERR_FATAL detected"],
        "fail uncorrected",
    ),
    ([f"{PORT}: DPC: enabled with IRQ 30", f"{PORT}: DPC: error containment capabilities: Int Msg #0, RPExt+"], ""),
    ([f"{BAD_PAGE}recovery action for free buddy page: Recovered"], "warn contained"),
    ([f"{BAD_PAGE}recovery action for reserved kernel page: Ignored"], "fail uncorrected"),
    ([f"{BAD_PAGE}Sending SIGBUS to python:77 due to hardware memory corruption"], "fail uncorrected"),
    (["MCE: Killing python:77 due to hardware memory corruption fault at 7f00"], "fail uncorrected"),
    (["XFS (md1): log I/O error -5"], "warn disk-error"),
    (["XFS (nvme1n1p1): Metadata corruption detected at xfs_buf_ioend+0x51/0x480 [xfs]"], "warn disk-error"),
    (["XFS (dm-0): Filesystem has been shut down due to log error (0x2)."], "warn disk-error"),
    (["md/raid1:md0: Disk failure on nvme0n1p2, disabling device."], "warn disk-error"),
    (["XFS (md1): Mounting V5 Filesystem", "XFS (loop3): log I/O error -5"], ""),
    (["rcu: INFO: rcu_preempt detected stalls on CPUs/tasks:"], "warn kernel-bug"),
    (["INFO: rcu_sched self-detected stall on CPU"], "warn kernel-bug"),
    (["rcu: INFO: rcu_preempt detected expedited stalls on CPUs/tasks: { 3-.... } 21 jiffies"], ""),
    ([CONNECTED], ""),
    ([CONNECTED, f"I/O error, dev nvme2c4n1{WRITE}", f"I/O error, dev nvme4n1{WRITE}"], "warn over-fabrics"),
    ([f"I/O error, dev nvme4n1{WRITE}", "nvme nvme4: Reconnecting in 10 seconds..."], "warn over-fabrics"),
    ([CONNECTED, f"I/O error, dev nvme0c0n1{WRITE}", f"I/O error, dev nvme1n1{WRITE}"], "warn disk-error"),
]


def found(node):
    results = [result for check in (kernel, gpu_xid, nvswitch_errors) for result in judge(check, node)]
    return ", ".join(f"{r.status.value} {r.short_code}" for r in results if r.status.value not in ("pass", "skip"))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0][-1][:50])
def test_a_message_in_a_saved_log_and_on_a_node(case, tmp_path):
    messages, *expected = case
    assert found(view({"kernel-log": dmesg(*messages)})) == expected[0]
    assert found(live(filtered(dmesg(*messages), tmp_path))) == expected[-1]


def test_no_gpu_at_all_warns_of_a_model_that_has_some():
    assert found(view({"kernel-log": dmesg(NO_GPU)}, profile="dgx-h100")) == "warn driver-not-loaded"


def test_a_failed_probe_does_not_hide_its_reason():
    log = dmesg(
        "NVRM: installed in this system requires use of the NVIDIA open kernel modules.",
        "nvidia: probe of 0000:3b:00.0 failed with error -1",
    )
    assert "this driver does not suit a GPU" in [result.summary for result in judge(gpu_xid, view({"kernel-log": log}))]
