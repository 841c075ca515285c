import sqlite3
from contextlib import closing

from rackvet.store.database import Database
from rackvet.store.runs import load_run
from tests.support.commands import rackvet


def ask(site, query):
    with closing(sqlite3.connect(site.store)) as store, store:
        return store.execute(query).fetchall()


def test_plain_sql_gives_the_latest_values_and_a_parts_series(site):
    for part in ("well A", "broken A", "well B"):
        site.run(part=part)
    site.run("nightly", "--only", "site.count")
    assert dict(ask(site, "SELECT field, value FROM latest_measurements")) == {
        "gpu.address": "0000:5c:00.0",
        "gpu.id": "uuid-B",
        "gpu.serial": "B",
        "gpu.rows": 4,
        "gpu.state": "well",
        "node.load": 1.5,
    }
    series = (
        "SELECT run, kind, name, id, value FROM measurements WHERE serial = 'A' AND field = 'gpu.rows' ORDER BY run"
    )
    assert ask(site, series) == [(1, "gpu", "GPU 3", "uuid-A", 4), (2, "gpu", "GPU 3", "uuid-A", 6)]


def test_measurements_go_with_their_run(site):
    site.configure("retention: 36h")
    for days, part in enumerate(["well A", "well B", "well B"]):
        site.run(part=part, days=days)
    assert ask(site, "SELECT serial FROM series WHERE kind = 'gpu'") == [("B",)]
    assert ask(site, "SELECT DISTINCT run FROM readings") == [(2,), (3,)]


def test_a_lost_part_gets_the_serial_that_was_last_seen_in_its_place(site):
    for part in ("well A", "well B", "lost", "lost"):
        site.run(part=part)
    (lost,) = load_run(Database(), "last").run.findings
    assert (lost.lead.component.serial, lost.lead.part) == ("B", "uuid-B")


def test_runs_without_measurements_get_them_from_their_evidence(site):
    site.run(part="well A")
    site.run(part="well B")
    everything = "SELECT * FROM measurements ORDER BY run, field"
    before = ask(site, everything)
    for statement in ("DELETE FROM readings WHERE run = 1", "INSERT INTO unmeasured VALUES (1)"):
        ask(site, statement)
    assert [rackvet("history", "--measure", "--format", "json").json["measured"] for _ in range(2)] == [1, 0]
    assert ask(site, everything) == before
    assert ask(site, "SELECT DISTINCT run FROM latest_measurements") == [(2,)]
