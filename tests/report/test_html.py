"""What the page holds. test_pages.py tries it in browsers."""

import json
import re
from dataclasses import replace

import pytest

from rackvet.model.parts import Group
from rackvet.report import page_data
from rackvet.report.json_report import report_of
from rackvet.report.plots import line_plot
from tests.support import pages
from tests.support.reports import mixed, problem, recording_of, rendered


def evidence_in(recording):
    data = json.loads(re.search(r'type="application/json">(.*?)</script>', rendered(recording, "html"))[1])
    return {name: probes for name, *_, probes in data["nodes"] if probes}


def test_only_the_probes_of_problem_checks_are_in_the_page():
    probes = {node: [probe["probe"] for probe in found] for node, found in evidence_in(mixed()).items()}
    assert probes == {
        "dgx02": ["ib.ports"],
        "dgx03": ["gpu.xid", "gpu.count"],
        "dgx04": ["gpu.xid"],
        "dgx05": ["host.disk"],
    }


def test_evidence_is_bounded_and_each_finding_keeps_an_example():
    everywhere = [problem(f"dgx{number:02}", "gpu.xid", "Xid 79") for number in range(1, 200)]
    rare = problem("dgx200", "host.disk", "nearly full", "warn")
    output = "\n".join(["first " + "x" * 5000, *(f"{number} {'x' * 300}" for number in range(98)), "last"])
    evidence = evidence_in(recording_of(*everywhere, rare, nodes=200, output=output))
    assert len(json.dumps(list(evidence.values()))) <= page_data.MOST_EVIDENCE
    assert 80 < len(evidence) < 200
    lines = [text for _, text in evidence["dgx200"][0]["lines"]]
    assert re.fullmatch(r"first x+ \[4,606 characters left out\] x+", lines[0])
    assert (lines[30], lines[-1]) == ("(40 lines left out)", "last")


def test_a_first_run_has_no_trend_and_a_cluster_finding_no_node():
    page = rendered(replace(recording_of(problem(None, "ib.ports", "no subnet manager")), trend=()), "html")
    assert ">cluster</a></b>" in page
    assert 'id="trend"' not in page
    assert "Content-Security-Policy\" content=\"default-src 'none'; script-src 'sha256-" in page


@pytest.mark.parametrize(
    ("values", "from_zero", "levels"),
    [
        ([0, 0], True, ["0", "1"]),
        ([1, 2], True, ["0", "1", "2"]),
        ([0.1, 0.35], True, ["0", "0.1", "0.2", "0.3", "0.4"]),
        ([61, None, 78, float("nan")], False, ["60", "65", "70", "75", "80"]),
    ],
)
def test_a_plot_has_round_levels_that_span_its_points(values, from_zero, levels):
    plot = line_plot({"line": list(enumerate(values))}, from_zero)
    assert [label for _, label in plot.y_ticks] == levels
    assert all(plot.y_ticks[-1][0] <= y <= plot.y_ticks[0][0] for _, y in plot.lines["line"])


def test_nothing_to_plot():
    assert line_plot({"line": [(0, None)]}) is None


def test_a_command_that_needs_a_login_goes_to_a_node_that_answers_or_is_left_out():
    def commands(*nodes):
        supplies = (problem(node, "ib.ports", "no power", command="ssh {node} ipmitool") for node in nodes)
        report = report_of(recording_of(problem("dgx01", "node.reachable", "silent"), *supplies).run)
        return [finding["command"] for finding in report["findings"] if finding["check"] == "ib.ports"]

    assert (commands("dgx01", "dgx02"), commands("dgx01")) == (["ssh dgx02 ipmitool"], [""])


@pytest.mark.parametrize(("group", "refused"), [(None, 4), (Group("switch", "leaf1", ("dgx04",)), 1)])
def test_a_failure_of_the_cluster_or_of_its_group_keeps_a_node_from_being_accepted(group, refused):
    burnt = pages.certificate(problem(None, "gpu.burn", "all are slow", group=group))
    summaries = re.findall("<summary>.*", rendered(burnt, "html"))
    assert "is not accepted" in summaries[3]
    assert sum("is not accepted" in summary for summary in summaries[1:]) == min(refused, 3)
