import pytest

from rackvet_checks.host.kernel import kernel
from tests.support.judging import judge, only
from tests.support.kernel import DAY, dmesg, live

MACHINE_CHECK = "mce: [Hardware Error]: Machine check events logged"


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
    ],
)
def test_rules(messages, recent, old, subject):
    result = only(judge(kernel, live(dmesg(*messages))))
    assert (result.status.value, result.subject) == (recent, subject)
    assert only(judge(kernel, live(dmesg(*messages, age=2 * DAY)))).status.value == old


def test_corrected_errors_on_one_dimm_do_not_hide_an_uncorrected_machine_check():
    results = judge(kernel, live(dmesg(edac("40 CE"), "{1}[Hardware Error]: event severity: fatal")))
    assert [result.status.value for result in results] == ["warn", "fail"]
