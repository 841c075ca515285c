"""The history commands, on local runs of a shell check whose answer is in a file."""

import json
import resource
import signal
import socket
import sqlite3
import subprocess
import zipfile
from contextlib import closing, contextmanager

import pytest

from tests.support.commands import PROGRAM, installed, rackvet
from tests.support.offline import write
from tests.support.required import wait_until

NODE = socket.gethostname().partition(".")[0]


class Site:
    def __init__(self, folder):
        self.folder = folder
        self.runbook = write(
            folder / "nightly.yml",
            f"""
            vars: {{limit: 90, file: {folder / "used"}}}
            checks:
              - id: space
                run: cat {{{{ file }}}}
                expect: {{number: {{max: "{{{{ limit }}}}"}}}}
            """,
        )

    def run(self, used, *options):
        (self.folder / "used").write_text(f"{used}\n")
        return rackvet("run", self.runbook, "--local", *options)


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("RACKVET_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path)
    return Site(tmp_path)


def test_quiet_prints_only_news_and_keeps_the_exit_code(site):
    nights = [site.run(used, "--quiet") for used in (10, 95, 97, 20, 20)]
    assert [(done.code, bool(done.out), done.err) for done in nights] == [
        (0, False, ""),
        (1, True, ""),
        (1, False, ""),
        (0, True, ""),
        (0, False, ""),
    ]
    assert "[new]" in nights[1].out
    assert "CLEARED" in nights[3].out


def test_history_report_diff_and_explain(site):
    site.run(10)
    ran = site.run(95, "--format", "json")
    assert rackvet("report", ran.json["run_id"], "--format", "json") == ran
    assert [run["verdict"] for run in rackvet("history", "--format", "json").json["runs"]] == ["fail", "pass"]
    assert "the number is over 90" in rackvet("history", "-w", NODE).out

    forward, back = (
        rackvet("diff", *runs, "--format", "json").json for runs in (("last~1", "last"), ("last", "last~1"))
    )
    assert ([f["check"] for f in forward["new"]], forward["cleared"]) == (["space"], [])
    assert (back["new"], back["nodes"]) == ([], {NODE: {"from": "fail", "to": "pass"}})

    explained = rackvet("explain", "last", NODE).out
    assert f"$ cat {site.folder}/used\n> | 95" in explained
    assert "expected at most 90" in explained
    assert 'The command meets `expect`: {"number":{"max":90.0}}' in explained


def test_replay_tries_a_threshold_with_no_node_and_stores_nothing(site):
    ran = site.run(85, "--format", "json")
    (site.folder / "used").unlink()
    assert rackvet("replay", "last", "--format", "json").json["results"] == ran.json["results"]
    assert rackvet("replay", "last", "--var", "limit=80").code == 1
    assert len(rackvet("history", "--format", "json").json["runs"]) == 1


def test_replay_does_not_take_another_commands_output_for_evidence(site):
    site.run(85)
    assert rackvet("replay", "last", "--var", "file=/other").code == 3
    assert rackvet("replay", "last", "--runbook", "audit", "--only", "gpu.count", "--skip", "node.*").code == 3


def test_a_silence_holds_the_exit_code_until_it_is_removed(site):
    site.run(95)
    assert rackvet("silence", NODE, "space", "--until", "7d", "--reason", "ticket 12").code == 0
    silenced = site.run(95, "--strict")
    assert (silenced.code, "ticket 12" in silenced.out, site.run(95, "-q").out) == (0, True, "")
    (listed,) = rackvet("silence", "--list", "--format", "json").json["silences"]
    assert rackvet("silence", "--remove", listed["id"]).code == 0
    back = site.run(95, "-q")
    assert (back.code, "[new]" in back.out) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["silence", "n1", "gpu.cuont", "--until", "1d", "--reason", "x"], "did you mean 'gpu.count'"),
        (["silence", "n1", "gpu.count", "--until", "2001-01-01", "--reason", "x"], "a later date"),
        (["silence", "n1", "gpu.count", "--until", "7", "--reason", "x"], "such as 7d"),
        (["silence", "n1", "gpu.count"], "--until"),
        (["run", "nightly.yml", "-i", ""], "the path is empty"),
        (["silence", "--remove", "4"], "no silence 4"),
        (["report", "last"], "no run yet"),
        (["report", "nightly.yml"], "not a rackvet bundle"),
        (["history", "-w", "n1"], "no stored run"),
    ],
)
def test_bad_usage(site, arguments, message):
    done = rackvet(*arguments)
    assert (done.code, done.out) == (2, "")
    assert message in done.err


@pytest.mark.parametrize("damage", ["not a database", None])
def test_the_report_comes_even_if_the_store_does_not_work(site, damage):
    store = site.folder / "state" / "history.sqlite" if damage else site.folder / "state"
    store.parent.mkdir(exist_ok=True)
    store.write_text(damage or "a file where the folder should be")
    done = site.run(95, "--quiet")
    assert (done.code, "the number is over 90" in done.out, "was not stored" in done.err) == (1, True, True)
    assert store.read_text() == (damage or "a file where the folder should be")


def test_a_newer_store_is_left_untouched_by_every_command(site):
    site.run(10)
    store = site.folder / "state" / "history.sqlite"
    with closing(sqlite3.connect(store)) as connection:
        connection.execute("PRAGMA user_version = 99")
    before = store.read_bytes()
    answers = [site.run(95), *map(rackvet, ("history", "report", "silence")), rackvet("silence", "--remove", "1")]
    assert [(done.code, "newer rackvet" in done.err) for done in answers] == [(1, True), *[(2, True)] * 4]
    assert "the number is over 90" in answers[0].out
    assert store.read_bytes() == before


@pytest.mark.slow
def test_a_store_that_cannot_grow_loses_one_run_and_not_its_news(site):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))

    site.run(10)
    (site.folder / "used").write_text("95\n")
    done = installed("run", site.runbook, "--local", "--quiet", preexec_fn=limit_files)
    assert (done.code, "the number is over 90" in done.out, "was not stored" in done.err) == (1, True, True)
    assert "[new]" in site.run(95, "--quiet").out
    assert [run["verdict"] for run in rackvet("history", "--format", "json").json["runs"]] == ["fail", "pass"]


SLOW = """
    checks:
      - {id: quick, run: "true"}
      - {id: slow, run: "touch began; while [ -e hold ]; do sleep 0.1; done; false", needs: [quick], timeout: 5m}
"""


@contextmanager
def held_run(site):
    """A run of slow.yml that has finished one check, and waits in the next until the block ends."""
    (site.folder / "began").unlink(missing_ok=True)
    (site.folder / "hold").touch()
    command = [PROGRAM, "run", write(site.folder / "slow.yml", SLOW), "--local", "--quiet", "--format", "json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as run:
        try:
            wait_until((site.folder / "began").exists, "the run is under way")
            yield run
        finally:
            (site.folder / "hold").unlink()
            run.communicate()


@pytest.mark.slow
def test_a_second_run_does_not_overlap_the_first_unless_that_was_killed(site):
    with held_run(site) as first:
        second = rackvet("run", "slow.yml", "--local")
        assert (second.code, "still going" in second.err) == (3, True)
        assert site.run(10).code == 0  # another runbook may
        first.kill()
    assert rackvet("run", "slow.yml", "--local").code == 1
    assert [run["runbook"] for run in rackvet("history", "--format", "json").json["runs"]] == ["slow", "nightly"]


@pytest.mark.slow
def test_ctrl_c_reports_and_stores_what_was_collected_and_clears_nothing(site):
    assert rackvet("run", write(site.folder / "slow.yml", SLOW), "--local").code == 1
    with held_run(site) as run:
        run.send_signal(signal.SIGINT)
        report = json.loads(run.stdout.read())
    statuses = {result["check"]: result["status"] for result in report["results"]}
    assert (run.returncode, statuses["quick"], statuses["slow"], report["cleared"]) == (130, "pass", "unknown", [])
    assert rackvet("report", "--format", "json").json == report
    assert "(interrupted)" in rackvet("history").out
    assert [f["change"] for f in rackvet("run", "slow.yml", "--local", "--format", "json").json["findings"]] == [
        "ongoing"
    ]


def rewritten(source, target, name, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as new:
        for member in old.namelist():
            content = old.read(member)
            new.writestr(member, json.dumps(change(json.loads(content))) if member == name else content)
    return target


def test_a_bundle_opens_with_no_history_and_runs_nothing(site, monkeypatch):
    ran = site.run(95, "--format", "json")
    assert rackvet("bundle", "last", "-w", NODE, "-o", "ticket.zip").code == 0
    monkeypatch.setenv("RACKVET_STATE_DIR", str(site.folder / "elsewhere"))
    for command in ("report", "replay"):
        assert rackvet(command, "ticket.zip", "--format", "json").json["results"] == ran.json["results"]
    assert "| 95" in rackvet("explain", "ticket.zip", NODE).out

    def hostile(plan):
        plan["runbook"]["checks"][0]["run"] = "touch ran"
        plan["runbook"]["extends"] = "/etc/passwd"
        return plan

    assert rackvet("replay", rewritten("ticket.zip", "hostile.zip", "plan.json", hostile)).code == 1
    assert not (site.folder / "ran").exists()
    assert not (site.folder / "elsewhere").exists()


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("rackvet-bundle.json", lambda _: {"format": 2}, "newer rackvet"),
        ("run.json", lambda _: [], "missing or damaged"),
        ("run.json", lambda run: {**run, "profiles": {"../../x": "generic"}}, "not a valid name"),
    ],
)
def test_a_bad_bundle_is_refused(site, name, change, message):
    site.run(95)
    rackvet("bundle", "last", "-o", "ticket.zip")
    done = rackvet("replay", rewritten("ticket.zip", "bad.zip", name, change))
    assert (done.code, message in done.err) == (2, True), done.err


def test_a_bundle_replaces_no_other_kind_of_file(site):
    site.run(95)
    assert rackvet("bundle", "last", "-o", site.runbook).code == 2
    assert site.run(10).code == 0


def test_a_silence_of_a_node_that_no_run_had_says_so(site):
    site.run(95)
    done = rackvet("silence", f"{NODE},dgx3", "space", "--until", "7d", "--reason", "ticket 12")
    assert (done.code, "no stored run has dgx3;" in done.err) == (0, True)


def test_a_bundle_past_the_size_limit_is_refused(site, monkeypatch):
    site.run(95)
    rackvet("bundle", "last", "-o", "ticket.zip")
    monkeypatch.setattr("rackvet.store.bundle.MAX_MEMBER", 100)
    assert "past the limit" in rackvet("report", "ticket.zip").err
