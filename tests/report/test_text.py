import io
import re

import click
import pytest

from rackvet.cli.output import Output
from rackvet.model.result import Action
from rackvet.report import text
from rackvet.report.json_report import report_of
from tests.support.reports import hostile, mixed, problem, recording_of, rendered


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_finding_says_what_where_and_what_to_do():
    lines = [line.strip() for line in rendered(mixed(), "text").splitlines()]
    assert lines[0] == "FAIL    audit on 6 nodes: 2 fail, 1 unknown, 1 warn, 2 pass; 1 finding silenced"
    assert "dgx01   .wF?F. dgx06" in lines
    assert lines[lines.index("FAIL    dgx03  gpu.xid: Xid 79  [new]") + 1 :][:5] == [
        "GPU 3",
        "likely cause of:",
        "- gpu.count (fail): 7 of 8 GPUs",
        "reboot: Drain it, then run `nvidia-bug-report.sh`.",
        "$ rackvet explain 20260301-021500-ab12 dgx03 gpu.xid",
    ]
    assert "CLEARED dgx01  ib.ports: a port is down" in lines


@pytest.mark.parametrize("format_name", ["text", "markdown", "html"])
def test_an_action_without_advice_is_said_in_words(format_name):
    found = [problem("dgx01", "gpu.xid", action.value, action=action) for action in Action]
    shown = rendered(recording_of(*found), format_name)
    assert [a for a in Action if not re.search(rf"{a.value}(:|\*\*|</b>) [A-Z]\w+ \w+ .*\.", shown)] == []


@pytest.mark.parametrize("format_name", ["text", "markdown", "html"])
def test_symptoms_that_only_repeat_their_cause_are_one_line(format_name):
    blind = [problem("dgx01", check, "no driver", "unknown") for check in ("gpu.count", "gpu.xid", "ib.ports")]
    assert re.search(r"gpu.xid, ib.ports.*: the same", rendered(recording_of(*blind), format_name))


def test_only_news_leaves_out_what_is_known_or_silenced():
    shown = text.render(report_of(mixed().run), only_news=True)
    assert [word for word in ("Xid 79", "unreadable", "CLEARED", "slow port", "/raid") if word not in shown] == [
        "slow port",
        "/raid",
    ]
    assert "2 findings ongoing or silenced" in shown


@pytest.mark.parametrize(
    ("stream", "environment", "coloured"),
    [
        (Terminal, {}, True),
        (io.StringIO, {}, False),
        (Terminal, {"NO_COLOR": "1"}, False),
        (Terminal, {"TERM": "dumb"}, False),
    ],
)
def test_colour_is_for_terminals_that_want_it(monkeypatch, stream, environment, coloured):
    for name, value in ({"TERM": "xterm", "NO_COLOR": ""} | environment).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("sys.stdout", stdout := stream())
    assert Output("text", (), False).deliver(mixed()) == 1
    assert ("\x1b[" in stdout.getvalue()) is coloured
    assert "gpu.xid: Xid 79" in click.unstyle(stdout.getvalue())


def test_a_terminal_gets_no_escape_but_colours():
    shown = text.render(report_of(hostile().run), 80)
    assert re.sub(r"\x1b\[\d+m|\n", "", shown).isprintable()


def test_markdown_has_the_nodes_findings_and_cleared_ones():
    lines = rendered(mixed(), "markdown").splitlines()
    assert lines[0].startswith("# FAIL: audit on 6 nodes")
    assert {
        "| fail | `dgx[03,05]` |",
        "## FAIL `dgx03`: Xid 79",
        "  - `gpu.count` on `dgx03`: 7 of 8 GPUs",
        "- **reboot** Drain it, then run `nvidia-bug-report.sh`.",
        "- `ib.ports` on `dgx01`: a port is down",
    } <= set(lines)


def test_markdown_from_a_node_is_no_tag_link_or_mention():
    shown = rendered(hostile(), "markdown")
    assert [mark for mark in ("<", "@channel", "[link](", "http://", "\n# next") if mark in shown] == []


def test_backticks_do_not_end_a_code_span():
    shown = rendered(recording_of(problem("dgx01", "gpu.xid", "odd", observed="a`*b*")), "markdown")
    assert "- `` observed a`*b* ``" in shown


@pytest.mark.parametrize("format_name", ["text", "markdown", "html"])
def test_a_healthy_run_says_so(format_name):
    assert "No findings." in rendered(recording_of(), format_name)
