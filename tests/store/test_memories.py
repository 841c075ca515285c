"""What a check remembers belongs to the node and the check."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from rackvet.store.codec import pack, to_json
from rackvet.store.database import Database
from rackvet.store.memories import Remembered, load_memories, write_memories
from rackvet.store.schema import FORMAT_1
from tests.support.commands import rackvet
from tests.support.offline import NO_PLAN

LOGGED = [("site.log", "fail")]
ROSE = [("site.count", "warn")]


def test_a_fault_holds_under_every_runbook_and_the_gate_until_a_reboot(site):
    site.run("hourly")
    assert site.found("nightly", log="boot1 sxid") == LOGGED
    assert site.found("hourly", log="boot1") == site.found("never-run") == LOGGED
    assert rackvet("gate", "--budget=2m", "--runbook", "hourly.yml").code == 1
    assert site.found("hourly", log="boot2") == site.found("nightly") == []


def test_a_check_under_another_id_shares_it_and_a_shell_check_of_that_name_does_not_erase_it(site):
    site.run("one", checks="[{use: site.log, id: mine}]", log="boot1 sxid")
    assert site.found("two", checks="[{id: mine, run: 'true'}]", log="boot1") == []
    assert site.found("three") == LOGGED


def test_two_entries_of_one_check_keep_their_own_baselines(site):
    both = "[{use: site.count}, {use: site.count, id: other, with: {column: 1}}]"
    assert (
        site.found(checks=both)
        == site.found(checks=both)
        == site.found("nightly", "--only", "other", checks=both)
        == []
    )
    assert site.found(checks=both, count="0 600") == [("other", "warn")]


def test_a_new_runbook_starts_from_the_baseline_of_another(site):
    site.run("nightly")
    assert site.found("renamed", count="50") == ROSE


@pytest.mark.slow
@pytest.mark.parametrize("counts", [["50", "50"], ["8", "16", "24"]], ids=["seen by both", "too slow for the hourly"])
def test_a_frequent_runbook_does_not_hide_a_rise_from_the_nightly_one(site, counts):
    site.run("nightly")
    for count in counts:
        hourly = site.found("hourly", count=count)
    assert (hourly, site.found("nightly")) == ([], ROSE)
    assert rackvet("replay", "last", "--strict").code == 1
    assert site.found("nightly") == site.found("hourly") == []


def log(*errors, boot="1"):
    return {"boot": boot, "events": [[error, 1] for error in errors]}


@pytest.mark.parametrize(
    ("quick", "slow", "kept"),
    [
        (log("a"), log(), log("a")),
        (log(), log("a"), log("a")),
        (log("a", "b"), log("b", "c"), log("b", "c", "a")),
        (log("a", boot="2"), log("b"), log("a", boot="2")),
    ],
)
def test_a_slow_run_does_not_undo_what_a_quick_one_remembered_meanwhile(tmp_path, quick, slow, kept):
    database = Database(tmp_path)
    for runbook, started, memory in (("before", 0, log()), ("quick", 2, quick), ("slow", 1, slow)):
        with database.writing() as store:
            write_memories(database, store, runbook, started, {"n1": Remembered({}, {"c": memory}, {"c": log()})})
    assert load_memories(database) == {"n1": {"c": kept}}


def test_the_upgrade_loses_no_fault_that_any_runbook_remembered(tmp_path):
    rows = [
        ("last-boot", 1, {"c": log("gone", boot="0")}),
        ("renaming", 2, {"mine": log("a"), "count": 5}),
        ("site", 3, {"c": log("b")}),
        ("preflight", 4, {"c": log(), "count": 7}),
    ]
    plan = pack(replace(NO_PLAN, runbook={"checks": [{"use": "c", "id": "mine"}]}))
    with closing(sqlite3.connect(tmp_path / "history.sqlite")) as store, store:
        store.executescript(f"{FORMAT_1}; PRAGMA user_version = 1")
        store.execute("INSERT INTO runs VALUES (1, 'id', 'renaming', 0, '', ?, '')", [plan])
        store.executemany("INSERT INTO memories VALUES (?, 'n1', ?, ?)", [(*row[:2], to_json(row[2])) for row in rows])
    assert load_memories(Database(tmp_path)) == {"n1": {"c": log("a", "b"), "count": 7}}
    assert load_memories(Database(tmp_path), "renaming")["n1"]["count"] == 5


def test_a_look_that_is_not_stored_keeps_the_fault_that_it_saw_and_moves_no_baseline(site):
    site.run()
    site.show(log="boot1 xid79", count="9 500")
    rackvet("doctor", site.folder / "nightly.yml", "--local")
    assert len(site.runs()) == 1
    assert site.found(log="boot1", count="15 500") == [("site.log", "fail"), ("site.count", "warn")]


def test_a_silence_knows_the_checks_that_a_narrower_run_left_out(site):
    checks = "[{id: first, run: 'true'}, {id: second, run: 'true'}]"
    site.run(checks=checks)
    site.run("nightly", "--only", "first", checks=checks)
    assert rackvet("silence", "all", "second", "--until", "2099-01-01", "--reason", "known").code == 0
