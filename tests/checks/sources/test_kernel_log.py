import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackvet.api import Blind
from rackvet_checks.gpu.sxid import nvswitch_errors
from rackvet_checks.gpu.xid import gpu_xid
from rackvet_checks.host.kernel import kernel
from rackvet_checks.sources.kernel_log import KERNEL_LOG, folded
from tests.support.judging import collect, judge, only, statuses, view
from tests.support.kernel import DAY, dmesg, filtered, live, xid
from tests.support.required import capture, captures_in

CHECKS = (gpu_xid, nvswitch_errors, kernel)
AWKS = ("mawk", "gawk")
CAPTURES = {
    "dmesg-T-clean-vm-boot.log": [],
    "dmesg-T-xid119-gsp-timeout.log": [("fail", "reset-gpu", "GPU 0000:9b:00.0", "Xid 119 x5")],
    "dmesg-decode-iso-nccl-segfault.log": [],
    "dmesg-decode-iso-xid13-43-storm.log": [
        ("warn", "check-application", "GPU 0000:38:00.0", "Xid 13 x629, Xid 43 x7")
    ],
    "dmesg-oom-killer.log": [("warn", "check-application", "oom", 1)],
    "dmesg-xid149-xid154-nvlink5.log": [
        ("fail", "reset-gpu", "GPU 0008:01:00.0", "Xid 149 x2, Xid 154 x1"),
        ("fail", "reset-gpu", "GPU 0009:01:00.0", "Xid 149 x3, Xid 154 x1"),
        ("fail", "reset-gpu", "GPU 0018:01:00.0", "Xid 154 x1"),
        ("fail", "reset-gpu", "GPU 0019:01:00.0", "Xid 154 x1"),
    ],
    "dmesg-xid79-sxid20034.log": [
        ("fail", "reboot", "GPU 0000:91:00.0", "Xid 79 x1"),
        ("fail", "reboot", "NVSwitch 0000:05:00.0", "SXid 20034 x2"),
        ("fail", "reboot", "NVSwitch 0000:06:00.0", "SXid 20034 x1"),
        ("fail", "reboot", "NVSwitch 0000:07:00.0", "SXid 20034 x1"),
    ],
    "journalctl-short-iso-peermem.log": [],
    "kmsg-benign.log": [],
    "kmsg-peermem.log": [],
    "syslog-ib-link-flaps.log": [("unknown", "fix-config", None, None)] * 3,  # it has no kernel line
}
EVERY_KIND = (
    xid(79),
    xid(145, "pid=7, name=a, RLW_RXPIPE Nonfatal XC0 i0 Link 02 (0x00000004 0x00000001)"),
    xid(154, "GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)"),
    "NVRM: The NVIDIA GPU 0000:43:00.0",
    "NVRM: (PCI ID: 10de:2330) installed in this system has",
    "NVRM: fallen off the bus and is not responding to commands.",
    "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 12028, Non-fatal, Link 3 egress error",
    "EDAC MC0: 7 CE memory read error on CPU_SrcID#0_MC#0_Chan#1_DIMM#0 (channel:1 slot:0)",
    "{3}[Hardware Error]: event severity: fatal",
    "pcieport 0000:10:01.0: AER: Multiple Uncorrected (Fatal) error received: 0000:14:00.0",
    "Out of memory: Killed process 5 (python3)",
    "INFO: task python3:5 blocked for more than 120 seconds.",
    "watchdog: BUG: soft lockup - CPU#3 stuck for 22s! [python3:5]",
    "I/O error, dev nvme2n1, sector 8 op 0x0:(READ) flags 0x0",
    "NVRM: API mismatch: the client has the version 570.86.15, but",
)


def problems(log):
    results = [result for check in CHECKS for result in judge(check, view({"kernel-log": log}))]
    return [(r.status.value, r.action.value, r.subject, r.observed) for r in results if r.status.is_problem]


def events(log):
    return folded(view({"kernel-log": log}).read(KERNEL_LOG))


def test_the_table_leaves_no_capture_out():
    assert {f"kernel/{name}" for name in CAPTURES} == captures_in("kernel")


@pytest.mark.parametrize("awk", [None, *AWKS])
@pytest.mark.parametrize("name", CAPTURES)
def test_captures_read_the_same_whole_and_filtered(name, awk, tmp_path):
    log = capture(f"kernel/{name}")
    assert problems(filtered(log, tmp_path, awk) if awk else log) == CAPTURES[name]


@pytest.mark.parametrize("awk", AWKS)
@pytest.mark.parametrize(
    "stamp",
    [
        "[   12.000000] ",
        "[   12.000000][ T123] ",
        "[   12.000000 <    0.000100>] ",
        "[Mo Mär  3 10:00:00 2025] ",
        "[Mar 3 10:00] ",
        "[  +0.000100] ",
        "<4>[   12.000000] ",
        "kern  :err   : 2025-03-03T10:00:00,000001+01:00 ",
        "4,100,12000000,-;",
        "Mar  3 10:00:00 dgx01 kernel: [   12.000000] ",
        "Mar 03 10:00:00 kernel: ",
        "2025-03-03T10:00:00.000001+01:00 dgx01 kernel: ",
        "Mon 2025-03-03 10:00:00 UTC dgx01 kernel: ",
        "[   12.000000] dgx01 kernel: ",
        "1740996000.000001 dgx01 kernel: ",
        "",
    ],
)
def test_every_kind_is_found_in_every_time_format(stamp, awk, tmp_path):
    log = "".join(f"{stamp}{message}\n" for message in EVERY_KIND * 2)
    assert [(event.kind.value, event.device[:12], event.count) for event in events(log)] == [
        *[("xid", "0000:1b:00.0", 2)] * 3,
        ("off-the-bus", "0000:43:00.0", 2),
        ("sxid", "0000:05:00.0", 2),
        ("edac", "CPU_SrcID#0_", 14),
        ("mce", "", 2),
        ("aer", "0000:14:00.0", 2),
        ("oom", "", 2),
        ("hung-task", "", 2),
        ("kernel-bug", "", 2),
        ("disk-error", "", 2),
        ("driver-mismatch", "", 2),
    ]
    assert events(filtered(log, tmp_path, awk)) == events(log)


@pytest.mark.parametrize(
    ("stamp", "age"),
    [("[863940.000000] ", 60), ("4,1,863940000000,-;", 60), ("2027-01-15T08:59:00,000000+01:00 ", 60), ("", None)],
)
def test_ages(stamp, age):
    node = live(f"{stamp}{xid(79)}\n")
    assert only(node.read(KERNEL_LOG)).last.age(node) == age


@pytest.mark.parametrize("awk", AWKS)
def test_a_storm_is_cut_down_with_its_counts_and_its_one_serious_event(awk, tmp_path):
    lines = [dmesg(xid(13, f"pid={n}, name=a, ESR {n}"), age=9 * DAY - 70 * n) for n in range(10_000)]
    lines[4321] = dmesg(xid(48))
    evidence = filtered("".join(lines), tmp_path, awk)
    assert len(evidence.stdout) < 2000
    assert events(evidence) == events("".join(lines))


@pytest.mark.parametrize("awk", AWKS)
def test_old_repeats_do_not_count_in_the_window(awk, tmp_path):
    error = "EDAC MC0: 1 CE memory read error on DIMM_A1 (channel:0)"
    log = dmesg(*[error] * 50, age=5 * DAY) + dmesg(error)
    assert statuses(judge(kernel, live(filtered(log, tmp_path, awk)))) == {"pass"}


@pytest.mark.parametrize("awk", [None, *AWKS])
@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("BUG: kernel NULL pointer dereference, address: 0000000000000008", ["kernel-bug"]),
        ("Oops: general protection fault, probably for non-canonical address 0x1: 0000 [#1]", ["kernel-bug"]),
        ("NMI watchdog: Watchdog detected hard LOCKUP on cpu 7", ["kernel-bug"]),
        ("traps: python3[5] general protection fault ip:7f00 sp:7ffd error:0", []),
        ("nvme nvme3: controller is down; will reset: CSTS=0xffffffff, PCI_STATUS=0xffff", ["disk-error"]),
        ("EXT4-fs error (device md0): ext4_find_entry:1: inode #2: comm a: reading directory", ["disk-error"]),
        ("I/O error, dev sr0, sector 0 op 0x0:(READ) flags 0x0", []),
        ("NVRM: kgspWaitForGfwBootOk_TU102: failed to wait for GFW boot complete: 0x65", ["GPU"]),
    ],
)
def test_trouble_that_has_no_xid(message, expected, awk, tmp_path):
    log = filtered(dmesg(message), tmp_path, awk) if awk else dmesg(message)
    assert [subject for _, _, subject, _ in problems(log)] == expected


def test_libraries_that_the_driver_refused_warn_only_in_a_saved_log():
    log = dmesg("NVRM: API mismatch: the client has the version 570.86.15, but")
    assert problems(log) == [("warn", "fix-config", "driver-mismatch", 1)]
    assert statuses(judge(kernel, live(log))) == {"pass"}


def test_text_that_a_job_chose_is_no_event(tmp_path):
    log = dmesg(f'audit: type=1400 apparmor="DENIED" name="/tmp/{xid(79)}"', f"a[1]: segfault in kernel: {xid(79)}")
    assert events(log) == events(filtered(log, tmp_path)) == []


@pytest.mark.parametrize(
    "text",
    [
        "",
        "\n",
        "-- No entries --\n",
        "dmesg: read kernel buffer failed: Operation not permitted\n",
        "[Mar 03 2025 10:00:00] [INFO] [tid 9] Fabric Manager is running\n",
        "<?xml version='1.0' ?>\n<nvidia_smi_log>\n",
    ],
)
def test_what_is_not_a_kernel_log_is_unknown(text, tmp_path):
    for evidence in (text, filtered(text, tmp_path)):
        assert [status for status, *_ in problems(evidence)] == ["unknown"] * 3


def test_a_warning_around_or_inside_the_digest_changes_nothing(tmp_path):
    digest = filtered(dmesg(*EVERY_KIND * 2), tmp_path).stdout
    lines = digest.splitlines(keepends=True)
    for at in range(len(lines) + 1):
        assert events("".join([*lines[:at], "Warning: something odd\n", *lines[at:]])) == events(digest)


def test_a_cut_digest_is_blind(tmp_path):
    digest = filtered(dmesg(*EVERY_KIND), tmp_path).stdout
    for length in range(0, len(digest), 17):
        with pytest.raises(Blind):
            events(digest[:length])


@given(st.integers(len("NVRM: Xid"), len(xid(79))))
def test_a_log_cut_within_a_serious_xid_never_passes(length):
    log = dmesg("Linux version 6.8.0") + dmesg(xid(79)[:length])
    assert statuses(judge(gpu_xid, view({"kernel-log": log}))) <= {"fail", "unknown"}


@given(st.permutations(dmesg(*EVERY_KIND).split(" ")))
def test_scrambled_words_crash_no_check(words):
    for check in CHECKS:
        assert not any("raised" in result.summary for result in judge(check, live(" ".join(words))))


@pytest.mark.slow
@given(st.text())
def test_noise_is_unknown(text):
    assert {status for status, *_ in problems(text)} == {"unknown"}


REFUSED = "echo 'dmesg: read kernel buffer failed: Operation not permitted' >&2; exit 1"


def test_the_journal_stands_in_for_a_restricted_dmesg(sim_node):
    sim = sim_node("xid-119")
    sim.tool("dmesg", REFUSED)
    sim.write()
    assert statuses(judge(gpu_xid, collect(kernel, sim))) == {"fail"}


@pytest.mark.parametrize("dmesg_does", [REFUSED, "exit 0", "echo '[1.000000] a start'; exit 1", "exec sleep 600"])
def test_a_log_that_cannot_be_read_is_unknown(sim_node, dmesg_does):
    sim = sim_node()
    sim.tool("dmesg", dmesg_does)
    sim.tool("journalctl", "echo '-- No entries --'")
    sim.write()
    assert statuses(judge(kernel, collect(kernel, sim, timeout=2))) == {"unknown"}


@pytest.mark.parametrize("awk", [None, *AWKS])
@pytest.mark.parametrize(
    ("message", "status", "subject"),
    [
        ("NVRM: GPU7 _kgspBootGspRm: unexpected WPR2 already up, cannot proceed with booting GSP", "fail", "GPU"),
        ("NVRM: installed in this system requires use of the NVIDIA open kernel modules.", "fail", "GPU"),
        ("nvidia 0000:3b:00.0: Unable to change power state from D3cold to D0, device inaccessible", "fail", "3b"),
        ("nvidia 0000:3b:00.0: not ready 65535ms after FLR; giving up", "fail", "3b"),
        ("NVRM: Attempting to remove device 0000:3b:00.0 with non-zero usage count!", "warn", "3b"),
        (
            "mlx5_core 0000:3b:00.0: f:1:(pid 5): Firmware over 120000 MS in pre-initializing state, aborting",
            "warn",
            "3b",
        ),
        ("nvme nvme1: Removing after probe failure status: -19", "warn", "disk-error"),
    ],
)
def test_a_part_that_does_not_come_up(message, status, subject, awk, tmp_path):
    log = dmesg(message, "nvidia 0000:4c:00.0: not ready 1023ms after FLR; waiting")
    ((found, _, named, _),) = problems(filtered(log, tmp_path, awk) if awk else log)
    assert (found, subject in named) == (status, True)


def test_a_slot_that_may_hold_anything_is_not_judged():
    assert problems(dmesg("pcieport 0000:3a:00.0: pciehp: Slot(3): Link Down")) == []


@pytest.mark.parametrize(("second", "expected"), [(9, []), (9000, ["disk-error"])])
def test_a_drive_may_be_locked_while_the_node_boots(second, expected):
    log = f"[{second}.000000] critical medium error, dev nvme2n1, sector 0 op 0x0:(READ) flags 0x80700\n"
    assert [subject for _, _, subject, _ in problems(log)] == expected
