"""The expected figures were worked out from the scripts, not taken from the output."""

import sqlite3
import time
from contextlib import closing

import pytest
from playwright.sync_api import sync_playwright

from rackvet.model.journal import Deed, Ending
from rackvet.model.parts import Group
from rackvet.model.result import Status
from tests.support import browser
from tests.support.commands import rackvet
from tests.support.histories import CHECKS, NODES, day, failing, gpu, store_deed, store_run
from tests.support.reports import HOSTILE

MONTH = ("--since", "2026-03-01T00:00Z")


@pytest.fixture(autouse=True)
def _state(tmp_path, monkeypatch):
    monkeypatch.setenv("RACKVET_STATE_DIR", str(tmp_path))
    monkeypatch.setattr(time, "time", lambda: day(30).timestamp())


def stats(*arguments):
    done = rackvet("stats", *(arguments or MONTH), "--format", "json")
    assert (done.code, done.err) == (0, "")
    return done.json


def lost_gpu(node, serial="S1"):
    xid = failing(node, "gpu.xid", code="gpu.xid/off-the-bus", component=gpu(3, serial), explains=("gpu.count",))
    return [xid, failing(node, "gpu.count")]


def scripted_month():
    """A run each midnight, but for three nights. dgx04 is left out of two more."""
    ports = [failing("dgx03", "ib.ports", code="ib.ports/down", subject=f"mlx5_{n}") for n in range(2)]
    script = {
        2: lost_gpu("dgx01"),  # 72 h; on the way, the node is off, and then only its symptom shows
        3: [failing("dgx01", "node.reachable", explains=CHECKS)],
        4: [failing("dgx01", "gpu.count")],
        10: lost_gpu("dgx02"),  # the same GPU, mended in 6 h by the second playbook
        12: [failing("dgx04", "host.disk", Status.WARN)],
        13: lost_gpu("dgx02", "S2"),  # 24 h, within a week of that repair
        19: ports,  # 120 h, of which 48 were seen
        23: ports,
        28: [failing("dgx04", "host.disk", code="host.disk/full")],  # 48 h and still open
        29: [failing("dgx04", "host.disk", code="host.disk/full")],
    }
    for night in sorted(set(range(30)) - {20, 21, 22}):
        store_run(night, *script.get(night, ()), nodes=NODES[:3] if night in (6, 7) else NODES)
        if night == 2:
            store_run(2.5, runbook="ports", checks=("ib.ports",))  # it passes, and has not looked at the fault
    store_deed("dgx02", Deed.DRAIN, 10.05, 10.05, "gpu.xid", "gpu.count")
    store_deed("dgx02", Deed.REPAIR, 10.05, 10.25, "gpu.xid")
    store_deed("dgx02", Deed.PLAYBOOK, 10.06, 10.07, playbook="require-idle")
    store_deed("dgx02", Deed.PLAYBOOK, 10.1, 10.11, "gpu.xid", playbook="reset-gpu")
    store_deed("dgx02", Deed.PLAYBOOK, 10.2, 10.21, "gpu.xid", playbook="reboot")
    store_deed("dgx02", Deed.PLAYBOOK, 13.5, 13.6, "gpu.xid", playbook="reboot")
    store_deed("dgx01", Deed.DRAIN, 15, 15)
    store_deed("dgx01", Deed.RESUME, 15.125, 15.125)


def test_a_scripted_month():
    scripted_month()
    month = stats()
    seen, lost = 4 * 27 * 24 - 48, 72 + 6 + 24 + 48 + 48
    assert month["availability"] == pytest.approx(1 - lost / seen, abs=1e-6)
    assert (month["node_hours_seen"], month["node_hours_unseen"]) == (seen, 4 * 72 + 48)
    assert (month["incidents"], month["node_hours_lost"], month["gpu_hours_lost"]) == (5, lost, 8 * lost)
    assert month["time_to_repair_hours"] == {"count": 4, "median": 48, "mean": 55.5, "longest": 120}
    assert [(c["code"], c["incidents"], c["gpu_hours_lost"], c["nodes"]) for c in month["causes"]] == [
        ("gpu.xid/off-the-bus", 3, 816, "dgx[01-02]"),
        ("host.disk/full", 1, 384, "dgx04"),
        ("ib.ports/down", 1, 384, "dgx03"),
    ]
    offenders = month["repeat_offenders"]
    assert [(row["node"], row["incidents"]) for row in offenders["nodes"]] == [("dgx02", 2)]
    assert [(row["serial"], row["nodes"]) for row in offenders["serials"]] == [("S1", "dgx[01-02]")]
    assert [tuple(row.values()) for row in month["repairs"]] == [
        ("reboot", 2, 1, 1, 0, 0),
        ("reset-gpu", 1, 0, 0, 1, 0),
    ]
    assert [(row["nodes"], row["hours"]) for row in month["open"]] == [("dgx04", 48)]
    assert month["unseen"] == [{"from": "2026-03-21T00:00:00Z", "to": "2026-03-24T00:00:00Z", "hours": 72}]
    assert [(row["nodes"], row["hours"]) for row in month["unseen_nodes"]] == [("dgx04", 48)]
    assert month["maintenance_node_hours"] == 3
    assert [step["availability"] for step in month["timeline"]][18:25] == [1, 0.75, None, None, None, 0.75, 1]

    part = stats("--since", "2026-03-04T00:00Z", "--until", "2026-03-09T00:00Z", "-w", "dgx[01-02]")
    assert (part["incidents"], part["node_hours_lost"], part["availability"]) == (0, 48, 0.8)
    text = rackvet("stats", *MONTH).out
    assert "92.21%" in text
    assert "2026-03-21 00:00  2026-03-24 00:00  72 h" in text


def test_runs_from_before_there_were_sightings_give_the_same(tmp_path):
    scripted_month()
    before = stats()
    with closing(sqlite3.connect(tmp_path / "history.sqlite")) as store, store:
        store.execute("DELETE FROM sightings")
    assert stats() == stats() == before


def test_a_switch_that_takes_down_its_nodes_is_one_incident_and_blames_none():
    switch = failing(None, "ib.ports", group=Group("switch", "leaf1", NODES[:2]), explains=("ib.ports",))
    for night in range(26, 30):
        store_run(night, *[switch, *(failing(node, "ib.ports") for node in NODES[:2])] * (night % 2 == 0))
    found = stats()
    assert (found["incidents"], found["node_hours_lost"], found["repeat_offenders"]["nodes"]) == (2, 96, [])


def test_a_hooks_drain_is_an_incident_and_a_failed_playbook_is_told():
    store_run(29)
    store_deed("dgx01", Deed.DRAIN, 29.25, 29.25, "gpu.xid")
    store_deed("dgx01", Deed.PLAYBOOK, 29.3, 29.31, "gpu.xid", playbook="reboot", ending=Ending.FAILED)
    store_deed("dgx01", Deed.RESUME, 29.5, 29.5)
    found = stats()
    assert (found["incidents"], found["node_hours_lost"], found["repairs"][0]["failed"]) == (1, 6, 1)


def test_a_blind_run_sees_nothing_and_mends_nothing():
    store_run(27, failing("dgx01", "gpu.xid"), nodes=["dgx01"])
    store_run(28, *(failing("dgx01", check, Status.UNKNOWN) for check in CHECKS), nodes=["dgx01"])
    store_run(29, nodes=["dgx01"])
    found = stats()
    assert (found["availability"], found["time_to_repair_hours"]["longest"], len(found["unseen"])) == (0.5, 48, 2)


def test_a_failure_that_no_run_tries_again_lapses_after_a_week():
    store_run(10, failing("dgx01", "gpu.burn"), runbook="burn-in", checks=("gpu.burn",))
    for night in range(11, 30):
        store_run(night)
    found = stats()
    assert (found["node_hours_lost"], found["open"], found["time_to_repair_hours"]["count"]) == (8 * 24, [], 0)


def test_a_fault_that_was_just_found_in_a_simulation_is_told_as_such():
    store_run(0, failing("dgx01", "gpu.xid"), labels={node: {"simulated": "yes"} for node in NODES})
    period = ("--since", "2026-02-28", "--until", day(1 / 1440).isoformat())
    text = rackvet("stats", *period).out
    assert [said in text for said in ("under 3 min", "Simulated")] == [True, True]
    assert "GPU-hours lost by cause" not in rackvet("stats", *period, "--format", "html").out


def test_with_no_run_nothing_is_claimed(tmp_path):
    assert (stats()["availability"], stats()["unseen"][0]["hours"]) == (None, 720)
    assert "availability is not known" in rackvet("stats", "--format", "html").out
    assert rackvet("stats", "-o", tmp_path / "month.csv").code == 2
    assert rackvet("stats", "--since", "1d", "--until", "2d").code == 2


@pytest.mark.slow
def test_the_page_fits_a_phone_needs_no_network_and_keeps_text_as_text(tmp_path):
    scripted_month()
    store_run(29.5, failing("dgx01", "gpu.xid", code=HOSTILE + "x" * 200))
    assert rackvet("stats", *MONTH, "-o", tmp_path / "month.html").code == 0
    with sync_playwright() as playwright, browser.launch(playwright) as chromium:
        page = chromium.new_page(viewport={"width": 360, "height": 700})
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        page.goto((tmp_path / "month.html").as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert (page.locator(".columns").first.locator(".unseen").count(), page.locator("figure").count()) == (3, 4)
        assert (page.locator("script, img").count(), len(asked)) == (0, 1)


def test_a_history_of_one_minute_does_not_say_that_it_saw_nothing():
    store_run(0)
    assert "saw under 0.01% of" in rackvet("stats", "--since", "2025-01-01", "--until", day(1 / 1440).isoformat()).out
