"""A kernel log gives the same verdict whatever stands in front of its lines."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rackvet_checks.gpu.sxid import nvswitch_errors
from rackvet_checks.gpu.xid import gpu_xid
from rackvet_checks.host.kernel import kernel
from rackvet_checks.sources.kernel_patterns import STAMP
from rackvet_sim.cluster import known_faults
from rackvet_sim.parts.sources.kernel import LASTS_UNTIL_REBOOT, log_lines
from tests.checks.sources.test_kernel_log import AWKS, CAPTURES, EVERY_KIND
from tests.support.judging import judge, view
from tests.support.kernel import dmesg, filtered, xid
from tests.support.required import capture

DATA = Path(__file__).parents[2] / "data"
CASES = {
    "cases/kernel-gpu-init-failed.log": [("fail", "gpu.xid/init-failed", "GPU 0000:3b:00.0")],
    "cases/kernel-hca-firmware-crash.log": [("fail", "host.kernel/adapter-crashed", "adapter 0000:a1:00.0")],
    "cases/kernel-labelled.log": [("fail", "host.kernel/uncorrected", "DIMM DIMM_A1")],
    "cases/kernel-xid173-imex.log": [
        ("fail", "gpu.xid/needs-reset", "GPU 0008:01:00.0"),
        ("fail", "gpu.xid/imex-domain", "GPU 0009:01:00.0"),
    ],
    "cases/kernel-xid45-names-its-cause.log": [
        ("fail", "gpu.xid/needs-reset", f"GPU 0000:{bus}:00.0") for bus in (51, 61, 71)
    ],
    "h200/dmesg-xid43.log": [("warn", "gpu.xid/application", "GPU 0000:00:06.0")],
}
LABELS = [
    *("dgx01: ", "dgx[01-04]: ", " 0: ", "[rank3]: ", "dgx01 | ", "10.0.0.7: ", "audit: ", "dgx01\t"),
    *("> ", ">> ", "> > ", "| ", "# ", "// ", "- ", "+", '"', "`", "\t", "    ", "\xa0", "\ufeff", "    12\t"),
    *("kern.log:", "/var/log/kern.log.1:4711:", "logs/dgx01/dmesg.txt-12-", "2025-03-03T10:00:00.1Z stdout F "),
]
STAMPS = [
    *("", "[   12.000000] ", "[12.5]\t", "[   12.000000][ T123] ", "<4>[   12.000000] ", "4,100,12000000,-;"),
    *("[Mo Mär  3 10:00:00 2025] ", "[月  3月  3 10:00:00 2025] ", "kern  :err   : 2025-03-03T10:00:00,000001+01:00 "),
    *("Mär 03 10:00:00 dgx01 kernel: ", "déc. 03 10:00:00 dgx01 kernel: [   12.000000] ", "3月 03 10:00:00 a kernel: "),
    *(
        "2025-03-03 10:00:00 dgx01 kern.err kernel: ",
        "<3>1 2025-03-03T10:00:00Z dgx01 kernel - - - ",
        "3/3/25 ",
    ),
    "\x1b[32m[   12.000000] \x1b[0m",
]
FORMS = [
    str,
    lambda line: f"{line}\r",
    lambda line: f'"{line}",',
    lambda line: line.replace(" ", "\t"),
    lambda line: re.sub("Xid|EDAC|NVRM|error|Fatal", "\x1b[01;31m\x1b[K\\g<0>\x1b[m\x1b[K", line),
    lambda line: json.dumps({"MESSAGE": line, "_TRANSPORT": "kernel"}),
]
dresses = given(st.lists(st.sampled_from(LABELS), max_size=3), st.sampled_from(STAMPS), st.sampled_from(FORMS))
seeded = settings(max_examples=25, derandomize=True, deadline=None)


def findings(log):
    results = [r for check in (gpu_xid, nvswitch_errors, kernel) for r in judge(check, view({"kernel-log": log}))]
    return [(result.status.value, result.code, result.subject) for result in results if result.status.is_problem]


def holds_in_any_dress(log):
    """A healthy log may become unknown, as it does when it loses its time stamps."""
    expected, messages = findings(log), [re.sub(f"^{STAMP}", "", line) for line in log.splitlines()]

    @seeded
    @dresses
    def holds(labels, stamp, form):
        found = findings("".join(f"{form(''.join(labels) + stamp + message)}\n" for message in messages))
        assert found == expected or (not expected and {status for status, *_ in found} == {"unknown"})

    holds()


@pytest.mark.parametrize("name", CASES)
def test_cases(name, tmp_path):
    log = (DATA / name).read_text()
    assert findings(log) == CASES[name]
    assert [findings(filtered(log, tmp_path, awk)) for awk in AWKS] == [CASES[name]] * len(AWKS)
    holds_in_any_dress(log)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in CAPTURES if not name.startswith("syslog")])
def test_captures_in_any_dress(name):
    holds_in_any_dress("\n".join(capture(f"kernel/{name}").splitlines()[-200:]))


@pytest.mark.slow
@pytest.mark.parametrize("fault", [None, *sorted(LASTS_UNTIL_REBOOT)])
def test_simulated_logs_in_any_dress(fault, sim_node):
    node = sim_node(fault, profile=known_faults()[fault].only_on or "dgx-h100") if fault else sim_node()
    log = "".join(f"{stamp} {text}\n" for stamp, text in log_lines(node))
    assert bool(findings(log)) == bool(fault)
    holds_in_any_dress(log)


@pytest.mark.parametrize("label", LABELS)
def test_a_label_changes_no_verdict_whole_or_filtered(label, tmp_path):
    faulty, healthy = dmesg(*EVERY_KIND), dmesg("eth0: link becomes ready", "EDAC MC: Ver: 3.0.0")
    labelled = re.sub("(?m)^(?=.)", label, faulty)
    assert findings(labelled) == findings(filtered(labelled, tmp_path)) == findings(faulty)
    assert findings(re.sub("(?m)^(?=.)", label, healthy)) == []


@pytest.mark.parametrize(
    "pack",
    [
        lambda lines: json.dumps({"stdout": "\n".join(lines)}),
        lambda lines: json.dumps({"dmesg": [{"pri": 3, "msg": line} for line in lines]}),
        " ".join,
        "\r".join,
    ],
)
def test_a_log_without_line_breaks(pack):
    log = dmesg("audit: type=1400 audit(1.0:2): x", xid(13), xid(48, slot="0000:43:00"), EVERY_KIND[8])
    assert findings(pack(log.splitlines())) == findings(log) != []


@pytest.mark.parametrize(
    "message",
    [
        f'audit: type=1400 apparmor="DENIED" name="{xid(79)}"',
        f"overlayfs: failed to resolve '/tmp/{xid(79)}': -2",
        "CPU: 3 PID: 7 Comm: NVRM: Xid Tainted: P",
    ],
)
def test_text_that_a_job_chose_is_no_event_behind_a_label(message):
    assert findings(f"dgx01: {dmesg(message)}") == []


@pytest.mark.parametrize("label", ["/var/log/dgx01/", "node dgx01 logs/today/", "[   12.000000] /dir/"])
def test_a_label_that_ends_in_a_folder_hides_nothing(label):
    assert findings(f"{dmesg('eth0: up')}{label}{xid(79)}\n") == findings(dmesg(xid(79))) != []


def test_a_number_in_brackets_makes_no_kernel_log():
    assert {status for status, *_ in findings("epoch 1\nloss: [0.123456] lr 0.1\nepoch 2\n")} == {"unknown"}
