import multiprocessing
import os
import random
import resource
import signal
import sqlite3
import time
from contextlib import closing
from dataclasses import replace
from datetime import timedelta

import pytest

from rackvet.model.errors import ConfigError
from rackvet.model.journal import Deed, Entry
from rackvet.model.probe import Evidence
from rackvet.model.recording import NodeRecord
from rackvet.model.result import Action
from rackvet.store.codec import pack_record
from rackvet.store.database import Database, StoreError
from rackvet.store.memories import Remembered, load_memories
from rackvet.store.node_history import load_events, load_histories, rank_lemons
from rackvet.store.runs import list_runs, load_run, save_run
from tests.support.offline import NO_PLAN, result, run_of
from tests.support.required import wait_until

YEAR = 365 * 86400
fork = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


@pytest.fixture
def database(tmp_path):
    return Database(tmp_path / "state")


def save(database, *results, output="raw", memories=None, retention=YEAR, **options):
    run = run_of(*(results or [result("n1", "c", "fail")]), **options)
    records = {node: pack_record(NodeRecord(1.0, {}, {"p": Evidence("cmd", output)}), {}) for node in run.profiles}
    return save_run(database, run, NO_PLAN, records, memories or {}, retention)


def test_a_run_comes_back_whole_and_only_its_owner_can_read_it(database):
    memories = {"n1": Remembered({"c": [7]})}
    saved = save(database, result("n1", "c", "fail", "é <b>", observed={"a": [1]}), memories=memories)
    loaded = load_run(database, saved.id)
    assert loaded.run == saved
    assert loaded.record("n1").evidence == {"p": Evidence("cmd", "raw")}
    assert load_memories(database, "audit") == {"n1": {"c": [7]}}
    assert [path.stat().st_mode & 0o777 for path in (database.path.parent, database.path)] == [0o700, 0o600]


def test_runs_are_named_by_last_and_reading_creates_nothing(database):
    with pytest.raises(ConfigError, match="no run yet"):
        load_run(database, "last")
    assert not database.path.parent.exists()
    first, second = save(database), save(database, night=1)
    assert [load_run(database, name).run.id for name in ("last", "LAST~1")] == [second.id, first.id]
    with pytest.raises(ConfigError, match="lists the 2"):
        load_run(database, "last~2")


def test_each_runbook_has_its_own_news(database):
    save(database, runbook="preflight")
    assert save(database).has_news
    assert not save(database).has_news


def test_retention_prunes_old_runs_with_their_evidence_and_keeps_first_seen(database):
    runs = [save(database, night=night, retention=2.5 * 86400) for night in range(5)]
    assert [summary.id for summary in list_runs(database, 99)] == [run.id for run in runs[:1:-1]]
    assert runs[-1].results[0].first_seen == runs[0].started
    with database.reading() as store:
        assert store.execute("SELECT count(*) FROM evidence").fetchone() == (3,)


@pytest.mark.parametrize(
    ("nights", "kept"),
    [([0, 30, 60, 90, 120, 150], 3), ([0, 30, 60, 90, 455], 4), ([0, 80, 0, 80, 0, 80], 6), ([0, 365, 730, 1095], 4)],
    ids=["monthly", "monthly, then a wrong clock", "a clock that jumps to and fro", "a clock that runs away"],
)
def test_a_site_that_runs_seldom_is_pruned_but_not_by_a_wrong_clock(database, nights, kept):
    for night in nights:
        save(database, night=night, retention=75 * 86400)
    assert len(list_runs(database, 99)) == kept


def test_a_newer_store_is_refused_untouched(database):
    save(database)
    with closing(sqlite3.connect(database.path)) as connection:
        connection.execute("PRAGMA user_version = 99")
    before = database.path.read_bytes()
    for attempt in (save, lambda d: list_runs(d, 1)):
        with pytest.raises(StoreError, match="newer rackvet"):
            attempt(database)
    assert database.path.read_bytes() == before


def noise():
    return random.Random(0).randbytes(200_000).hex()


def assert_whole(database):
    with database.reading() as store:
        assert store.execute("PRAGMA integrity_check").fetchone() == ("ok",)
    summaries = list_runs(database, 999)
    assert all(load_run(database, summary.id).record("n1").evidence for summary in summaries)
    return len(summaries)


def save_as(database, name):
    run = run_of(result("n1", "c", "fail"))
    record = pack_record(NodeRecord(1.0, {}, {"p": Evidence("cmd", noise())}), {})
    return save_run(database, replace(run, id=name), NO_PLAN, {"n1": record}, {}, YEAR)


def test_kill_9_while_writing_damages_nothing(database):
    save(database)

    def write_for_ever():
        for number in range(500):
            save_as(database, f"{os.getpid()}-{number}")

    for _ in range(5):
        writer = fork.Process(target=write_for_ever)
        writer.start()
        journal, give_up = database.path.with_name("history.sqlite-journal"), time.monotonic() + 20
        while not journal.exists() and time.monotonic() < give_up:
            pass
        os.kill(writer.pid, signal.SIGKILL)
        writer.join()
        assert assert_whole(database) >= 1
    assert not save(database).has_news


def test_a_full_disk_loses_only_the_new_run(database):
    save(database)

    def write_past_the_limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (database.path.stat().st_size + 8192,) * 2)
        with pytest.raises(StoreError):
            save_as(database, "too-big")

    writer = fork.Process(target=write_past_the_limit)
    writer.start()
    writer.join()
    assert (writer.exitcode, assert_whole(database)) == (0, 1)


def test_runs_at_once_are_all_kept_and_only_one_has_the_news(database):
    writers = [fork.Process(target=save_as, args=(database, f"run{n}")) for n in range(4)]
    for writer in writers:
        writer.start()
    wait_until(lambda: all(writer.exitcode == 0 for writer in writers), "all have saved")
    assert assert_whole(database) == 4
    assert sum(load_run(database, f"run{n}").run.has_news for n in range(4)) == 1


def test_lemons_count_episodes_and_follow_a_gpu_that_moves(database):
    def night(number, sick, runbook="audit"):
        nodes = {"n1": "GPU-a", "n2": "GPU-a", "n3": "GPU-c", "long": "GPU-d"}
        results = [result(node, "c", "fail" if node in sick else "pass", part=part) for node, part in nodes.items()]
        save(database, *results, night=number, runbook=runbook)

    for number, sick in enumerate([["n1", "n3"], [], ["n2"], [], ["n2"]]):
        night(number, [*sick, "long"])
    night(5, ["long"], "preflight")
    lemons = rank_lemons(load_events(database, 0))
    assert [(lemon.name, lemon.failures) for lemon in lemons] == [("GPU-a", 3), ("n2", 2)]

    (past,) = load_histories(database, {"n1", "never-run"}, 0)
    assert (past.latest, past.counts) == ("pass", {"fail": 1, "pass": 5})
    assert [event.result.change.value for event in past.events] == ["new", "cleared"]


def test_a_problem_that_came_and_went_is_cleared_once_for_each_episode(database):
    for night, status in enumerate(["fail", "pass"] * 2 + ["pass"] * 3):
        last = save(database, result("n1", "c", status), night=night)
    assert last.has_news
    assert [event.result.change.value for event in load_events(database, 0)] == ["new", "cleared"] * 2


@pytest.mark.parametrize(("after", "repaired", "lemons"), [("pass", False, 0), ("fail", True, 0), ("fail", False, 1)])
def test_the_reboot_that_was_to_mend_a_fault_is_no_second_episode(database, after, repaired, lemons):
    first = save(database, result("n1", "xid", "fail"))
    save(database, result("n1", "xid", after), result("n1", "reboot", "warn", action=Action.WATCH), night=1)
    journal = [Entry("n1", Deed.REPAIR, "ops", first.started + timedelta(hours=1), "", first.id)] * repaired
    assert len(rank_lemons(load_events(database, 0), journal)) == lemons


def test_an_old_repair_does_not_excuse_a_later_reboot(database):
    first = save(database, result("n1", "xid", "fail"))
    save(database, result("n1", "xid", "pass"), night=1)
    save(database, result("n1", "reboot", "warn", action=Action.WATCH), night=2)
    journal = [Entry("n1", Deed.REPAIR, "ops", first.started + timedelta(hours=1), "", first.id)]
    assert [lemon.name for lemon in rank_lemons(load_events(database, 0), journal)] == ["n1"]
