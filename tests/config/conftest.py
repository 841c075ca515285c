import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from typing import Literal

import pytest

from rackvet.api import LOGIN, Probe, check, ok
from rackvet.config.document import read_document
from rackvet.config.runbook import load_runbook
from rackvet.config.settings import Settings
from rackvet.model.errors import ConfigError

PROBE = Probe("toy", "true", lambda evidence: evidence.stdout)


@dataclass(frozen=True)
class Mount:
    path: str
    kind: str = "nfs"


@check("toy.login", probes=[LOGIN])
def toy_login(node):
    yield ok("fine")


@check("toy.driver", probes=[PROBE])
def toy_driver(node, *, pin: str | None = None, level: Literal[1, 2] = 1, ratio: float = 1, strict: bool = False):
    yield ok("fine")


@check("toy.mounts", probes=[PROBE])
def toy_mounts(node, *, names: tuple[str, ...] = (), mounts: tuple[Mount, ...] = ()):
    yield ok("fine")


@pytest.fixture(autouse=True)
def no_site(monkeypatch, tmp_path):
    """The developer's own settings, history and vault stay out of these tests."""
    for name in list(os.environ):
        if name.startswith("ANSIBLE_") or name in ("RACKVET_CONFIG", "RACKVET_BMC_PASSWORD"):
            monkeypatch.delenv(name)
    (tmp_path / "xdg/rackvet").mkdir(parents=True)
    (tmp_path / "xdg/rackvet/config.yml").touch()
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "xdg"))
    monkeypatch.setenv("RACKVET_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.setenv("ANSIBLE_HOME", str(tmp_path / "ansible"))


@pytest.fixture
def toys():
    return {toy.name: toy for toy in (toy_login, toy_driver, toy_mounts)}


@pytest.fixture
def write(tmp_path):
    def write_file(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode())
        return path

    return write_file


@pytest.fixture
def load(write, toys):
    """Loads a runbook of toy checks; the keywords are --var."""

    def load_text(text, settings=None, /, **overrides):
        return load_runbook(read_document(write("book.yml", text)), toys, settings or Settings(), overrides)

    return load_text


@pytest.fixture
def refusal(tmp_path):
    """The message of the ConfigError that a call raises, with paths relative to the test's folder."""

    def message(function, *arguments, **keywords):
        with pytest.raises(ConfigError) as caught:
            function(*arguments, **keywords)
        return str(caught.value).replace(f"{tmp_path}/", "")

    return message


@pytest.fixture
def cli(tmp_path):
    def run(*arguments):
        command = [sys.executable, "-I", "-m", "rackvet", *map(str, arguments)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)

    return run
