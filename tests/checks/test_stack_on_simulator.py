"""The DCGM, NVLink and software checks together, through the real node script."""

from dataclasses import replace
from fnmatch import fnmatch

import pytest

from rackvet.api import Evidence, check
from rackvet_checks.gpu import dcgm
from rackvet_checks.host import operating_system
from rackvet_checks.nvlink import errors, fabric, fabric_manager, links, topology
from rackvet_checks.software import containers, cuda, cuda_libraries, fleet_versions, triton
from rackvet_sim.cluster import Cluster
from rackvet_sim.hardware import MODELS
from rackvet_sim.parts import nvlink as nvlink_part
from rackvet_sim.parts import software
from rackvet_sim.parts.gpu import dcgm as dcgm_part
from tests.support.judging import collect, judge, remembered, statuses, step, view

CHECKS = {
    one.name: one
    for one in (
        containers.runtime,
        cuda.alignment,
        cuda_libraries.libraries,
        dcgm.diag,
        fabric_manager.fabric_manager,
        fleet_versions.versions,
        links.links,
        fabric.fabric,
        errors.errors,
        topology.topology,
        operating_system.operating_system,
        triton.ready,
    )
}
FAULTS = [*dcgm_part.FAULTS, *nvlink_part.FAULTS, *software.FAULTS]


def declared(one):
    return {name: value for name, value in software.DECLARED.items() if name in one.parameters}


PROBES = {probe.key: probe for one in CHECKS.values() for probe in step(one, **declared(one)).probes}
EVERYTHING = check("test.everything", probes=list(PROBES.values()))(lambda node: ())


def second_run(cluster, **options):
    """A view for each check, with what it remembers from a first run."""
    first, second = (collect(EVERYTHING, cluster.render("dgx01"), **options) for _ in range(2))
    return {name: replace(second, remembered=remembered(one, first, **declared(one))) for name, one in CHECKS.items()}


def audit(folder, *faults, profile="dgx-h100", peers=(), **options):
    cluster = Cluster.create(folder, 1, profile)
    for fault in faults:
        cluster.plant("dgx01", fault)
    views = second_run(cluster, **options)
    return [
        result
        for name, one in CHECKS.items()
        for result in judge(
            one, views[name], *(replace(peer[name], name=f"peer{n}") for n, peer in enumerate(peers)), **declared(one)
        )
    ]


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    return second_run(Cluster.create(tmp_path_factory.mktemp("healthy"), 1))


@pytest.mark.slow
@pytest.mark.parametrize("profile", MODELS)
def test_a_healthy_node_passes_all_that_applies(tmp_path, profile):
    not_passed = {result.check: result.status for result in audit(tmp_path, profile=profile) if result.status != "pass"}
    skipped = {"dgx-a100": {"nvlink.fabric": "skip"}, "gb200": {"nvlink.fabric_manager": "skip"}}
    assert not_passed == skipped.get(profile, {})


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_a_fault_has_one_cause_on_one_node(tmp_path, healthy, fault):
    problems = [result for result in audit(tmp_path, fault.name, peers=[healthy] * 2) if result.status.is_problem]
    explained = [glob for result in problems for glob in result.explains]
    causes = [result for result in problems if not any(fnmatch(result.check, glob) for glob in explained)]
    assert {(result.check, result.status) for result in causes} == {(fault.check, fault.status)}
    assert len({(result.summary, result.advice) for result in causes}) == 1
    assert {result.node for result in problems} == {"dgx01"}


@pytest.mark.parametrize("fault", ["smi-hang", "driver-mismatch", "gpu-missing"])
def test_a_sick_driver_passes_nothing_that_needs_it(tmp_path, fault):
    passed = {result.check for result in audit(tmp_path, fault, timeout=2) if result.status == "pass"}
    assert not passed & {"dcgm.diag", "nvlink.links", "nvlink.topology", "nvlink.errors"}
    assert {"fleet.versions", "cuda.alignment", "host.os"} <= passed


def test_a_login_node_raises_nothing():
    evidence = {key: Evidence("", exit_status=127) for key in PROBES}
    evidence |= {"pci-devices": "end\n", "release": "KERNEL=6.8.0\nPRETTY_NAME=Linux\nend\n", "fabric-manager": "end\n"}
    assert statuses(result for one in CHECKS.values() for result in judge(one, view(evidence))) == {"pass", "skip"}


def spoiled(healthy, name, spoil):
    """The statuses when every probe of the check has had its output spoiled."""
    node, one = healthy[name], CHECKS[name]
    keys = [probe.key for probe in step(one, **declared(one)).probes]
    evidence = {key: spoil(node.evidence(PROBES[key])) for key in keys}
    results = judge(one, replace(node, _evidence=evidence, _parsed={}), **declared(one))
    assert not any("the check raised" in result.summary for result in results)
    return statuses(results)


@pytest.mark.parametrize("name", CHECKS)
@pytest.mark.parametrize(
    "evidence",
    [Evidence(""), Evidence("", "x\n"), Evidence("", exit_status=127), Evidence("", exit_status=None, timed_out=True)],
    ids=["empty", "garbage", "missing", "hung"],
)
def test_a_blind_check_is_unknown(healthy, name, evidence):
    assert spoiled(healthy, name, lambda _: evidence) == {"unknown"}


# fleet.versions passes on whatever it could read, and the topology's legend is not needed.
