import json
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing

import pytest
import yaml

from rackvet.store.codec import decompressed
from tests.support.commands import PROGRAM, installed, rackvet


@pytest.mark.slow
def test_the_demo_finds_its_faults_exits_0_and_leaves_nothing(tmp_path):
    home, scratch = tmp_path / "home", tmp_path / "tmp"
    home.mkdir()
    scratch.mkdir()
    done = installed("demo", "--nodes", "3", cwd=home, env={"HOME": str(home), "TMPDIR": str(scratch)})
    assert (done.code, "simulated" in done.err) == (0, True), done.err
    assert "dgx03  gpu.xid" in done.out
    assert [*home.iterdir(), *scratch.iterdir()] == []


NIGHTS = f"""
cron() {{ env -i LC_ALL=C PATH=/usr/bin:/bin RACKVET_CONFIG="$RACKVET_CONFIG" RACKVET_STATE_DIR="$RACKVET_STATE_DIR" \\
  ANSIBLE_HOME="$ANSIBLE_HOME" {PROGRAM} "$@"; }}
cron run audit --format json >1.json
cron run audit --quiet >2.txt 2>&1
rackvet demo --mend dgx02:xid-79 --plant dgx01:remap-pending
cron run audit --quiet --format json >3.json
rackvet replay last --format json >replay.json
rackvet bundle last -o ticket.zip
cp "$RACKVET_STATE_DIR/history.sqlite" "$RACKVET_DEMO/hosts.yml" .
exit 7
"""


@pytest.mark.slow
def test_three_nights_under_cron(tmp_path):
    done = installed("demo", "--nodes", "2", "--fault", "dgx02:xid-79", "--", "sh", "-c", NIGHTS, cwd=tmp_path)
    assert done.code == 7, done.err
    first, third, replayed = (json.loads((tmp_path / f"{name}.json").read_text()) for name in ("1", "3", "replay"))
    assert [(f["check"], f["nodes"], f["change"]) for f in first["findings"]] == [("gpu.xid", "dgx02", "new")]
    assert (tmp_path / "2.txt").read_text() == ""
    assert [(f["check"], f["nodes"], f["change"]) for f in third["findings"]] == [
        ("gpu.memory", "dgx01", "new"),
        ("host.reboot", "dgx02", "new"),
    ]
    assert [(f["check"], f["nodes"]) for f in third["cleared"]] == [("gpu.xid", "dgx02")]
    assert replayed["results"] == third["results"]

    password = yaml.safe_load((tmp_path / "hosts.yml").read_text())["dgx"]["hosts"]["dgx01"]["bmc_password"]
    assert password.encode() not in everything_in(tmp_path / "history.sqlite", tmp_path / "ticket.zip")


def everything_in(store, bundle):
    with closing(sqlite3.connect(store)) as connection, zipfile.ZipFile(bundle) as archive:
        blobs = connection.execute("SELECT record FROM evidence UNION SELECT plan FROM runs UNION SELECT run FROM runs")
        unpacked = [decompressed(blob) for (blob,) in blobs]
        return b"".join([store.read_bytes(), *unpacked, *map(archive.read, archive.namelist())])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--fault", "dgx03:xid79"], "did you mean 'xid-79'"),
        (["--fault", "dgx99:xid-79"], "dgx01 to dgx16"),
        (["--fault", "dgx01:sm-dead"], "all:sm-dead"),
        (["--profile", "dgx-1"], "choose from"),
        (["--mend", "dgx01:xid-79"], "inside a running demo"),
    ],
)
def test_bad_usage(arguments, message):
    done = rackvet("demo", *arguments)
    assert (done.code, message in done.err) == (2, True), done.err


def test_help_loads_no_heavy_library():
    script = "import sys, rackvet.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split()
    assert "click" in loaded
    assert not {"pydantic", "paramiko", "yaml", "jinja2", "httpx", "rich", "sqlite3"} & set(loaded)


def test_a_crash_exits_3_and_not_1(monkeypatch):
    monkeypatch.setattr("rackvet.config.plugins.load_checks", lambda folder: 1 / 0)
    done = rackvet("checks")
    assert (done.code, "bug in rackvet" in done.err) == (3, True)
