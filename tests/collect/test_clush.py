"""What is particular to gateways. The conformance suite covers the rest."""

import os
import signal
import socket
from contextlib import suppress

import pytest

from rackvet.collect import clush
from rackvet.collect.workers import in_background
from rackvet.model.node import Node
from rackvet.model.probe import Trouble
from tests.support.collecting import (
    HELLO,
    PATIENCE,
    collect,
    collect_all,
    login_of,
    probe,
    processes,
    report_of,
    start_audit,
)
from tests.support.commands import rackvet
from tests.support.gateways import HERE, gateways_of, set_gateway_login, write_topology
from tests.support.required import wait_until

pytestmark = pytest.mark.slow

NODES = [f"n{number}" for number in range(1, 7)]


@pytest.fixture
def lab(make_lab):
    return make_lab(*NODES)


@pytest.fixture
def gateways(lab, tmp_path):
    """Each gateway notes its process ids in a file of its name."""
    gateways = gateways_of(lab)
    for name in ("gw1", "gw2"):
        set_gateway_login(gateways, name, shell="/bin/bash", first=f"echo $$ >>{tmp_path}/{name}")
    return gateways


def route(*lines):
    write_topology("\n".join(["[routes]", *lines]))


def greetings(found):
    return {evidence["hello"].stdout for evidence in found.values()}


def wait_until_no_ssh(lab):
    wait_until(lambda: not processes(lambda words: str(lab.ssh_config) in words), "every ssh has ended")


def test_both_gateways_take_nodes_and_those_outside_the_topology_are_reached_directly(lab, gateways, tmp_path):
    route(f"{HERE}: gw[1-2],gw-dead", "gw[1-2]: n[1-5]", "gw-dead: n99")
    assert greetings(collect_all(lab, "clush", NODES, [HELLO])) == {"hello\n"}
    assert (tmp_path / "gw1").exists() and (tmp_path / "gw2").exists()


def test_two_levels_of_gateways_one_of_them_down(lab, gateways, tmp_path):
    route(f"{HERE}: gw1", "gw1: gw-dead,gw2", "gw-dead,gw2: n[1-6]")
    assert greetings(collect_all(lab, "clush", NODES, [HELLO])) == {"hello\n"}
    assert (tmp_path / "gw2").exists()


def test_a_gateway_that_dies_mid_run_leaves_its_nodes_unknown_and_spares_the_rest(lab, gateways, tmp_path):
    route(f"{HERE}: gw[1-2]", "gw[1-2]: n[1-6]")
    (tmp_path / "began").touch()
    wait = f"sleep 1; echo >>{tmp_path}/began; until [ -e {tmp_path}/go ]; do sleep 0.1; done"
    audit = start_audit(lab, [{"id": "slow", "run": wait, "timeout": "9m"}], "-w", "n[1-6]", "--transport", "clush")
    wait_until(lambda: len((tmp_path / "began").read_text()) == 6, "all probes run", PATIENCE)
    for pid in (tmp_path / "gw1").read_text().split():
        os.kill(int(pid), signal.SIGKILL)
    (tmp_path / "go").touch()

    code, results = report_of(audit)
    lost = [node for node in NODES if results[node, "node.reachable"]["status"] != "pass"]
    rerouted = lab.logins - 6  # those whose first output had yet to arrive
    assert 0 < len(lost) + rerouted < 6
    assert code == (3 if lost else 0)
    for node in lost:
        assert results[node, "node.reachable"]["status"] == "unknown"
        assert "gateway gw1" in results[node, "node.reachable"]["observed"]
        assert results[node, "slow"]["status"] not in ("pass", "fail")
    assert {results[node, "slow"]["status"] for node in NODES if node not in lost} == {"pass"}
    wait_until_no_ssh(lab)


def test_nodes_are_rerouted_round_gateways_that_are_down_or_silent(lab, gateways, monkeypatch):
    route(f"{HERE}: gw2,gw-dead,gw-silent", "gw2,gw-dead,gw-silent: n[1-6]")
    lab.ssh_config.write_text("Host gw-silent\n  ConnectTimeout 1\n" + lab.ssh_config.read_text())
    with socket.create_server((gateways.addresses["gw-silent"], gateways.port)):
        assert greetings(collect_all(lab, "clush", NODES, [HELLO])) == {"hello\n"}
    assert lab.logins == 6


@pytest.mark.parametrize(
    ("gateway", "first", "words"),
    [
        ("gw-dead", "", "Connection refused"),
        ("gw1", "PATH=/nonexistent", "python3"),
        ("gw1", "echo 'Welcome!'", "gateway gw1: "),
    ],
    ids=["down", "no python", "chatty"],
)
def test_a_failed_gateway_is_named_and_spares_those_behind_another(lab, gateways, gateway, first, words):
    route(f"{HERE}: {gateway},gw2", f"{gateway}: n1", "gw2: n2")
    set_gateway_login(gateways, "gw1", first=first)
    found = collect_all(lab, "clush", ["n1", "n2"], [HELLO])
    assert (login_of(found["n1"]).trouble, found["n2"]["hello"].stdout) == (Trouble.JUMP_HOST, "hello\n")
    assert words in login_of(found["n1"]).detail


def test_a_gateway_that_throttles_logins_is_tried_again(lab):
    gateways = gateways_of(lab, options="MaxStartups 1")
    with socket.create_connection((gateways.addresses["gw1"], gateways.port)) as crowd:
        crowd.recv(1)
        running = in_background(lambda: collect(lab, "clush", [HELLO]))
        wait_until(lambda: "past MaxStartups" in gateways.log.read_text(), "a login is dropped", PATIENCE)
    assert running.result(PATIENCE)["hello"].stdout == "hello\n"


def test_a_gateway_with_an_unknown_key_is_not_entered(lab, gateways):
    gateways.known_hosts.write_text("")
    login = login_of(collect(lab, "clush", [HELLO]))
    assert (login.trouble, gateways.logins) == (Trouble.JUMP_HOST, 0)
    assert "Host key verification failed" in login.detail


def test_a_frozen_gateway_is_not_taken_for_a_frozen_node(lab, gateways, sleeper, tmp_path, monkeypatch):
    running = in_background(lambda: collect(lab, "clush", [probe("slow", f"{sleeper}")]))
    sleeper.wait_until_running()
    gateway = int((tmp_path / "gw1").read_text())
    os.kill(gateway, signal.SIGSTOP)
    try:
        monkeypatch.setattr(clush, "_GATEWAY_SILENCE_SECONDS", 0.5)
        login = login_of(running.result(PATIENCE))
    finally:
        with suppress(ProcessLookupError):
            os.kill(gateway, signal.SIGCONT)
    assert login.trouble is Trouble.JUMP_HOST
    assert "gateway gw1: nothing heard" in login.detail
    sleeper.wait_until_gone()
    wait_until_no_ssh(lab)


def test_nodes_that_share_a_gateway_each_get_their_own_long_script(lab, gateways):
    nodes = [Node(name, sysroot=f"/{name}") for name in ("n1", "n2", "n3")]
    found = collect_all(lab, "clush", nodes, [probe("long", f": {'x' * 200_000}; echo $SYSROOT")])
    assert [evidence["long"].stdout for evidence in found.values()] == ["/n1\n", "/n2\n", "/n3\n"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("gw1: n1\n", "no section headers"),
        ("[routes]\nelsewhere: gw1\ngw1: n1\n", f"start at {HERE}"),
        (f"[routes]\n{HERE}: gw[1\n", "gw[1"),
        (f"[routes]\n{HERE}: gw1\ngw1: gw2\ngw2: gw1\n", "gw1"),
    ],
    ids=["no section", "another root", "bad range", "loop"],
)
def test_a_broken_topology_is_bad_configuration(lab, text, words):
    write_topology(text)
    done = rackvet("run", "audit", "-w", "n1", "--ssh-config", lab.ssh_config, "--transport", "clush")
    assert (done.code, lab.logins) == (2, 0)
    assert "topology.conf" in done.err and words in done.err
