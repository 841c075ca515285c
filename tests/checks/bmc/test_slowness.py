"""A slow BMC, and a controller that stalls."""

import json
import signal
import subprocess
import sys
import threading
import time
from dataclasses import asdict

import pytest

from rackvet.api import Node, Request
from rackvet_checks.bmc import redfish_client
from rackvet_checks.bmc.access import TIMED_OUT, Obstacle, Obstructed, Session, log_in_patiently
from rackvet_sim.redfish import look_up
from tests.support.bmc import audit

SYSTEMS = "/redfish/v1/Systems"
CONTROLLER = """\
import json, sys
from rackvet.api import Bmc
from tests.support.bmc import audit
print(audit(Bmc(**json.load(sys.stdin)), seconds=3)[0].code)
"""


@pytest.fixture
def held(serve, tree):
    """A BMC that is `asked`, and answers once it is `released`."""

    def systems(target):
        server.asked.set()
        server.released.wait(60)
        return look_up(tree, target)

    server = serve({**tree, SYSTEMS: systems})
    server.asked, server.released = threading.Event(), threading.Event()
    yield server
    server.released.set()


def test_a_bmc_that_connects_but_is_slow_only_warns(held):
    results = audit(held.bmc, seconds=2)
    assert [(r.status, r.short_code, r.action) for r in results] == [("warn", "slow", "watch")] * 4
    assert len(held.requests) == 1
    held.released.set()
    assert {result.status for result in audit(held.bmc)} == {"pass"}


@pytest.mark.slow
def test_a_late_handshake_gets_all_of_the_time(serve, tree, monkeypatch):
    server = serve(tree)
    at_once = server._serve
    monkeypatch.setattr(server, "_serve", lambda *connection: (time.sleep(0.5), at_once(*connection)))
    monkeypatch.setattr(redfish_client, "LEAST_CONNECT_SECONDS", 0.1)
    monkeypatch.setattr(redfish_client, "CONNECT_SHARE", 0)
    assert audit(server.bmc)[0].status == "pass"


@pytest.mark.slow
def test_a_controller_that_was_stopped_blames_no_bmc(held, request):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CONTROLLER], cwd=request.config.rootpath, **pipes) as controller:
        try:
            json.dump(asdict(held.bmc), controller.stdin)
            controller.stdin.close()
            assert held.asked.wait(60)
            controller.send_signal(signal.SIGSTOP)
            held.released.set()
            time.sleep(3)  # past its deadline
        finally:
            controller.send_signal(signal.SIGCONT)
        assert controller.stdout.read() == "bmc.reachable/controller\n"


@pytest.mark.parametrize("detail", [TIMED_OUT, "connection dropped"])
def test_silence_gets_a_second_try(detail):
    silences = [Obstructed(Obstacle.SILENT, detail)]

    def log_in(request):
        if silences:
            raise silences.pop()
        return Session("on")

    assert log_in_patiently(Request(Node("a"), time.monotonic() + 60, threading.Event()), log_in).power == "on"
