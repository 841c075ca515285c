"""Leases on this machine, with a made-up root for the lock."""

import math
import threading
import time
from contextlib import ExitStack

import pytest

from rackvet.collect import node_lease
from rackvet.collect.collector import Collector
from rackvet.collect.node_lease import NodeLeases
from rackvet.collect.routes import Routes
from rackvet.model.node import Node
from rackvet.model.probe import LOST_LOGIN, Payload, Trouble
from tests.support.collecting import HELLO, Sleeper, probe
from tests.support.required import free_port, wait_until

LOAD = probe("load", "echo loaded", busy_command="true")


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    (tmp_path / "proc/sys/kernel/random").mkdir(parents=True)
    (tmp_path / "proc/sys/kernel/random/boot_id").write_text("first\n")
    return Node("n1", local=True, sysroot=str(tmp_path))


@pytest.fixture
def leases_of(node, tmp_path):
    (tmp_path / "ssh_config").touch()
    with ExitStack() as stack:

        def make(run_id, deadline=math.inf, **options):
            routes = stack.enter_context(Routes("ssh", tmp_path / "ssh_config", None, deadline, threading.Event()))
            made = NodeLeases(
                run_id, Collector(routes, sudo=False, deadline=deadline, cancelled=threading.Event()), **options
            )
            stack.callback(made.release, node)
            return made

        yield make


def load(held, node, the_probe=LOAD, boot_id="first"):
    evidence = held.collect(node, [the_probe], boot_id)[the_probe.key]
    return evidence.not_run or evidence.stdout


def test_a_node_stays_held_between_probes_until_it_is_released(leases_of, node):
    first, second = leases_of("one"), leases_of("two")
    assert load(first, node) == "loaded\n"
    assert load(second, node) == "not run: another intrusive test holds the node"
    assert first.release(node)
    assert load(second, node) == "loaded\n"


def test_a_brief_run_minds_a_hold_but_leaves_none(leases_of, node, tmp_path):
    brief, long = leases_of("brief", brief=True), leases_of("long")
    assert (load(brief, node), list(tmp_path.glob("rackvet*"))) == ("loaded\n", [])
    assert load(long, node) == "loaded\n"
    assert load(brief, node) == "not run: another intrusive test holds the node"


@pytest.mark.slow
def test_the_hold_of_a_controller_that_died_ends_by_itself(leases_of, node, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(node_lease, "LEASE_SECONDS", -int(LOAD.timeout) - 30)
        assert load(leases_of("dead"), node) == "loaded\n"
    wait_until(lambda: load(leases_of("next"), node) == "loaded\n", "the node is free", 60)


def test_a_leased_probe_gets_its_files_and_runs_again_when_they_change(leases_of, node, tmp_path):
    leases = leases_of("one")
    for size in (2**20, 5):
        (tmp_path / "data").write_bytes(bytes(size))
        files = (Payload("data", tmp_path / "data"),)
        assert (
            load(leases, node, probe("load", 'wc -c <"$RACKVET_FILES"/data', busy_command=":", files=files))
            == f"{size}\n"
        )
    assert not [*tmp_path.glob("rackvet.*"), *tmp_path.glob("rackvet-*/*.sh")]


def test_a_node_that_has_rebooted_gets_no_more_load(leases_of, node):
    assert "has rebooted" in load(leases_of("one"), node, boot_id="earlier")


def test_the_runs_deadline_stops_the_load(leases_of, node):
    sleeper = Sleeper()
    held = leases_of("one", time.monotonic() + 2)
    assert load(held, node, probe("load", str(sleeper), busy_command="true")) == "the run reached its deadline"
    assert not sleeper.pids()


def test_a_held_node_that_stays_away_is_given_up(leases_of, monkeypatch):
    monkeypatch.setattr(node_lease, "PATIENCE_SECONDS", 0.3 - HELLO.timeout)
    gone, held = Node("gone", host="127.0.0.1", port=free_port()), leases_of("one")
    held.adopt(gone, 1)
    evidence = held.collect(gone, [HELLO], None)
    assert LOST_LOGIN.parse(evidence[LOST_LOGIN.key]).trouble is Trouble.REFUSED
    assert "stopped answering" in evidence[HELLO.key].not_run
