"""An Xid is of an earlier boot only where the log proves it."""

import pytest

from tests.support.pastes import inspected, problems

pytestmark = pytest.mark.slow

LOST = "NVRM: Xid (PCI:0000:5c:00): 79, pid=1, GPU has fallen off the bus."
NO_SPARE_ROW = "NVRM: Xid (PCI:0000:5c:00): 64, pid=1, Row Remapper Error"
APPLICATION = "NVRM: Xid (PCI:0000:5c:00): 13, pid=1, Graphics Exception"
BOOT = "Linux version 5.15.0-91-generic"
FAILS, WARNS = ["gpu.xid/off-the-bus"], ["gpu.xid/earlier-boot"]


def on(day, message, host="dgx01", month="Feb"):
    return f"{month} {day} 15:01:15 {host} kernel: {message}"


LOGS = {
    "a reboot": ([on(13, LOST), on(14, BOOT)], WARNS),
    "a reboot at new year": ([on(31, LOST, month="Dec"), on(1, BOOT, month="Jan")], WARNS),
    "the kernel's clock starts again": ([on(13, f"[9000.123456] {LOST}"), on(14, "[   1.123456] eth0: up")], WARNS),
    "a lesser Xid since": ([on(13, LOST), on(14, BOOT), on(15, APPLICATION)], ["gpu.xid/application", *WARNS]),
    "one that no reboot mends": ([on(13, NO_SPARE_ROW), on(14, BOOT)], ["gpu.xid/needs-replacement"]),
    "the newest line first": ([on(14, LOST), on(13, "eth0: up"), on(13, BOOT)], FAILS),
    "excerpts out of order": ([on(14, f"[9000.123456] {LOST}"), on(13, "[   1.123456] eth0: up")], FAILS),
    "excerpts with no dates": ([f"[9000.123456] {LOST}", f"[    0.000000] {BOOT}"], FAILS),
    "the kernel's version below": ([f"[9000.123456] {LOST}", BOOT], FAILS),
    "another host's boot": ([on(13, LOST), on(14, BOOT, host="dgx02")], FAILS),
    "only the boot before": (["$ journalctl -k -b -1", on(13, LOST)], FAILS),
    "a journal that lost its start": (
        ["  /var/log/kern.log:", on(13, LOST), "  journalctl -b -0:", on(14, "eth0: up")],
        FAILS,
    ),
}


@pytest.mark.parametrize("name", LOGS)
def test_each_kind_of_log(tmp_path, name):
    lines, codes = LOGS[name]
    (log := tmp_path / "kern.log").write_text("\n".join(lines) + "\n")
    assert sorted(code for _, code, _ in problems(inspected(log))) == codes
