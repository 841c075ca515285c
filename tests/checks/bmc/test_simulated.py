"""The checks on the simulated cluster, by Redfish and in band."""

import pytest

from rackvet.api import Evidence
from rackvet_sim.cluster import Cluster
from rackvet_sim.hardware import MODELS
from rackvet_sim.parts.bmc import FAULTS
from rackvet_sim.redfish import RedfishServer
from tests.support.bmc import CHECKS, audit, events, power, problems, reachable, sensors
from tests.support.judging import collect, judge, only, statuses, view
from tests.support.redfish import ask, bmc_on


def in_band(node):
    return [result for check in CHECKS for result in judge(check, collect(check, node))]


@pytest.fixture
def server(tmp_path):
    with RedfishServer(Cluster.create(tmp_path / "cluster", 3)) as running:
        yield running


@pytest.mark.slow
@pytest.mark.parametrize("profile", MODELS)
def test_a_healthy_node_passes_both_ways(tmp_path, profile):
    cluster = Cluster.create(tmp_path, 1, profile)
    supplies = "skip" if profile == "gb200" else "pass"
    with RedfishServer(cluster) as server:
        assert [r.status for r in audit(bmc_on(server), profile=profile)] == ["pass", "pass", supplies, "pass"]
    assert [r.status for r in in_band(cluster.render("dgx01"))] == ["skip", "pass", supplies, "pass"]


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_a_fault_is_one_result_that_explains_the_rest(server, fault):
    server.cluster.plant("dgx02", fault.name)
    assert not problems(audit(bmc_on(server, "dgx01"), profile="dgx-h100"))
    ways = [audit(bmc_on(server, "dgx02"), profile="dgx-h100")]
    if fault.name != "bmc-down":
        ways.append(in_band(server.cluster.render("dgx02")))
    for results in ways:
        lead = only([result for result in results if result.check == fault.check])
        assert lead.status == fault.status
        rest = {check for check, _, _ in problems(results)} - {fault.check}
        assert "bmc.*" in lead.explains or rest <= set(lead.explains)
    server.cluster.mend("dgx02", fault.name)
    assert not problems(audit(bmc_on(server, "dgx02"), profile="dgx-h100"))


def test_a_dead_node_shows_as_powered_off_and_nothing_alarms(server):
    server.cluster.plant("dgx01", "node-down")
    results = audit(bmc_on(server), profile="dgx-h100")
    assert (results[0].summary, results[0].observed) == ("the BMC answers; power is off", "off")
    assert [result.status for result in results] == ["pass", "skip", "skip", "pass"]


@pytest.mark.parametrize(("silent", "expected"), [(2, {"fail", "pass"}), (3, {"unknown"})])
def test_the_controller_is_blamed_only_when_every_bmc_is_silent(server, silent, expected):
    for name in server.cluster.names[:silent]:
        server.cluster.plant(name, "bmc-down")
    results = judge(reachable, *(ask(bmc_on(server, name), reachable, name=name) for name in server.cluster.names))
    assert statuses(results) == expected
    assert any(result.node is None and "route" in result.summary for result in results) == (silent == 3)


def test_an_event_is_aged_by_the_bmc_clock_and_the_window_is_a_parameter(sim_node):
    node = collect(events, sim_node("bmc-event"))
    assert only(judge(events, node)).observed == "Thermal Trip, 60 min ago"
    assert statuses(judge(events, node, window="59m")) == {"pass"}
    assert len(judge(events, node, window="50d")) == 2


@pytest.mark.parametrize("check", [sensors, power, events], ids=lambda check: check.name)
def test_what_prevents_reading_in_band_is_a_skip(sim_node, check):
    node = sim_node()
    (node.bin / "ipmitool").write_text("#!/bin/sh\necho 'rackvet: sudo refused: ipmitool' >&2; exit 1\n")
    results = judge(check, collect(check, node))
    (node.sysroot / "dev/ipmi0").unlink()
    results += judge(check, collect(check, node))
    results += judge(check, view({check.probes[0].key: Evidence("", "begin\n", "ipmitool: not found\n", 127)}))
    assert statuses(results) == {"skip"}
    assert [result.summary.split()[-1] for result in results] == ["root", "/dev/ipmi0", "ipmitool"]


@pytest.mark.parametrize("script", ["exec sleep 60", "echo garbage", "true", "exit 1"])
def test_a_hung_or_garbled_ipmitool_is_unknown(sim_node, script):
    node = sim_node()
    (node.bin / "ipmitool").write_text(f"#!/bin/sh\n{script}\n")
    for check in (sensors, events):
        assert statuses(judge(check, collect(check, node, timeout=1 if "sleep" in script else None))) == {"unknown"}
