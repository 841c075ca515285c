"""ipmitool's output, captured and made up."""

import re
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackvet.api import Evidence
from rackvet_checks.bmc.ipmi_parse import parse_events
from tests.support.bmc import events, power, sensors
from tests.support.judging import judge, measured, only, statuses, view
from tests.support.required import capture, capture_path

DEAD_SUPPLY = {"PSU 0": "fail"}
LAB_EVENTS = dict.fromkeys(["Temperature TEMP_GPU0", "Power Supply PSU0_STATUS", "Fan FAN1"], "warn")
HPE_EVENTS = dict.fromkeys([f"Power Supply Power Suppl{end}" for end in ("ies", "y 1", "y 2")], "warn")
READABLE = [
    (sensors, "ipmitool/sdr-elist-with-error-lines.txt", {None: "pass"}),
    (power, "ipmitool/sdr-elist-with-error-lines.txt", {None: "pass"}),
    (sensors, "lab/ipmitool/sdr-elist-healthy.txt", {None: "pass"}),
    (power, "lab/ipmitool/sdr-elist-healthy.txt", {None: "pass"}),
    (sensors, "lab/ipmitool/sdr-elist-warning.txt", {"TEMP_GPU0": "warn"}),
    (sensors, "lab/ipmitool/sdr-elist-critical.txt", {"TEMP_GPU0": "fail", "FAN1": "fail"}),
    (power, "lab/ipmitool/sdr-elist-critical.txt", DEAD_SUPPLY),
    (sensors, "lab/ipmitool/sdr-elist-nonrecoverable.txt", {"TEMP_GPU0": "fail", "FAN1": "fail"}),
    (power, "lab/ipmitool/user-priv-with-L.txt", DEAD_SUPPLY),
    (power, "lab/ipmitool/user-priv-without-L.txt", DEAD_SUPPLY),
    (events, "ipmitool/sel-elist-acpi-preinit.txt", HPE_EVENTS),
    (events, "ipmitool/sel-elist-intrusion.txt", {"Power Supply PS1 Status": "warn"}),
    (events, "ipmitool/sel-elist-empty.txt", {None: "pass"}),
    (events, "ipmitool/sel-elist-cleared.txt", {None: "pass"}),
    (events, "lab/ipmitool/sel-elist-healthy.stderr.txt", {None: "pass"}),
    (events, "lab/ipmitool/sel-elist-critical.txt", LAB_EVENTS),
    (events, "lab/ipmitool/sel-elist-recovered.txt", LAB_EVENTS),
]
FAULTY = [(check, path) for check, path, expected in READABLE if None not in expected]


def judged(check, output, **context):
    return judge(check, view({check.probes[0].key: output}, **context))


def by_subject(results):
    return {result.subject: result.status for result in results}


@pytest.mark.parametrize(("check", "path", "expected"), READABLE)
def test_captures(check, path, expected):
    assert by_subject(judged(check, capture(path))) == expected


@pytest.mark.parametrize("check", [sensors, events], ids=lambda check: check.name)
def test_the_output_of_every_other_command_is_unknown(check):
    readable = {path for reader, path, _ in READABLE if (reader is events) == (check is events)}
    for folder in ("ipmitool", "lab/ipmitool"):
        for path in {f"{folder}/{file.name}" for file in capture_path(folder).iterdir()} - readable:
            if re.search(r"/sel-list" if check is events else r"/(sdr|sensor)-", path):
                continue  # the other forms of its own command; tests/checks/test_captures.py has their results
            assert statuses(judged(check, capture(path))) == {"unknown"}, path


def test_no_device_is_not_an_empty_log():
    evidence = Evidence("", "begin\n", capture("ipmitool/error-no-device.txt"), 1)
    assert only(judged(events, evidence)).status == "skip"


@pytest.mark.slow
@pytest.mark.parametrize(("check", "path"), FAULTY)
@given(share=st.floats(0, 1), random=st.integers().map(Random))
def test_cut_or_scrambled_output_never_passes(check, path, share, random):
    whole = f"begin\n{capture(path)}end\n"
    lines = whole.splitlines(keepends=True)
    for text in (
        whole[: int(share * (len(whole) - 2))],
        "".join(lines[: int(share * (len(lines) - 1))]),
        "".join(random.sample(lines, len(lines))),
        "".join(random.sample(whole, len(whole))),
    ):
        results = judged(check, text)
        assert not statuses(results) & {"pass", "skip"}
        assert not any("raised" in result.summary for result in results)


@pytest.mark.parametrize(
    ("check", "row", "status"),
    [
        (sensors, "HDD1 | 46h | ok  | 26.1 | Drive Present, Drive Fault", "warn"),
        (sensors, "HDD1 | 46h | ok  | 26.1 | Predictive Failure Deasserted", "pass"),
        (sensors, "CPU margin | 46h | ok  |  3.1 | -52 degrees C", "pass"),
        (sensors, "Chassis Intru | 46h | ok  | 23.1 | General Chassis intrusion", "pass"),
        (sensors, "Health | 46h | ok  | 23.1 | Transition to Non-recoverable", "fail"),
        (sensors, "Fan Redundancy | 46h | ok  |  7.1 | Redundancy Lost", "warn"),
        (sensors, "PS Redundancy | 46h | ok  |  7.1 | Redundancy Lost", "pass"),
        (power, "PS Redundancy | 46h | ok  |  7.1 | Redundancy Lost", "warn"),
        (power, "Status | 46h | ok  | 10.2 | Presence detected, Predictive failure", "warn"),
        (power, "PWR_PSU2 | 46h | ok  |  7.1 | 0 Watts", "warn"),
        (power, "PS2 Status | 46h | ok  | 10.2 |", "pass"),
    ],
)
def test_discrete_states(check, row, status):
    assert only(judged(check, f"PS1 Status | 01h | ok  | 10.1 | Presence detected\n{row}\n")).status == status


@pytest.mark.parametrize(
    ("stamp", "following", "clock", "status"),
    [
        ("03/01/2021 | 10:00:00", "", "03/02/2021 09:00:00", "warn"),
        ("03/01/2021 | 10:00:00", "", "03/02/2021 11:00:00", "pass"),
        ("03/01/21 | 10:00:00 CET", "", "03/02/21 09:00:00 CET", "warn"),
        ("03/01/21 | 10:00:00 CET", "", "03/02/21 11:00:00 CET", "pass"),
        (" Pre-Init  |0000000700", "", "S+ 00:21:18", "warn"),
        (" Pre-Init  |0000000700", "", "S+ 70/003 00:21:18", "pass"),
        (" Pre-Init  |0000000700", "   2 | 03/01/21 | 10:00:00 | OS Boot |  | Asserted\n", "03/02/21 09:00:00", "warn"),
        (" Pre-Init  |0000000700", "   2 | 03/01/21 | 10:00:00 | OS Boot |  | Asserted\n", "03/09/21 09:00:00", "pass"),
    ],
)
def test_age_goes_by_the_bmcs_clock(stamp, following, clock, status):
    output = f"begin\n   1 | {stamp} | Memory DIMM3 | Uncorrectable ECC | Asserted\n{following}{clock}\nend\n"
    assert only(judged(events, output, now=1.8e9)).status == status


def test_events_keep_their_time_severity_and_text():
    rows = ["Fully Redundant | Deasserted", "Upper Non-critical going high | Asserted", "Failure detected | Deasserted"]
    log = parse_events(Evidence("", "".join(f"   1 | 01/01/2020 | 00:00:10 | Unit | {row}\n" for row in rows)))
    assert [(event.time, event.severity, event.text) for event in log.events] == [
        (1577836810, "Critical", "no longer fully redundant"),
        (1577836810, "Warning", "Upper Non-critical going high"),
        (1577836810, "OK", "Failure detected (over)"),
    ]


def sel(*lines):
    return view({"ipmi-sel": "\n".join(["begin", *lines, "01/02/2026 10:00:00", "end\n"])}, now=0)


def logged(text):
    return f"   1 | 01/02/2026 | 09:00:00 | Event Logging Disabled SEL | {text} | Asserted"


@pytest.mark.parametrize(
    ("free", "overflow", "last", "code"),
    [
        ("6552", "false", "Log full", None),
        ("0", "false", "Log almost full", None),  # it wraps
        ("0", "false", "Log full", "log-full"),
        ("0", "true", "Log almost full", "log-full"),
    ],
)
def test_a_full_log_warns_unless_it_wraps(free, overflow, last, code):
    info = capture("ipmitool/sel-info.txt").replace("6552", free).replace("false", overflow)
    node = sel(info, capture("ipmitool/mc-info-intel.txt"), logged(last))
    assert only(judge(events, node)).short_code == code
    assert measured(events, node) == {"BMC": {"firmware": "1.17"}}


@pytest.mark.parametrize(
    ("warning", "text", "status"),
    [
        ("01/02/2036 10:00:00 wrapper: ipmitool is deprecated here", "Thermal Trip", "warn"),
        ("Get SEL Entry 2a command failed: Node busy", "Log almost full", "unknown"),
        ("Unable to Get Channel Cipher Suites", "Log almost full", "pass"),
    ],
)
def test_a_warning_line_neither_sets_the_clock_nor_hides_a_lost_record(warning, text, status):
    assert only(judge(events, sel(warning, logged(text)))).status == status


def test_sudoers_that_allow_only_the_log_still_read_it():
    evidence = Evidence("", f"begin\n{logged('Thermal Trip')}\nend\n", "rackvet: sudo refused: ipmitool sel info\n")
    assert only(judge(events, view({"ipmi-sel": evidence}))).short_code == "critical"


@pytest.mark.parametrize(("last", "code"), [("Log full", "log-full"), ("Log area reset/cleared", None)])
def test_a_pasted_list_is_full_if_it_ends_on_that(last, code):
    assert only(judge(events, view({"ipmi-sel": f"{logged('Log full')}\n{logged(last)}\n"}))).short_code == code
