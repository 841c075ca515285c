"""Sick nodes, odd logins and a controller that is cramped or killed."""

import os
import shlex
import signal
import socket
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from rackvet.collect import collector
from rackvet.collect import transport as transport_module
from rackvet.collect.workers import in_background
from rackvet.model.node import Node
from rackvet.model.probe import Trouble
from tests.support.collecting import (
    HELLO,
    PATIENCE,
    REMOTE_TRANSPORTS,
    TRANSPORTS,
    collect,
    collect_all,
    login_of,
    private,
    probe,
    processes,
    report_of,
    resetting_port,
    start_audit,
)
from tests.support.required import program, wait_until

pytestmark = pytest.mark.slow

remote = pytest.mark.parametrize("transport", REMOTE_TRANSPORTS)


def noting_its_folder(note, command):
    return f"readlink /proc/self/fd/9 >{note}; {command}"


def wait_until_clean(note, sleeper):
    sleeper.wait_until_gone()
    folder = Path(note.read_text()).parent
    assert folder.name.startswith("rackvet.")
    wait_until(lambda: not folder.exists(), "the node's scratch folder is gone")


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_an_ended_controller_leaves_nothing_behind_and_reports_if_it_can(lab, transport, make_sleeper, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    runs = []
    for ending in (signal.SIGINT, signal.SIGKILL, *([signal.SIGTERM] if transport == "ssh" else [])):
        sleeper, note = make_sleeper(), tmp_path / ending.name
        checks = [
            {"id": "quick", "run": "true"},
            {"id": "slow", "run": noting_its_folder(note, sleeper), "timeout": "9m", "needs": ["quick"]},
        ]
        where = ["--local"] if transport == "local" else ["-w", "n1", "--transport", transport]
        runs.append((ending, sleeper, note, start_audit(lab, checks, *where, environment={"TMPDIR": str(scratch)})))
    for ending, sleeper, _, audit in runs:
        sleeper.wait_until_running()
        audit.send_signal(ending)

    for ending, sleeper, note, audit in runs:
        if ending is signal.SIGKILL:
            audit.communicate()
        else:
            code, results = report_of(audit)
            statuses = {check: result["status"] for (_, check), result in results.items()}
            assert (code, statuses["quick"], statuses["slow"]) == (130, "pass", "unknown")
        wait_until_clean(note, sleeper)
    wait_until(
        lambda: not processes(lambda words: f"{tmp_path}/" in " ".join(words) and "sshd" not in words[0]),
        "all has ended",
    )
    assert list(scratch.iterdir()) == []


@remote
def test_a_node_that_reboots_is_named_and_its_probes_end(lab, transport, sleeper, tmp_path, one_retry):
    lab.set_login("n1", first=f"echo $PPID >{tmp_path}/session")
    note = tmp_path / "note"
    running = in_background(lambda: collect(lab, transport, [probe("slow", noting_its_folder(note, sleeper))]))
    sleeper.wait_until_running()
    lab.stop()
    os.kill(int((tmp_path / "session").read_text()), signal.SIGKILL)
    evidence = running.result(PATIENCE)
    # Ansible does not tell that the script had started, so the login is tried again.
    expected = "connection refused" if transport == "ansible" else "connection dropped while the probes ran"
    assert evidence["slow"].not_run == expected
    wait_until_clean(note, sleeper)


@remote
def test_a_server_frozen_mid_command_times_out(lab, transport, monkeypatch, tmp_path):
    for module in (collector, transport_module):
        monkeypatch.setattr(module, "SILENCE_SECONDS", 1.5)
    lab.set_login("n1", first="export SESSION=$PPID")
    frozen = tmp_path / "frozen"
    try:
        evidence = collect(
            lab, transport, [probe("freeze", f"echo $SESSION >{frozen}; kill -STOP $SESSION", timeout=1)]
        )
    finally:
        with suppress(FileNotFoundError, ProcessLookupError):
            os.kill(int(frozen.read_text()), signal.SIGKILL)
    assert login_of(evidence).trouble is Trouble.TIMEOUT
    wait_until(lambda: not processes(lambda words: str(lab.ssh_config) in words), "ssh has ended")


def test_a_silent_port_fails_its_node_by_the_deadline_and_spares_the_rest(lab):
    lab.ssh_config.write_text("Host dead\n  ConnectTimeout 1\n" + lab.client_config())
    with socket.create_server((lab.addresses["dead"], lab.port)):
        code, results = report_of(start_audit(lab, [{"id": "quick", "run": "true"}], "-w", "n1,dead"))
    assert (code, results["dead", "node.reachable"]["summary"]) == (1, "the node does not answer: timed out")
    assert (results["dead", "quick"]["status"], results["n1", "quick"]["status"]) == ("skip", "pass")


@pytest.mark.parametrize(("transport", "way"), [("ssh", ()), ("openssh", ()), ("ssh", ("-J", "n2"))])
def test_throttled_logins_are_tried_again(make_lab, transport, way):
    lab = make_lab("n1", "n2", options="MaxStartups 2")
    with ExitStack() as crowd:
        for _ in range(2):
            crowd.enter_context(socket.create_connection((lab.addresses["n1"], lab.port))).recv(1)
        running = in_background(lambda: collect(lab, transport, [HELLO], Node("n1", ssh_args=way)))
        wait_until(lambda: "past MaxStartups" in lab.log.read_text(), "a login is dropped", PATIENCE)
    assert running.result(PATIENCE)["hello"].stdout == "hello\n"


def test_a_deadline_between_tries_keeps_the_cause(lab, monkeypatch):
    monkeypatch.setattr(collector, "_THROTTLE_PAUSES", (PATIENCE * 2,))
    deadline = time.monotonic() + 2
    with resetting_port(lab.addresses["dead"], lab.port):
        evidence = collect(lab, "openssh", [HELLO], "dead", deadline=deadline)
    assert time.monotonic() < deadline + 30
    assert login_of(evidence).trouble is Trouble.DROPPED


def test_a_banner_is_not_taken_for_the_cause(make_lab, tmp_path, one_retry):
    (tmp_path / "banner").write_text("Idle sessions are timed out.\nConnection refused to all but staff.\n")
    lab = make_lab("n1", options=f"Banner {tmp_path}/banner")
    lab.set_login("n1", first="kill -KILL $PPID; exit")
    assert login_of(collect(lab, "openssh", [HELLO])).trouble is Trouble.DROPPED


@remote
def test_odd_logins_give_the_same_evidence(make_lab, transport, sleeper):
    logins = {
        "tcsh": {"shell": program("tcsh")},
        "zsh": {"shell": program("zsh")},
        "chatty": {"first": r"echo 'Welcome!'; echo 'tput: no TERM' >&2; printf '\377 no newline'"},
        "reading": {"first": "timeout 0.5 sh -c 'read answer'"},
        "german": {"environment": {"LANG": "de_DE.UTF-8", "LC_ALL": "de_DE.UTF-8", "LANGUAGE": "de"}},
    }
    if transport != "ansible":  # which waits for the stream to close, and needs base64 on the PATH
        logins |= {"holding": {"first": f"{sleeper} &"}, "pathless": {"environment": {"PATH": "/nonexistent"}}}
    lab = make_lab(*logins)
    for name, login in logins.items():
        lab.set_login(name, **login)
    found = collect_all(lab, transport, logins, [probe("p", "echo $LC_ALL; cat /nonexistent")])
    seen = {name: (evidence["p"].stdout, evidence["p"].stderr) for name, evidence in found.items()}
    assert seen == dict.fromkeys(logins, ("C\n", "cat: /nonexistent: No such file or directory\n"))


@pytest.mark.parametrize("transport", ["ssh", "openssh", "clush"])
def test_a_login_that_floods_is_cut_off(lab, transport):
    lab.set_login("n1", first="yes")
    assert login_of(collect(lab, transport, [HELLO])).trouble is Trouble.NO_SCRIPT


def test_full_and_read_only_folders_are_passed_over_and_can_be_reported(lab):
    full, locked = "mount -t tmpfs -o size=4k none {0}; yes >{0}/fill 2>&-", "mount -t tmpfs -o ro none {0}"
    mounts = {
        "n1": [full.format("/tmp"), locked.format("/dev/shm")],
        "n2": [locked.format("/tmp"), full.format("/dev/shm")],
        "n3": [locked.format(folder) for folder in ("/tmp", "/dev/shm", "/var/tmp")],
    }
    own_mounts = private("--mount", "--pid", "--fork", "--mount-proc")  # host.disk reads the mounts of process 1
    for name, steps in mounts.items():
        setup = "; ".join([*steps, 'HOME=/tmp; cd /; exec /bin/sh "$@"'])
        lab.set_login(name, shell=shlex.join([*own_mounts, "sh", "-c", setup, "-"]))
    _, results = report_of(start_audit(lab, [{"use": "host.disk"}], "-w", "n[1-3]"), subject="/tmp")
    assert results["n1", "host.disk"]["summary"] == "/tmp is running out of space"
    assert results["n2", "host.disk"]["summary"] == "/tmp is read-only"
    assert results["n3", "node.reachable"]["status"] == "unknown"
    assert "no writable folder" in results["n3", "node.reachable"]["observed"]


@pytest.mark.parametrize("transport", ["ssh", "openssh"])
def test_a_controller_with_256_open_files(lab, transport):
    lab.ssh_config.write_text(
        f"Host many*\n  HostName {lab.addresses['n1']}\n" + lab.client_config(KexAlgorithms="curve25519-sha256")
    )
    cramped = ["sh", "-c", 'ulimit -n 256 && exec "$@"', "-"]
    arguments = ["-w", "many[1-90]", "--fanout", "500", "--transport", transport]
    code, results = report_of(start_audit(lab, [], *arguments, under=cramped))
    assert (code, len(results), lab.logins) == (0, 90, 90)
