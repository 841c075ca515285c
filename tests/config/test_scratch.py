"""No copy of a secret outlives `kill -9`."""

import codecs
import json
from contextlib import suppress

import pytest

from tests.support.collecting import PATIENCE, Sleeper, start_cli
from tests.support.required import wait_until

pytestmark = pytest.mark.slow

SECRET = "correct-horse-battery"


def files_with_the_secret(folder):
    found = []
    for path in folder.rglob("*"):
        with suppress(OSError):
            if not path.is_symlink() and SECRET.encode() in path.read_bytes():
                found.append(path)
    return found


def test_a_run_that_is_killed_in_a_playbook_leaves_nothing(tmp_path):
    sleeper, scratch = Sleeper(), tmp_path / "tmp"
    scratch.mkdir()
    hosts = f"n1 ansible_connection=local bmc_password={SECRET}\n"
    (tmp_path / "hosts.ini").write_bytes(codecs.BOM_UTF8 + hosts.encode())
    tasks = [{"debug": {"var": "bmc_password"}}, {"raw": str(sleeper)}]
    (tmp_path / "play.yml").write_text(json.dumps([{"hosts": "all", "gather_facts": False, "tasks": tasks}]))
    (tmp_path / "book.yml").write_text(json.dumps({"checks": [{"id": "play", "playbook": "play.yml"}]}))
    (tmp_path / "config.yml").touch()
    environment = {
        "TMPDIR": str(scratch),
        "ANSIBLE_HOME": str(scratch / "ansible"),
        "RACKVET_STATE_DIR": str(scratch / "state"),
        "RACKVET_CONFIG": str(tmp_path / "config.yml"),
        "SOME_TOKEN": SECRET,
    }
    with start_cli("run", tmp_path / "book.yml", "-i", tmp_path / "hosts.ini", environment=environment) as run:
        try:
            sleeper.wait_until_running()
            assert len([*scratch.glob("rackvet-inventory-*"), *scratch.glob("rackvet-ansible-*")]) == 2
            assert files_with_the_secret(scratch) == []  # so it would not matter if the whole tree were killed
        finally:
            run.kill()
            sleeper.kill()
    wait_until(lambda: not any(scratch.glob("rackvet-*")), "all is gone", PATIENCE)
    assert files_with_the_secret(scratch) == []
