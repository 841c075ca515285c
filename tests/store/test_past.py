import json

import pytest

from rackvet.model.trends import DAY
from rackvet.store.database import Database
from rackvet.store.past import Past
from tests.support.commands import installed, rackvet
from tests.support.histories import gpu, reading, store_run
from tests.support.offline import write

PLUGIN = """
from rackvet.api import Component, Measure, Probe, check, ok

ROWS = Probe("site-rows", "cat rows", lambda evidence: evidence.stdout.split())


@check("site.rows", probes=[ROWS])
def rows(node):
    "It counts."
    for index, word in enumerate(node.read(ROWS)):
        serial, _, count = word.partition("=")
        yield Measure(Component("gpu", f"GPU {index}", serial=serial), {"remapped_rows": int(count)})
    yield ok("counted")
"""
CHECKS = "[{use: site.rows}, {use: trend.errors}]"


@pytest.mark.slow
def test_a_run_warns_of_a_gpu_that_moved_and_its_replay_needs_no_history(site, monkeypatch):
    write(site.folder / "plugins" / "rows.py", PLUGIN)
    for days, rows in enumerate(["A=0 B=0 C=0", "A=1 B=0 C=0", "A=2 B=0 C=0"]):
        assert site.found(checks=CHECKS, days=days, rows=rows) == []
    report = site.run(checks=CHECKS, days=3, rows="B=0 C=0 A=3").json
    (warning,) = [result for result in report["results"] if result["status"] == "warn"]
    assert (warning["code"], warning["observed"]) == ("trend.errors/remapped-rows", "3 more in 3 d")
    assert (warning["component"]["name"], warning["component"]["serial"]) == ("GPU 2", "A")
    assert rackvet("bundle", "last", "-o", "ticket.zip").code == 0

    assert site.found(checks=CHECKS, days=4, rows="B=0 C=0") == [("trend.errors", "warn")]  # lost, not recovered
    assert site.found(checks=CHECKS, days=5, rows="B=0 C=0 D=9") == []

    monkeypatch.setenv("RACKVET_STATE_DIR", str(site.folder / "elsewhere"))
    replayed = rackvet("replay", "ticket.zip", "--format", "json").json
    assert [result["observed"] for result in replayed["results"] if result["status"] == "warn"] == ["3 more in 3 d"]


@pytest.mark.slow
def test_the_demos_gpu_is_warned_about_and_a_query_shows_its_past(tmp_path):
    audit = "rackvet run audit --only 'gpu.ecc_rate' --only 'trend.*' -o run.json >/dev/null"
    ask = "rackvet query --where 'gpu.remapped_rows>0' --since 1h --format csv"
    script = f"rackvet demo --plant dgx02:rows-climbing; for _ in 1 2 3; do {audit}; done; {ask}"
    done = installed("demo", "--nodes", 2, "--healthy", "--", "sh", "-c", script, cwd=tmp_path)
    (finding,) = json.loads((tmp_path / "run.json").read_text())["findings"]
    assert (finding["nodes"], finding["check"], finding["status"]) == ("dgx02", "trend.errors", "warn")
    assert done.out.count("dgx02,GPU 3,") == 3, done.err


def past_of(node, part):
    (trend,) = Past(Database()).of(node, [reading(node, part)], ("gpu.rows",))
    return trend.points


def test_the_past_follows_a_gpu_to_another_node(site):
    store_run(1, reading("dgx01", gpu(0, "A"), rows=1), reading("dgx02", gpu(4, "B"), rows=50))
    store_run(2, reading("dgx03", gpu(1, "A"), rows=2, other=7), runbook="burn-in")
    assert [value for _, value in past_of("dgx02", gpu(4, "A"))] == [1, 2]


def test_parts_that_all_give_one_id_do_not_share_a_past(site):
    store_run(1, reading("dgx01", gpu(0, "0"), rows=1), reading("dgx02", gpu(0, "0"), rows=50))
    assert [value for _, value in past_of("dgx01", gpu(0, "0"))] == [1]


def test_frequent_runs_still_see_far_back(site):
    for run in range(100):
        store_run(run / 4, reading("dgx01", gpu(0, "A"), rows=run), nodes=["dgx01"])
    points = past_of("dgx01", gpu(0, "A"))
    assert (len(points), points[-1][1]) == (22, 99)
    assert points[-1][0] - points[0][0] >= 14 * DAY


def test_another_run_can_be_stored_while_this_one_reads_the_past(site):
    store_run(1, reading("dgx01", gpu(0, "A"), rows=1))
    past = Past(Database())
    assert past.of("dgx01", [reading("dgx01", gpu(0, "A"))], ("gpu.rows",))
    with Database(patience=0).writing() as store:
        assert store.execute("DELETE FROM runs").rowcount == 1
