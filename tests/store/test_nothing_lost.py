"""Wrong clocks, missing settings, damaged rows and other programs."""

import shutil
import socket
import sqlite3
from contextlib import closing
from datetime import datetime, timedelta, timezone

import pytest

from rackvet.store.codec import pack
from rackvet.store.database import Database
from rackvet.store.outbox import queue_message, waiting_messages
from rackvet.store.silences import active_silences
from tests.support.commands import rackvet

NODE = socket.gethostname().partition(".")[0]
SILENCE = ("silence", NODE, "site.part", "--until", "7d", "--reason", "RMA")


@pytest.mark.parametrize("days", [365, -365, 80])
def test_a_wrong_clock_deletes_no_run_memory_silence_or_open_problem(site, days):
    site.run(log="boot1 sxid", part="broken A")
    rackvet(*SILENCE)
    for _ in range(3):
        site.run("nightly", "--only", "site.count", days=days, log="boot1")
    findings = site.run().json["findings"]
    assert [(f["check"], f["change"], bool(f["silenced"])) for f in findings] == [
        ("site.log", "ongoing", False),
        ("site.part", "ongoing", True),
    ]
    assert len(site.runs()) == 5


def test_a_clock_that_is_behind_brings_back_no_silence(site):
    rackvet(*SILENCE)
    assert active_silences(Database(), datetime.now(timezone.utc) - timedelta(365)) == {}


@pytest.mark.slow
def test_the_store_remembers_its_retention(site):
    site.configure("retention: 400d")
    site.run(days=-105)
    site.configure()
    for days in range(-98, 1, 7):
        site.run(days=days)
    assert len(site.runs()) == 16
    site.configure("retention: 10d")
    site.run()
    assert len(site.runs()) == 3


def test_runs_that_an_outside_reader_keeps_out_are_stored_later_and_remembered_meanwhile(site, monkeypatch):
    for module in ("engine.audit", "store.waiting"):
        monkeypatch.setattr(f"rackvet.{module}.PATIENCE", 0.05)
    site.run()
    with closing(sqlite3.connect(site.store, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM runs").fetchall()
        first, second = site.run(log="boot1 sxid"), site.run("hourly", log="boot1")
        assert [(done.code, "kept aside" in done.err) for done in (first, second)] == [(1, True)] * 2
        assert "wait to be stored" in rackvet("history").err
    assert [run["run_id"] for run in site.runs()[:2]] == [second.json["run_id"], first.json["run_id"]]
    assert "sxid" in rackvet("explain", "last~1", NODE).out
    assert [finding["change"] for finding in site.run().json["findings"]] == ["ongoing"]
    assert not list(site.store.with_name("waiting").iterdir())


COLUMNS = {
    "runs": "summary plan run started",
    "evidence": "record",
    "statuses": "status",
    "changes": "result",
    "open_problems": "problems",
    "memories": "memories written",
    "silences": "silence until made",
    "journal": "entry",
    "unfinished": "run",
    "retention": "seconds",
    "layouts": "fields",
    "series": "serial last_run",
    "readings": "readings",
}
COMMANDS = ("history", f"history -w {NODE}", "history --lemons", "silence", "report last~1", f"explain last~1 {NODE}")


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["'{bad'", "'[]'", "1e300", "CAST(x'ff00' AS TEXT)"])
def test_damage_in_any_column_loses_no_run_and_gives_no_traceback(site, damage):
    site.configure("retention: 30d")
    site.run(part="broken A")
    rackvet(*SILENCE)
    with closing(sqlite3.connect(site.store)) as store, store:
        store.execute("INSERT INTO journal VALUES (1, ?, '')", [NODE])
        store.execute("INSERT INTO unfinished VALUES ('x', 1, '')")
    whole = shutil.copy(site.store, site.folder)
    for table, column in ((table, column) for table, columns in COLUMNS.items() for column in columns.split()):
        shutil.copy(whole, site.store)
        with closing(sqlite3.connect(site.store)) as store, store:
            store.execute(f"UPDATE {table} SET {column} = {damage}")
        ran = site.run(part="lost")
        assert site.runs()[0]["run_id"] == ran.json["run_id"], (table, column)
        for command in (*COMMANDS, "run --resume last"):
            assert "Traceback" not in rackvet(*command.split()).err, (table, column, command)


def test_a_damaged_memory_is_dropped_with_one_warning(site):
    site.run()
    with closing(sqlite3.connect(site.store)) as store, store:
        store.execute("UPDATE memories SET memories = '{bad'")
    first, second = site.run(), site.run()
    assert (first.code, first.err.count("damaged row in memories"), second.err) == (0, 1, "")


def test_a_memory_that_its_check_cannot_read_is_replaced(site):
    site.run()
    with closing(sqlite3.connect(site.store)) as store, store:
        store.execute("UPDATE memories SET memories = ?", [pack({"site.log": 5})])
    assert (site.found(), site.found()) == ([("site.log", "unknown")], [])


def test_a_damaged_notification_does_not_hold_up_the_others(tmp_path):
    database = Database(tmp_path, warn=print)
    for title in ("first", "second"):
        queue_message(database, ["hook"], {"title": title})
    with database.writing() as store:
        store.execute("UPDATE outbox SET message = '{bad' WHERE id = 1")
    assert waiting_messages(database, "hook") == {2: {"title": "second"}}


@pytest.mark.slow
def test_a_silence_covers_its_part_even_when_lost_but_not_the_replacement(site):
    site.run(part="broken A")
    rackvet(*SILENCE)
    assert [site.run(part=part).code for part in ("broken A", "lost", "well B")] == [0, 0, 0]
    replaced = site.run(part="broken B")
    assert (replaced.code, replaced.json["findings"][0]["change"]) == (1, "new")
