import pytest

from rackvet_checks.host.kernel import kernel
from tests.support.judging import judge, measured, only, remembered
from tests.support.kernel import DAY, dmesg, live

MACHINE_CHECK = "mce: [Hardware Error]: Machine check events logged"
CRASH = "poll_health:803:(pid 0): Fatal error 1 detected"
RECOVERY = "mlx5_health_try_recover:352:(pid 9): health recovery succeeded"
ADAPTER = "adapter 0000:a1:00.0"


def mlx5(*messages):
    return [f"mlx5_core 0000:a1:00.0: {message}" for message in messages]


def edac(what):
    return f"EDAC MC1: {what} memory read error on DIMM_B2 (channel:1 slot:0 page:0x1 on rank 1)"


def aer(severity):
    return [
        f"pcieport 0000:10:01.0: AER: {severity} error message received from 0000:14:00.0",
        f"nvidia 0000:14:00.0: PCIe Bus Error: severity={severity}, type=Transaction Layer, (Receiver ID)",
    ]


@pytest.mark.parametrize(
    ("messages", "recent", "old", "subject"),
    [
        ([edac("1 CE"), MACHINE_CHECK], "pass", "pass", None),
        ([edac("40 CE"), *[MACHINE_CHECK] * 20], "warn", "pass", "DIMM DIMM_B2"),
        ([edac("1 UE")], "fail", "warn", "DIMM DIMM_B2"),
        ([MACHINE_CHECK] * 20, "warn", "pass", "machine check"),
        (["mce: Uncorrected hardware memory error in user-access at 1f0040"], "fail", "warn", "machine check"),
        (["{2}[Hardware Error]: event severity: recoverable"], "warn", "pass", "machine check"),
        (aer("Correctable") * 60, "pass", "pass", None),
        (aer("Corrected") * 101, "warn", "pass", "PCIe 0000:14:00.0"),
        (aer("Uncorrected (Non-Fatal)"), "warn", "pass", "PCIe 0000:14:00.0"),
        (aer("Uncorrectable (Fatal)"), "fail", "warn", "PCIe 0000:14:00.0"),
        (["Out of memory: Killed process 9 (sshd)"], "warn", "pass", "oom"),
        (["a invoked oom-killer: order=0", "Memory cgroup out of memory: Killed process 9 (a)"], "pass", "pass", None),
        (["INFO: task a b:9 blocked for more than 120 seconds."], "warn", "pass", "hung-task"),
        (mlx5(CRASH), "fail", "warn", ADAPTER),
        (mlx5("print_health_info:432:(pid 0): PCI slot is unavailable"), "fail", "warn", ADAPTER),
        (mlx5(CRASH, RECOVERY), "warn", "pass", ADAPTER),
        (mlx5(CRASH, RECOVERY, CRASH), "fail", "warn", ADAPTER),
        (mlx5("Health issue observed, firmware internal error, severity(3) ERROR:"), "warn", "pass", ADAPTER),
        (mlx5("ACCESS_REG(0x805) timeout. Will cause a leak of a command resource"), "warn", "pass", ADAPTER),
        (mlx5("temp_warn:170:(pid 0): High temperature on sensors with bit set 0 1"), "warn", "pass", ADAPTER),
        (mlx5("Port module event[error]: module 0, Cable error, High Temperature"), "warn", "pass", ADAPTER),
        (mlx5("Port module event: module 0, Cable unplugged", "eth2: Link down"), "pass", "pass", None),
        (mlx5("mlx5_pcie_event:299:(pid 9): Detected insufficient power on the PCIe slot (27W)."), *["pass"] * 2, None),
    ],
)
def test_rules(messages, recent, old, subject):
    result = only(judge(kernel, live(dmesg(*messages))))
    assert (result.status.value, result.subject) == (recent, subject)
    assert only(judge(kernel, live(dmesg(*messages, age=2 * DAY)))).status.value == old


@pytest.mark.parametrize("message", [edac("1 UE"), *mlx5(CRASH)])
def test_a_grave_error_outlasts_the_log_but_not_a_reboot(message):
    memory, quiet = remembered(kernel, live(dmesg(message)), window=1), dmesg("eth0: link becomes ready")
    assert only(judge(kernel, live(quiet, remembered=memory))).status.value == "fail"
    assert only(judge(kernel, live(quiet, remembered=memory, boot_id="boot-2"))).status.value == "pass"


def test_corrected_memory_errors_are_measured():
    assert measured(kernel, live(dmesg(edac("3 CE")))) == {None: {"corrected_memory_errors": 3}}


def test_corrected_errors_on_one_dimm_do_not_hide_an_uncorrected_machine_check():
    results = judge(kernel, live(dmesg(edac("40 CE"), "{1}[Hardware Error]: event severity: fatal")))
    assert [result.status.value for result in results] == ["warn", "fail"]
