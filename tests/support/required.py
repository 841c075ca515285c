"""Real servers and captures: a test skips where they are absent, and fails there under .ci/run."""

import csv
import os
import shutil
import socket
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
CAPTURES = Path(os.environ.get("RACKVET_TEST_CAPTURES", CHECKOUT.parent / "shared" / "captures"))
SERVERS = {"sshd", "scontrol", "kubectl", "opensm", "ipmi_sim", "sushy-emulator", "chromium", "firefox-esr"}
current = SimpleNamespace(is_slow=True)  # conftest.py sets it for each test
_OWN_PROGRAMS = (str(CHECKOUT / ".venv" / folder / "bin") for folder in ("", "k8s", "geckodriver"))
SYSTEM_PATH = ":".join((os.environ["PATH"], *_OWN_PROGRAMS, "/usr/sbin", "/sbin"))


def absent(reason):
    if os.environ.get("RACKVET_TEST_REQUIRE_ALL"):
        pytest.fail(reason)
    pytest.skip(reason)


def program(name):
    """The full path of a program that the test needs."""
    assert name not in SERVERS or current.is_slow, f"a test that starts {name} has to be marked slow"
    return shutil.which(name, path=SYSTEM_PATH) or absent(f"{name} is not installed")


def capture_path(name):
    if not CAPTURES.is_dir():
        absent("the captures of real tool output are not beside the checkout")
    return CAPTURES / name


def capture(name):
    return capture_path(name).read_bytes().decode(errors="replace")


def captures_in(folder=""):
    """The manifest's paths in one folder or in all, to prove that a table of expectations leaves none out."""
    rows = csv.DictReader(capture("MANIFEST.tsv").splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE)
    return {row["path"] for row in rows if row["path"].startswith(folder and f"{folder}/")}


def free_port(kind=socket.SOCK_STREAM):
    with socket.socket(type=kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, what, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)
    return value
