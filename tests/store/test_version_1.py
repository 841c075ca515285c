"""What the first release stored. The files in version_1 never change, and every later release has to pass this."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from rackvet.store.database import Database
from rackvet.store.memories import load_memories
from rackvet.store.outbox import waiting_messages
from rackvet.store.unfinished import find_unfinished, load_checkpoints
from tests.support.commands import rackvet

STORED = Path(__file__).with_name("version_1")
FIRST, SECOND = "20261225-155115-ad57", "20261225-155237-488b"


@pytest.fixture(autouse=True)
def history(tmp_path, monkeypatch):
    monkeypatch.setenv("RACKVET_STATE_DIR", str(tmp_path))
    with closing(sqlite3.connect(tmp_path / "history.sqlite")) as store:
        store.executescript((STORED / "history.sql").read_text())


def answer(*arguments):
    return rackvet(*arguments, "--format", "json").json


def findings(report):
    return [(found["nodes"], found["check"], found["status"]) for found in report["findings"]]


def test_runs_and_the_journal():
    history = answer("history")
    assert [(run["run_id"], run["verdict"]) for run in history["runs"]] == [(SECOND, "warn"), (FIRST, "fail")]
    assert [entry["playbook"] for entry in history["journal"]] == [None, "require-idle", "restart-fabric-manager"]
    assert "Fabric Manager is not running" in rackvet("history", "-w", "dgx01").out


def test_results_evidence_and_replay():
    expected = [("dgx01", "nvlink.fabric_manager", "fail"), ("dgx02", "host.raid", "warn")]
    assert findings(answer("report", FIRST)) == expected
    assert "nvme1n1p2[1](F)" in rackvet("explain", FIRST, "dgx02", "host.raid").out
    replayed = answer("replay", FIRST, "--only", "greeting")
    assert [result["status"] for result in replayed["results"] if result["check"] == "greeting"] == ["pass", "pass"]


def test_a_question_measures_the_old_runs_that_it_needs_once():
    first, again = (rackvet("query", "node.fabric_manager", "--format", "json") for _ in range(2))
    assert [row["node"] for row in first.json["rows"]] == ["dgx01", "dgx02"]
    assert ("older rackvet" in first.err, again.err) == (True, "")


def test_changes_and_silences():
    report = answer("report", SECOND)
    assert [found["check"] for found in report["cleared"]] == ["nvlink.fabric_manager"]
    assert report["findings"][0]["silenced"]["reason"] == "RMA 4411"
    assert "RMA 4411" in rackvet("silence", "--list").out


def test_what_waits_for_the_next_run():
    database = Database()
    assert "host.reboot" in load_memories(database, "nightly")["dgx01"]
    assert load_memories(database) == load_memories(database, "nightly")
    assert list(waiting_messages(database, "webhooks entry 1").values()) == [{"title": "rackvet nightly: 1 cleared"}]
    assert (
        load_checkpoints(database, find_unfinished(database, "last").id)["dgx01"].evidence["load"].stdout == "half way"
    )


def test_a_new_run_joins_it(tmp_path):
    (tmp_path / "nightly.yml").write_text("checks: [{id: greeting, run: echo hello}]")
    (tmp_path / "config.yml").write_text("retention: 36500d")
    done = rackvet("--config", tmp_path / "config.yml", "run", tmp_path / "nightly.yml", "--local")
    assert (done.code, done.err, len(answer("history")["runs"])) == (0, "", 3)


def test_the_bundle(tmp_path):
    bundle = shutil.make_archive(tmp_path / "ticket", "zip", STORED / "bundle")
    assert findings(answer("report", bundle)) == [("dgx02", "host.raid", "warn")]
    assert "nvme1n1p2[1](F)" in rackvet("explain", bundle, "dgx02", "host.raid").out
