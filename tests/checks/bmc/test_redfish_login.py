"""TLS, passwords, and answers that a BMC should not give."""

import json
import socket
import threading
from dataclasses import replace

import pytest

from rackvet.api import Evidence
from rackvet_checks.bmc import redfish_client
from rackvet_sim.redfish import Reply, write_certificate
from tests.support.bmc import audit, problems, reachable, sensors
from tests.support.judging import judge, only, statuses, view
from tests.support.redfish import TreeServer, ask, sushy_emulator
from tests.support.required import capture, free_port

SYSTEMS = "/redfish/v1/Systems"
CHASSIS = "/redfish/v1/Chassis"


def login(bmc, **how):
    return only(judge(reachable, ask(bmc, reachable, **how)))


@pytest.mark.slow
def test_against_sushy_emulator(tmp_path):
    with sushy_emulator(tmp_path) as bmc:
        assert [result.status for result in audit(bmc)] == ["pass", "pass", "skip", "skip"]
        assert login(replace(bmc, password="wrong")).summary == "the BMC refused the login"
        assert login(replace(bmc, ca_file=None)).summary == "the BMC's certificate is not trusted"
    assert (login(bmc).status, login(bmc).observed) == ("fail", "connection refused")


def test_a_wrong_password_is_tried_once(serve, tree):
    server = serve(tree)
    results = audit(replace(server.bmc, password="wrong"))
    assert (results[0].status, results[0].summary) == ("unknown", "the BMC refused the login")
    assert len(server.requests) == 1


def test_a_password_refused_midway_is_not_tried_again(serve, tree):
    server = serve({**tree, f"{CHASSIS}/DGX/Thermal": Reply(401)})
    assert statuses(judge(sensors, ask(server.bmc, sensors))) == {"unknown"}
    assert server.requests[-1].endswith("/Thermal")


def test_no_request_goes_to_an_untrusted_peer_unless_the_site_opts_out(serve, tree):
    server, other = serve(tree), serve(tree)
    for ca_file in (None, other.bmc.ca_file):
        result = login(replace(server.bmc, ca_file=ca_file))
        assert (result.status, result.summary) == ("unknown", "the BMC's certificate is not trusted")
    assert not server.requests
    assert statuses(audit(replace(server.bmc, ca_file=None, verify_tls=False))) == {"pass"}


def test_the_bmcs_own_certificate_is_trusted_whatever_it_names(tmp_path, tree):
    server = TreeServer(tmp_path / "bmc", tree)
    write_certificate(server.ca_file, server.key_file, address="127.0.0.2")
    with server:
        assert statuses(audit(server.bmc)) == {"pass"}


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ({"password": None}, "RACKVET_BMC_PASSWORD"),
        ({"user": None}, "bmc_user"),
        ({"problem": "bmc_password did not decrypt"}, "did not decrypt"),
        ({"ca_file": "/no/such/file"}, "bmc_ca_file"),
        ({"ca_file": __file__}, "bmc_ca_file"),
        ({"host": "not:an:address"}, "bmc_host"),
    ],
)
def test_bad_settings_are_unknown_with_the_fix(serve, tree, settings, fix):
    server = serve(tree)
    result = login(replace(server.bmc, **settings))
    assert result.status == "unknown"
    assert fix in f"{result.observed} {result.advice}"
    assert not server.requests


def test_a_name_that_is_not_found_is_unknown(serve, tree, monkeypatch):
    def no_such_name(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    bmc = serve(tree).bmc
    monkeypatch.setattr(socket, "getaddrinfo", no_such_name)
    assert (login(bmc).status, login(bmc).summary) == ("unknown", "the BMC's name was not found")


def test_a_bmc_that_takes_the_connection_but_is_late_with_the_handshake_only_warns(serve, tree):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        result = login(replace(serve(tree).bmc, port=mute.getsockname()[1]), seconds=0.6)
    assert (result.status, result.short_code) == ("warn", "slow")


def test_a_bmc_that_takes_no_connection_fails(serve, tree):
    """Linux ignores further clients while a listener's queue is full."""
    with socket.create_server(("127.0.0.1", 0), backlog=0) as full, socket.create_connection(full.getsockname()):
        result = login(replace(serve(tree).bmc, port=full.getsockname()[1]), seconds=1.5)
    assert (result.status, result.observed) == ("fail", "timed out")


def test_a_bmc_that_hangs_up_after_the_handshake_is_not_silent(serve, tree):
    def hang_up(target):
        raise ConnectionResetError

    server = serve({**tree, SYSTEMS: hang_up})
    result = login(server.bmc)
    assert (result.status, result.observed, len(server.requests)) == ("unknown", "connection dropped", 1)


def test_a_login_that_outlived_its_own_deadline_blames_the_controller():
    result = only(judge(reachable, view({"bmc-login": Evidence("", exit_status=None, timed_out=True)})))
    assert (result.status, result.code) == ("unknown", "bmc.reachable/controller")


def test_a_cancelled_run_asks_nothing_and_blames_nobody(serve, tree):
    server, cancelled = serve(tree), threading.Event()
    cancelled.set()
    assert login(server.bmc, cancelled=cancelled).status == "unknown"
    assert not server.requests


def test_proxy_variables_are_ignored_and_the_password_is_in_no_evidence(serve, tree, monkeypatch):
    for name in ("HTTPS_PROXY", "https_proxy", "ALL_PROXY"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "")
    server = serve(tree)
    node = ask(server.bmc, sensors)
    assert statuses(judge(sensors, node)) == {"pass"}
    assert server.password not in repr(node)


@pytest.mark.parametrize("way", ["redirect", "member", "next page"])
@pytest.mark.parametrize("prefix", ["https://", "//"])
def test_nothing_leads_to_another_server(serve, tree, way, prefix):
    other = serve(tree)
    away = f"{prefix}127.0.0.1:{other.bmc.port}{SYSTEMS}"
    answer = {
        "redirect": Reply(302, headers=(("Location", away),)),
        "member": {"Members": [{"@odata.id": away}]},
        "next page": {"Members": [], "Members@odata.nextLink": away},
    }[way]
    result = login(replace(serve({**tree, SYSTEMS: answer}).bmc, verify_tls=False))
    assert (result.status, result.observed) == ("unknown", "it points to another host")
    assert not other.requests


def test_a_redirect_within_the_bmc_is_followed(serve, tree):
    moved = {
        **tree,
        SYSTEMS: Reply(308, headers=(("Location", "/redfish/v1/Hosts"),)),
        "/redfish/v1/Hosts": tree[SYSTEMS],
    }
    assert login(serve(moved).bmc).status == "pass"


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (Reply(200, b"<html>"), "not a JSON object"),
        (Reply(200, b"[" * 200_000), "not a JSON object"),
        (Reply(200, b" " * (redfish_client.MAX_BYTES + 1)), "larger than"),
        (Reply(503), "HTTP 503"),
        (Reply(302, headers=(("Location", SYSTEMS),)), "HTTP 302"),
        ({"Members": []}, "not laid out"),
        ({"Members": [7]}, "not laid out"),
        ({"Members": [], "Members@odata.nextLink": SYSTEMS}, "pages"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_answer_is_unknown(serve, tree, answer, said):
    result = login(serve({**tree, SYSTEMS: answer}).bmc)
    assert result.status == "unknown"
    assert said in result.observed


def test_an_html_error_page_is_a_refused_login(serve, tree):
    error = json.loads(capture("redfish/error-403-html-body.json"))
    result = login(serve({**tree, SYSTEMS: Reply(error["status"], error["body"].encode())}).bmc)
    assert (result.status, result.summary) == ("unknown", "the BMC refused the login")


@pytest.mark.slow
def test_requests_are_capped(serve, tree):
    for number in range(1000):
        tree[CHASSIS]["Members"].append(tree.add(f"{CHASSIS}/Card{number}", ChassisType="Card"))
    server = serve(tree, expands=False)
    assert problems(judge(sensors, ask(server.bmc, sensors))) == {("bmc.sensors", "unknown", None)}
    assert len(server.requests) == 2 + redfish_client.MAX_REQUESTS
