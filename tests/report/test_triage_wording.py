import pytest

from rackvet.model.changes import apply_silences
from rackvet.model.probe import Evidence, Trouble
from rackvet.model.result import Silence
from rackvet.report import triage_wording
from tests.support.reports import SILENCE, rendered
from tests.support.triage import Case, incident, job_of

LOST = "NVRM: Xid (PCI:0000:5c:00): 79, GPU has fallen off the bus."
TORN_DOWN = "NVRM: Xid (PCI:0000:14:00): 45, pid=51877, name=python3, Ch 00000008"


@pytest.fixture(scope="module")
def crash():
    case = Case(has_ended=True).log("dgx03", 300, LOST).clock_ahead("dgx03", 90)
    return case.log("dgx01", 280, TORN_DOWN).log("dgx02", 270, TORN_DOWN).recording(job_of(state="FAILED", ended=260))


def test_the_text_gives_the_answer_first_and_the_line_to_paste_last(crash):
    lines = [" ".join(line.split()) for line in rendered(crash, "text").splitlines()]
    assert lines[0] == "SUSPECT dgx03 GPU 3: Xid 79: the GPU has fallen off the bus"
    assert lines[-1] == "--exclude=dgx03"
    assert "triage of job 4711 (FAILED) on 4 nodes: dgx[01-04]" in lines
    assert [line.split()[2] for line in lines if line.startswith("$ rackvet")] == ["explain", "bundle", "drain"]
    start = lines.index("Timeline, 07:10:00 to 07:55:40, in UTC")
    assert [line.partition(" ")[2] for line in lines[start + 1 : start + 4]] == [
        "FIRST FAULT dgx03 GPU 3: Xid 79: the GPU has fallen off the bus",
        "fallout dgx[01-02] GPU 0: Xid 45: channels were torn down (2 times)",
        "for the clock of dgx03 (90 s ahead).",
    ]


def test_markdown(crash):
    text = rendered(crash, "markdown")
    assert text.startswith("# SUSPECT: dgx03 GPU 3: Xid 79")
    assert "| FIRST FAULT | dgx03 | GPU 3: Xid 79" in text
    assert text.endswith("`--exclude=dgx03`\n")


@pytest.mark.slow
@pytest.mark.parametrize("format_name", ["text", "markdown", "html"])
def test_with_no_suspect_it_points_to_the_application(format_name):
    text = rendered(Case().recording(), format_name)
    assert "no hardware evidence" in text
    assert "look at the application" in text
    assert "--exclude" not in text


def test_a_node_that_was_not_seen_is_not_cleared():
    denied = Evidence("", Trouble.DENIED.value, "", 255)
    recording = Case(incident("node-down")).put("dgx02", "login", denied).recording()
    assert rendered(recording, "text").startswith("UNKNOWN no suspect, but dgx02 could not be checked in full")
    assert recording.run.exit_code() == 3


def test_it_does_not_clear_the_hardware_beside_a_warning_or_without_looking():
    dropped = Case().edit("dgx02", "ib-sysfs", r"(mlx5_5/ports/1/counters/link_downed):\d+", r"\1:80").report()
    assert triage_wording.conclusion(dropped) == "no suspect, but there is a warning about dgx02"
    unsampled = Case().report() | {"metrics": []}
    assert triage_wording.conclusion(unsampled) == "no suspect in the checks that were run"
    assert not any("stands out" in triage_wording.way_on(report) for report in (dropped, unsampled))


def test_a_dead_file_server_is_no_nodes_fault():
    report = Case(*(incident("mount-dead", node) for node in range(1, 5))).report()
    assert (report["suspects"], report["exclude"]) == ([], None)
    assert triage_wording.conclusion(report).startswith("no single node is to blame")


def test_many_suspects_and_events_are_cut_short_but_the_first_fault_stays():
    case = Case(*(incident("power-brake", node) for node in range(1, 8)), nodes=8)
    for code in range(200, 220):
        case.log("dgx08", 3000 - code, f"NVRM: Xid (PCI:0000:14:00): {code}, unheard of")
    text = rendered(case.log("dgx08", 100, LOST).recording(), "text")
    assert "And 3 more: " in text
    assert "FIRST FAULT" in text
    assert "more (--format json has them all)" in text


def test_a_silence_does_not_hide_the_answer(crash):
    silence = Silence("dgx03", "*", SILENCE.until, "known", "operator")
    assert apply_silences(crash.run, [silence]).exit_code() == 1


@pytest.mark.parametrize("format_name", ["text", "markdown", "html"])
def test_text_from_a_node_stays_text(format_name):
    killed = "Out of memory: Killed process 7 (<img src=x>\x1b[2J|) total-vm:1kB"
    text = rendered(Case(has_ended=True).log("dgx02", 300, killed).recording(), format_name)
    assert "img src=x" in text
    assert "\x1b" not in text
    assert format_name == "text" or "<img" not in text


def test_events_too_close_to_put_in_order_say_so():
    close = Case(has_ended=True).log("dgx03", 300, LOST).log("dgx01", 299, LOST).log("dgx02", 200, TORN_DOWN)
    report = close.clock_ahead("dgx03", 1.5).report()
    moments = triage_wording.moments(report, 10)
    assert {moment.nodes: moment.time.endswith("~") for moment in moments} == {"dgx01": 1, "dgx03": 1, "dgx02": 0}
    assert [(moment.nodes, len(moment.time)) for moment in moments][:2] == [
        (node, len("00:00:00.0~")) for node in ("dgx03", "dgx01")
    ]
    assert "within 2 s" in triage_wording.corrections(report)
    assert [suspect["observed"].split(",")[0] for suspect in report["suspects"]] == ["one of 2 faults within 2 s"] * 2
