"""The shipped burn-in on the demo cluster."""

import re
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from rackvet_sim import demo
from tests.support.commands import rackvet

FAULTS = ["dgx01:no-gdrdma", "dgx02:errors-under-load", "dgx03:slow-gpu", "dgx05:slow-rail", "dgx06:ib-down"]
STAGES = (
    "gpu.selftest",
    "dcgm.diag",
    "nccl.all_reduce",
    "gpu.bandwidth",
    "gpu.burn",
    "container.gpu",
    "ib.bandwidth",
    "nccl.multi_node",
)


@contextmanager
def in_demo(nodes, faults):
    with demo.running(nodes, "dgx-h100", faults) as running, pytest.MonkeyPatch.context() as patch:
        for name in ("RACKVET_CONFIG", "RACKVET_STATE_DIR"):
            patch.setenv(name, running.environment[name])
        yield running.cluster


@pytest.fixture(scope="module")
def burnt(tmp_path_factory):
    page = tmp_path_factory.mktemp("burn-in") / "certificate.html"
    with in_demo(6, FAULTS) as cluster:
        done = rackvet("run", "burn-in", "--format", "json", "-o", page)
        return SimpleNamespace(
            done=done,
            page=page.read_text(),
            replayed=rackvet("replay", "last", "--format", "json"),
            explained=rackvet("explain", "last", "dgx05", "ib.bandwidth", "--full").out,
            left=list(cluster.folder.glob("nodes/*/rackvet-*")),
        )


def statuses_of(report, node):
    return {result["check"]: result["status"] for result in report["results"] if result["node"] == node}


@pytest.mark.slow
def test_each_fault_is_one_finding_on_its_node_alone(burnt):
    findings = {(f["nodes"], f["check"], f["status"]): f["summary"] for f in burnt.done.json["findings"]}
    assert findings.keys() == {
        ("dgx01", "nccl.multi_node", "fail"),
        ("dgx02", "burnin.errors", "fail"),
        ("dgx03", "gpu.burn", "fail"),
        ("dgx05", "ib.bandwidth", "fail"),
        ("dgx06", "ib.ports", "fail"),
    }
    assert (burnt.done.code, findings["dgx05", "ib.bandwidth", "fail"]) == (1, "port mlx5_5 is slow")


def test_a_healthy_node_passes_every_stage_and_one_that_failed_the_audit_gets_no_load(burnt):
    assert {statuses_of(burnt.done.json, "dgx04")[stage] for stage in (*STAGES, "burnin.errors")} == {"pass"}
    assert {statuses_of(burnt.done.json, "dgx06")[stage] for stage in STAGES} == {"skip"}


def test_nothing_is_left_on_the_nodes(burnt):
    assert burnt.left == []


def test_a_replay_gives_the_same_results_and_explain_shows_the_rounds(burnt):
    for part in ("results", "figures", "soak", "contents"):
        assert burnt.replayed.json[part] == burnt.done.json[part]
    assert "-d mlx5_5 -i 1 -p 18518 --use_cuda_bus_id=0000:5c:00.0" in burnt.explained


def test_the_page_is_a_certificate(burnt):
    section = burnt.page.partition('id="certificate"')[2].partition("</section>")[0]
    nodes = {re.search(r"<b>(dgx\d+)", part)[1]: part for part in section.split("<details")[1:]}
    for wanted in ("passed every test", "1650000004007", "570.124.06", "360.0", "SM clock", "<polyline"):
        assert wanted in nodes["dgx04"]
    assert "is not accepted" in nodes["dgx05"]
    assert re.findall(r'class="fail"><span>([^<]+)', nodes["dgx05"]) == ["mlx5_5"]
    assert "was not put under load" in nodes["dgx06"]


@pytest.mark.slow
def test_one_node_with_partners_and_a_missing_tool(tmp_path):
    options = [
        "-w",
        "dgx02",
        "--format",
        "json",
        "--var",
        "partners=dgx[01-02]",
        "--var",
        "nvbandwidth=/no/nvbandwidth",
        "--var",
        "engine=tool",
    ]
    with in_demo(2, []):
        done = rackvet("run", "burn-in", *options)
        assert rackvet("replay", "last", "--format", "json").json["results"] == done.json["results"]
        on_purpose = rackvet("run", "burn-in", *options, "--skip", "gpu.bandwidth", "-o", tmp_path / "page.html")
    assert (done.code, [(f["check"], f["status"]) for f in done.json["findings"]]) == (
        3,
        [("gpu.bandwidth", "unknown")],
    )
    assert "/no/nvbandwidth was not found; build" in done.json["findings"][0]["summary"]
    partner = statuses_of(done.json, "dgx01")
    assert [stage for stage in STAGES if partner[stage] == "pass"] == ["ib.bandwidth", "nccl.multi_node"]
    assert [stage for stage in STAGES if statuses_of(done.json, "dgx02")[stage] != "pass"] == ["gpu.bandwidth"]
    assert (on_purpose.code, on_purpose.json["findings"]) == (0, [])
    page = (tmp_path / "page.html").read_text()
    assert re.findall(r"<b>(dgx\d+)</b> dgx-h100\s+(.*?)\s*</summary>", page) == [
        ("dgx02", "passed the tests that ran; 1 did not")
    ]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((), "name a RUNBOOK"),
        (("--resume", "last"), "not an unfinished run"),
        (("burn-in", "--resume", "last"), "leave them out"),
        (("burn-in", "--local", "--dry-run", "--var", "partners=dgx[1"), "dgx[1"),
    ],
)
def test_bad_usage(arguments, words):
    done = rackvet("run", *arguments)
    assert (done.code, words in done.err) == (2, True)
