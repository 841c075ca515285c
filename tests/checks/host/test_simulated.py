"""The host and kernel log checks, with their probes really run on simulated nodes."""

from dataclasses import replace

import pytest

from rackvet.api import Evidence
from rackvet.config.params import validate_params
from rackvet.model.check import Check
from rackvet_checks.gpu import sxid, xid
from rackvet_checks.host import clock, cpu, disk, kernel, memory, mounts, nvme, raid, reboot, services
from rackvet_sim import cluster
from rackvet_sim.hardware import MODELS
from rackvet_sim.parts.host import storage, system
from rackvet_sim.parts.sources import kernel as kernel_part
from tests.support.judging import collect, judge, measured, statuses, view

MODULES = (xid, sxid, clock, cpu, disk, kernel, memory, mounts, nvme, raid, reboot, services)
CHECKS = {value.name: value for module in MODULES for value in vars(module).values() if isinstance(value, Check)}
DECLARED = {**system.DECLARED, **storage.DECLARED}
FAULTS = [fault for part in (system, storage, kernel_part) for fault in part.FAULTS]
COMMAND_CHECKS = sorted(
    name for name in CHECKS if name not in ("gpu.xid", "nvswitch.errors", "host.kernel", "host.reboot")
)


def params(check):
    return {name: value for name, value in DECLARED.items() if name in check.parameters}


def probes(check):
    return check.probes_for(validate_params(check, params(check)))


def collect_all(sim):
    everything = {probe.key: probe for check in CHECKS.values() for probe in probes(check)}
    return collect(Check("all", lambda node: (), tuple(everything.values())), sim, timeout=4)


def problems(*nodes):
    results = [result for check in CHECKS.values() for result in judge(check, *nodes, **params(check))]
    return [(result.node, result.check, result.status.value) for result in results if result.status.is_problem]


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    return collect_all(cluster.Cluster.create(tmp_path_factory.mktemp("healthy"), 1).render("dgx01"))


@pytest.mark.parametrize("profile", MODELS)
def test_every_healthy_model_is_clean(sim_node, profile):
    assert problems(collect_all(sim_node(profile=profile))) == []


def test_every_check_has_a_fault():
    assert {fault.check for fault in FAULTS} == set(CHECKS)


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_each_fault_gives_one_result_on_its_node_alone(sim_node, healthy, fault):
    node = collect_all(sim_node(fault.name))
    if fault.runs_to_show == 2:
        assert statuses(judge(CHECKS[fault.check], replace(node, remembered=healthy.boot_id))) == {fault.status}
    peers = [replace(healthy, name=name) for name in ("a", "b")]
    assert problems(node, *peers) == [("dgx01", fault.check, fault.status)] * (fault.runs_to_show == 1)


def assert_unknown(check, healthy, spoil):
    for spoilt in set(probes(check)) - {clock.NODE_TIME}:  # which only stands in for a time service
        evidence = {probe.key: healthy.evidence(probe) for probe in probes(check)}
        evidence[spoilt.key] = spoil(evidence[spoilt.key].stdout)
        results = judge(check, view(evidence), **params(check))
        assert statuses(results) == {"unknown"}, results
        assert not any("raised" in result.summary for result in results)


@pytest.mark.parametrize("name", COMMAND_CHECKS)
@pytest.mark.parametrize(
    "evidence",
    [Evidence(""), Evidence("", "", "sh: a: not found", 127), Evidence("", exit_status=None, timed_out=True)],
    ids=["empty", "missing", "hung"],
)
def test_no_evidence_is_unknown(healthy, name, evidence):
    assert_unknown(CHECKS[name], healthy, lambda _: evidence)


def test_a_healthy_node_is_measured(healthy):
    assert measured(cpu.cpu, healthy) == {None: {"cpus": 224}}
    assert round(measured(memory.memory, healthy)[None]["memory_gib"], -1) == 2020
    drives = measured(nvme.nvme, healthy)
    assert (len(drives), drives["nvme0"]["media_errors"]) == (10, 0)


def test_a_sandbox_is_healthy_without_sockets_or_a_writable_root():
    assert statuses(judge(cpu.cpu, view({"cpus": "online:0-3\npresent:0-3\nend\n"}))) == {"pass"}
    disks = "mount\t/\toverlay\toverlay\tro\nask\t/\nasked all\nanswer\t/\tblocks 9 0 0 inodes 9 0\nend\n"
    assert statuses(judge(disk.disk, view({"disks": disks}))) == {"pass"}
