import pytest
from pydantic import ValidationError

from rackvet_checks.gpu.sxid import nvswitch_errors
from rackvet_checks.gpu.xid import gpu_xid
from tests.support.judging import collect, judge, measured, only, remembered, statuses, view
from tests.support.kernel import DAY, dmesg, live, xid

QUIET = dmesg("eth0: link becomes ready")
BUS = "0000:1b:00.0"
NO_START = f"NVRM: GPU {BUS}: RmInitAdapter failed! (0x24:0x72:1500)"
NEEDS_RESET = "NVRM: GPU0 nvCheckOkFailedNoLog: Check failed: Reset required [NV_ERR_RESET_REQUIRED] (0x00000062)"
REBOOT, INSPECT = ("reboot", True), ("inspect-hardware", True)


def torn_down(cause):
    return xid(45, f"pid=1, name=a, channel 8 caused by previous Xid {cause}")


def recovery(action, slot="0000:1b:00"):
    return xid(154, f"GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 ({action})", slot)


def sxid(code, text):
    return f"nvidia-nvswitch0: SXid (PCI:0000:05:00.0): {code}, {text}"


def verdict(check, node, **params):
    result = only(judge(check, node, **params))
    return result.action.value if result.action else result.status.value, result.status.value == "fail"


@pytest.mark.parametrize(
    ("messages", "action", "fails"),
    [
        ([xid(13), xid(31), xid(43), xid(94)], "check-application", False),
        ([xid(45, "pid=1, name=a, channel 8")], "pass", False),
        ([torn_down(79)], "reboot", True),
        ([torn_down(31)], "check-application", False),
        ([xid(145, "RLW_RXPIPE Nonfatal XC0 i0 Link 00 (0x00000004 0x0)"), torn_down(145)], "pass", False),
        ([xid(145, "RLW Nonfatal XC0 i0 Link 00 (0x00000004 0x0)", "0000:43:00"), torn_down(145)], "reset-gpu", True),
        *(([xid(code)], "reset-gpu", True) for code in (166, 170, 173, 175)),
        ([xid(168), xid(176)], "watch", False),
        ([recovery("Recover IMEX Domain")], "restart-service", True),
        ([recovery("Recover IMEX Domain"), recovery("None")], "pass", False),
        ([NO_START], "reboot", True),
        ([xid(62), NO_START], "reset-gpu", True),
        (["NVRM: rm_init_adapter failed for device bearing minor number 0"], "reboot", True),
        (["NVRM: The NVIDIA probe routine failed for 1 device(s)."], "reboot", True),
        (["NVRM: The NVIDIA probe routine was not called for 1 device(s)."], "pass", False),
        ([f"NVRM: GPU {BUS}: GPU does not have the necessary power cables connected.", NO_START], *INSPECT),
        (["NVRM: nvGpuOpsReportFatalError: uvm encountered global fatal error 0x60, requiring os reboot"], *REBOOT),
        (["NVRM: knvlinkUpdatePostRxDetectLinkMask_IMPL: Failed to update Rx Detect Link mask!"], *REBOOT),
        (["NVRM: nvCheckOkFailedNoLog: Check failed: GPU lost from the bus [NV_ERR_GPU_IS_LOST]"], *REBOOT),
        ([NEEDS_RESET], "reset-gpu", True),
        ([NEEDS_RESET, xid(119)], "reset-gpu", True),
        ([recovery("Drain P2P"), NEEDS_RESET, recovery("None")], "pass", False),
        (["NVRM: nvCheckOkFailedNoLog: Check failed: Out of memory [NV_ERR_NO_MEMORY] (0x00000051)"], "pass", False),
        ([xid(63)], "pass", False),
        ([xid(92)], "watch", False),
        ([xid(999)], "watch", False),
        ([xid(13), xid(95)], "reset-gpu", True),
        ([xid(140)], "reset-gpu", True),
        ([xid(48), xid(64)], "replace-hardware", True),
        ([xid(54)], "inspect-hardware", True),
        (["NVRM: Xid (0000:1b:00): 48, an old driver's form"], "reset-gpu", True),
        ([xid(95, slot="0000:1b:00 GPU-I:05 GPU-CI:00")], "reset-gpu", True),
        (["NVRM: GPU 0000:1b:00.0: GPU has fallen off the bus."], "reboot", True),
        ([xid(145, "RLW_RXPIPE Nonfatal XC0 i0 Link 00 (0x00000004 0x0)")], "pass", False),
        ([xid(145, "pid=1, name= Nonfatal XC0, RLW Fatal XC0 i0 Link -1 (0x00000004 0x0)")], "reset-gpu", True),
        ([xid(149, "NETIR_LINK_EVT Fatal XC0 i0 Link 00 (0x026005c6 0x0)")], "pass", False),
        ([recovery("Node Reboot Required")], "reboot", True),
        ([recovery("Drain and Reset"), recovery("None")], "pass", False),
        ([recovery("Something New")], "watch", False),
        ([xid(119), recovery("None")], "reset-gpu", True),
    ],
)
def test_classes(messages, action, fails):
    assert verdict(gpu_xid, live(dmesg(*messages))) == (action, fails)


def test_a_site_overrides_a_class():
    assert verdict(gpu_xid, live(dmesg(xid(109))), classes={"109": "application"}) == ("check-application", False)
    with pytest.raises(ValidationError):
        judge(gpu_xid, live(QUIET), classes={109: "harmless"})


def test_only_serious_xids_outlast_the_window():
    assert statuses(judge(gpu_xid, live(dmesg(xid(13), age=2 * DAY)))) == {"pass"}
    assert statuses(judge(gpu_xid, live(dmesg(xid(13), age=2 * DAY)), window="3d")) == {"warn"}
    assert statuses(judge(gpu_xid, view({"kernel-log": dmesg(xid(13), age=2 * DAY)}))) == {"warn"}
    assert statuses(judge(gpu_xid, live(dmesg(xid(48), age=9 * DAY)))) == {"fail"}


@pytest.mark.parametrize(("check", "message"), [(gpu_xid, xid(79)), (nvswitch_errors, sxid(20034, "Fatal, Link 1"))])
def test_a_serious_error_stays_until_the_node_reboots(check, message):
    first = judge(check, live(dmesg(message)))
    memory = None
    for log in (dmesg(message), dmesg(message), QUIET, "", QUIET):
        node = live(log, remembered=memory)
        assert [result for result in judge(check, node) if result.status.value != "unknown"] == first
        memory = remembered(check, node)
    assert statuses(first) == {"fail"}
    assert statuses(judge(check, live(QUIET, remembered=memory, boot_id="boot-2"))) == {"pass"}


@pytest.mark.parametrize(
    ("check", "message", "strict", "lenient"),
    [
        (gpu_xid, xid(109), {}, {"classes": {109: "ignore"}, "window": 1}),
        (gpu_xid, xid(63), {"classes": {63: "reset"}}, {}),
        (gpu_xid, NO_START, {}, {"window": 1}),
        (nvswitch_errors, sxid(20034, "Fatal, Link 1"), {}, {"window": 1}),
    ],
)
def test_a_lenient_runbook_forgets_nothing_that_a_strict_one_needs(check, message, strict, lenient):
    memory = remembered(check, live(dmesg(message)), **lenient)
    memory = remembered(check, live(QUIET, remembered=memory), **lenient)
    assert statuses(judge(check, live(QUIET, remembered=memory), **strict)) == {"fail"}


def test_joined_memories_are_read_in_the_order_of_their_times():
    memory = remembered(gpu_xid, live(dmesg(recovery("None"), age=90) + dmesg(recovery("Drain P2P"))))
    memory["events"].reverse()
    assert statuses(judge(gpu_xid, live(QUIET, remembered=memory))) == {"fail"}


def test_a_gpu_that_started_later_only_warns(sim_node):
    result = only(judge(gpu_xid, collect(gpu_xid, sim_node("gpu-init-failed"))))
    assert (result.status.value, result.code) == ("fail", "gpu.xid/init-failed")
    sim = sim_node()
    sim.tool("dmesg", f"echo '[9999999999.0] {NO_START.replace(BUS, sim.gpus[3].address)}'")
    sim.write()
    result = only(judge(gpu_xid, collect(gpu_xid, sim)))
    assert (result.status.value, result.component.index) == ("warn", 3)


def test_a_failed_start_hides_no_fatal_error_of_the_driver():
    results = judge(gpu_xid, live(dmesg(NO_START, "NVRM: uvm encountered global fatal error 0x60")))
    assert {result.code for result in results} == {"gpu.xid/init-failed", "gpu.xid/needs-reboot"}


def test_an_xid_45_is_no_second_event_of_its_cause():
    assert only(judge(gpu_xid, live(dmesg(xid(48), *[torn_down(48)] * 9)))).observed.startswith("Xid 48 x1, last")


def test_errors_are_counted_on_a_healthy_node_too():
    assert measured(gpu_xid, live(QUIET)) == {None: {"xids": 0}}
    assert measured(gpu_xid, live(dmesg(xid(13), xid(13), age=2 * DAY))) == {None: {"xids": 2}}
    assert measured(nvswitch_errors, live(dmesg(sxid(11012, "Non-fatal, Link 2")))) == {None: {"sxids": 1}}


def test_a_remembered_recovery_action_yields_to_a_later_one():
    memory = remembered(gpu_xid, live(dmesg(recovery("Drain P2P"))))
    assert statuses(judge(gpu_xid, live(dmesg(recovery("None")), remembered=memory))) == {"pass"}


def test_the_fallout_of_a_lost_gpu_blames_no_other():
    peers = [xid(74, slot="0000:43:00"), recovery("Node Reboot Required", "0000:52:00")]
    result = only(judge(gpu_xid, live(dmesg(recovery("Node Reboot Required"), xid(79), *peers))))
    assert (result.subject, result.summary[:6]) == ("GPU 0000:1b:00.0", "Xid 79")
    assert result.observed.endswith("fallout on 2 more")


def test_a_gpu_keeps_its_subject_and_identity_when_it_vanishes(sim_node):
    sim = sim_node("xid-79")
    present, lost = (only(judge(gpu_xid, collect(gpu_xid, node))) for node in (sim_node("xid-119"), sim))
    assert present.observed.startswith("GPU 3: Xid 119 x3")
    assert (lost.subject, lost.part) == (present.subject, sim.gpus[3].uuid)
    assert f"serial {sim.gpus[3].serial}, bus id {sim.gpus[3].address}" in lost.advice


@pytest.mark.parametrize(
    ("messages", "action", "fails"),
    [
        ([sxid(20034, "Fatal, Link 1"), sxid(12028, "Non-fatal, Link 2")], "reboot", True),
        ([sxid(12028, "Non-fatal, Link 2"), sxid(12028, "Severity 0 Engine instance 2")], "watch", False),
        ([sxid(11012, "Non-fatal, Link 2 single bit ECC errors")], "pass", False),
        ([sxid(20034, "Data {0x1}")], "watch", False),
        ([xid(79)], "pass", False),
    ],
)
def test_sxids(messages, action, fails):
    assert verdict(nvswitch_errors, live(dmesg(*messages))) == (action, fails)


def test_an_old_non_fatal_sxid_is_forgotten():
    assert statuses(judge(nvswitch_errors, live(dmesg(sxid(12028, "Non-fatal, Link 2"), age=2 * DAY)))) == {"pass"}


def test_silence_proves_nothing_on_blackwell():
    assert statuses(judge(nvswitch_errors, live(QUIET, profile="dgx-b200"))) == {"skip"}
