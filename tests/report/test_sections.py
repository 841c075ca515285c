"""A plugin's rows can have any name and any shape."""

import json
from dataclasses import replace

import pytest

from rackvet.model.exhibits import SHAPES
from rackvet.model.parts import Component, Group
from rackvet.model.recording import NodeRecord, Recording
from rackvet.report.formats import EXTENSIONS, render
from rackvet.report.json_report import report_of
from tests.support.offline import NO_PLAN, result, run_of

FOREIGN = [{"mine": 1}, 7, ["x"], {"node": "dgx01"}]


def rendered(run, format_name):
    return render(report_of(run), format_name, Recording(run, NO_PLAN, lambda node: NodeRecord()))


@pytest.mark.parametrize("shows", [(), ("suspects", "exclude", "certificate")])
def test_foreign_rows_under_built_in_names_change_no_format_but_json_which_keeps_them(shows):
    plain = replace(run_of(result("dgx01", "gpu.xid", "fail")), shows=shows)
    names = [*SHAPES, "results", "verdict", "mine"]
    crowded = replace(plain, exhibits={name: list(FOREIGN) for name in names})
    for format_name in set(EXTENSIONS.values()) - {"json", "html"}:
        assert rendered(crowded, format_name) == rendered(plain, format_name)
    assert "gpu.xid" in rendered(crowded, "html")
    before, after = json.loads(rendered(plain, "json")), json.loads(rendered(crowded, "json"))
    assert {key: after[key] for key in before} == before
    assert all((after.get(f"plugin_{name}") or after[name]) == crowded.exhibits[name] for name in names)


def test_the_runbook_asks_for_its_sections_whatever_its_name():
    run = run_of(result("dgx01", "gpu.xid", "fail"), runbook="site")
    assert report_of(run)["exclude"] is None
    assert report_of(replace(run, shows=("exclude",)))["exclude"] == "--exclude=dgx01"
    assert report_of(replace(run, runbook="preflight"))["exclude"] == "--exclude=dgx01"
    assert "suspects" not in report_of(replace(run, runbook="triage", shows=()))


def test_a_groups_finding_explains_only_its_own_nodes_and_two_groups_stay_apart():
    def dead(name, *nodes):
        return result(None, "fabric", "fail", "a leaf is dead", explains=("ports",), group=Group("switch", name, nodes))

    port = Component("port", "mlx5_0")
    down = [result(f"n{number}", "ports", "fail", "down", component=port) for number in range(1, 5)]
    run = run_of(dead("leaf1", "n1", "n2"), dead("leaf2", "n3"), *down)
    report = report_of(run)
    findings = [(f["group"] and f["group"]["name"], f["nodes"], len(f["symptoms"])) for f in report["findings"]]
    assert findings == [("leaf1", "n[1-2]", 1), ("leaf2", "n3", 1), (None, "n4", 0)]
    assert "switch leaf1 (n[1-2])" in rendered(run, "text")
    assert (report["results"][2]["component"]["kind"], report["results"][2]["code"]) == ("port", "ports/problem")
