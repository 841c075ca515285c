"""The shipped selftest on the demo cluster, and a burn-in on nodes that have none of the tools."""

import pytest

from tests.cli.test_burn_in import in_demo
from tests.support.commands import rackvet

pytestmark = pytest.mark.slow
NO_TOOLS = [f"--var={tool}=absent" for tool in ("nvbandwidth", "all_reduce_perf", "all_reduce_perf_mpi", "gpu_burn")]


def findings(done):
    return {(f["nodes"], f["check"], f["status"]) for f in done.json["findings"]}


def test_each_fault_fails_its_node_alone_and_a_replay_agrees():
    with in_demo(4, ["dgx01:gpu-miscalculates", "dgx02:slow-gpu", "dgx03:slow-host-copy"]) as cluster:
        done = rackvet("run", "selftest", "--format", "json")
        assert rackvet("replay", "last", "--format", "json").json["results"] == done.json["results"]
        assert list(cluster.folder.glob("nodes/*/rackvet*")) == []
    assert findings(done) == {(f"dgx0{number}", "gpu.selftest", "fail") for number in (1, 2, 3)}
    assert "SM 77" in done.out
    assert {r["status"] for r in done.json["results"] if r["node"] == "dgx04"} == {"pass"}


def test_a_burn_in_needs_no_tool_and_no_mpi(tmp_path):
    page = tmp_path / "certificate.html"
    with in_demo(4, ["dgx01:slow-host-copy", "dgx02:slow-all-reduce", "dgx03:no-gdrdma"]):
        only = "--only=gpu.selftest,gpu.bandwidth,nccl.*"
        done = rackvet("run", "burn-in", only, *NO_TOOLS, "--format", "json", "-o", page)
    assert findings(done) == {
        ("dgx01", "gpu.bandwidth", "fail"),
        ("dgx02", "nccl.all_reduce", "fail"),
        ("dgx03", "nccl.multi_node", "fail"),
    }
    assert {figure["engine"] for figure in done.json["figures"]} == {"built-in"}
    assert "<td>gpu.bandwidth, built-in</td>" in page.read_text()
