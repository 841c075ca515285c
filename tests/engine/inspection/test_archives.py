"""Bug reports, sosreports and archives, and their limits."""

import gzip
import io
import tarfile
import zipfile

import pytest

from tests.support.commands import rackvet
from tests.support.pastes import IBSTAT, QUERY, XID, inspected, passes, pasted, problems

RULE = "_" * 44
LOST = ("fail", "gpu.xid/off-the-bus", "GPU 0000:5c:00.0")
MESSAGE = XID.partition("] ")[2]
OLD = MESSAGE.replace("5c", "1b")
SYSLOG = (
    f"Feb 12 13:06:41 dgx07 kernel: [ 6141.868353] {OLD}"
    "Feb 12 14:53:38 dgx07 kernel: [    4.031853] NVRM: loading NVIDIA UNIX x86_64 Kernel Module\n"
    f"Feb 12 15:08:46 dgx07 kernel: {XID}"
)
SECTIONS = [
    "Start of NVIDIA bug report log file.\n\nuname: Linux dgx07 6.5.0 x86_64\n",
    f"*** /var/log/something.log\n{MESSAGE.replace('5c', '99')}",
    f"Scanning kernel log files for NVIDIA kernel messages:\n\n  /var/log/kern.log:\n{SYSLOG}\n"
    f"  journalctl -b -0:\nFeb 12 15:08:46 dgx07 kernel: {MESSAGE}\n"
    f"  journalctl -b -1:\nFeb 12 13:06:41 dgx07 kernel: {OLD}",
    f"dmesg:\n\n{XID}",
    f"/usr/bin/nvidia-smi --query\n\n{QUERY}\n/usr/bin/nvidia-smi --query --unit\n\n==NVSMI LOG==\n",
    f"/usr/sbin/ibstat\n\n{IBSTAT}",
    "End of NVIDIA bug report log file.\n",
]
REPORT = b"".join(gzip.compress(f"{RULE}\n\n{section}\n".encode()) for section in SECTIONS)
BOTH_BOOTS = {LOST, ("warn", "gpu.xid/earlier-boot", "GPU 0000:1b:00.0")}


def tar(members, mode="w"):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=mode) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def observed(report):
    return {result["observed"] for result in report["results"] if result["check"] == "gpu.xid"}


def test_a_bug_report_counts_each_xid_once_and_tells_the_boots_apart(tmp_path):
    (tmp_path / "report").write_bytes(REPORT)
    report = inspected(tmp_path / "report")
    assert (problems(report, "dgx07"), observed(report)) == (BOTH_BOOTS, {"Xid 79 x1"})
    assert {"ib.ports", "gpu.memory"} < passes(report)


@pytest.mark.parametrize(
    "text", [SYSLOG, f"Feb 12 13:06:41 a kernel: {OLD}-- Boot 0f --\nFeb 12 15:08:46 a kernel: {MESSAGE}"]
)
def test_a_plain_log_of_several_boots(tmp_path, text):
    assert problems(pasted(tmp_path, text)) == BOTH_BOOTS


def test_the_boot_of_one_host_excuses_no_other(tmp_path):
    report = pasted(tmp_path, SYSLOG.replace("dgx07", "dgx08", 1))
    assert {status for status, _, _ in problems(report)} == {"fail"}


def test_a_folder_of_archives_is_a_fleet_and_nothing_is_unpacked(tmp_path):
    inside = {
        "sos_commands/kernel/dmesg": XID,
        "sos_commands/kernel/dmesg_-T": XID.replace("  912.100000", "Thu Feb 12 15:08:46 2026"),
        "sos_commands/logs/journalctl_--no-pager_--boot_-1": f"Feb 12 13:06:41 dgx-01 kernel: {OLD}",
        "sos_commands/nvidia/nvidia-smi_-q": QUERY,
        "sos_commands/infiniband/ibstat": "",
        "../../escaped": "x",
    }
    members = {f"sosreport-dgx-01-2026-02-12-abcdefg/{name}": text.encode() for name, text in inside.items()}
    (tmp_path / "sos.tar.xz").write_bytes(tar(members, "w:xz"))
    with zipfile.ZipFile(tmp_path / "ticket.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("nvidia-bug-report.log.gz", REPORT)
        archive.writestr("photo.png", b"\x89PNG\0")
    (tmp_path / "link").symlink_to("/dev/zero")
    before = set(tmp_path.rglob("*"))
    report = inspected(tmp_path)
    assert {node: problems(report, node) for node in report["nodes"]} == {"dgx-01": BOTH_BOOTS, "dgx07": BOTH_BOOTS}
    assert observed(report) == {"Xid 79 x1"}
    assert [row["file"].rpartition("/")[2] for row in report["unrecognised"]] == ["photo.png"]
    assert set(tmp_path.rglob("*")) == before


def test_a_cut_archive_gives_what_it_holds_and_cannot_pass(tmp_path):
    (tmp_path / "report").write_bytes(REPORT[:-20])
    assert problems(inspected(tmp_path / "report")) - BOTH_BOOTS == {
        ("unknown", "inspect/not-recognised", str(tmp_path / "report"))
    }


@pytest.mark.slow
def test_a_bomb_and_deep_nesting_are_refused(tmp_path):
    nested = XID.encode()
    for _ in range(6):
        nested = gzip.compress(nested)
    zeros = gzip.compress(b"0" * 2**23)
    header = tarfile.TarInfo("core")
    header.size = 2**32
    for content, words in (
        (zeros * 512, "bomb"),
        (gzip.compress(header.tobuf() + b"\0" * 512) + zeros * 512, "bomb"),
        (nested, "inside each other"),
    ):
        (tmp_path / "given").write_bytes(content)
        done = rackvet("inspect", tmp_path / "given")
        assert (done.code, words in done.err) == (2, True), done.err
