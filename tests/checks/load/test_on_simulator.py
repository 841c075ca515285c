from dataclasses import replace

import pytest

from rackvet.api import Evidence
from rackvet_checks.load.all_reduce import all_reduce
from rackvet_checks.load.burn import burn
from rackvet_checks.load.container import container_gpu
from rackvet_checks.load.gpu_bandwidth import bandwidth
from rackvet_sim.hardware import MODELS
from rackvet_sim.parts.load import DECLARED, FAULTS
from tests.support.judging import collect, judge, only, step, view
from tests.support.required import capture

CHECKS = {check.name: check for check in (all_reduce, bandwidth, burn, container_gpu)}


def result(check, sim, **params):
    params = {"image": DECLARED["container_image"]} if check is container_gpu else params
    return only(judge(check, collect(check, sim, **params), **params))


@pytest.mark.slow
@pytest.mark.parametrize("profile", MODELS)
def test_a_healthy_node_passes(sim_node, profile):
    sim = sim_node(profile=profile)
    assert [result(check, sim).status for check in CHECKS.values()] == ["pass"] * 4


@pytest.mark.parametrize("fault", [fault for fault in FAULTS if fault.check in CHECKS], ids=lambda fault: fault.name)
def test_each_fault_is_found_on_a_single_node(sim_node, fault):
    found = result(CHECKS[fault.check], sim_node(fault.name))
    assert (found.status, found.subject) == ("fail", None if fault.check == "nccl.all_reduce" else "GPU 3")


def test_a_busy_node_is_not_loaded(sim_node):
    assert "the node is in use" in result(burn, sim_node("gpu-leftover")).summary


@pytest.mark.slow
def test_mig_and_missing_tools_are_skips(sim_node):
    assert "MIG" in result(all_reduce, sim_node("mig-left-on")).summary
    missing = result(bandwidth, sim_node(), tool="/no such/nvbandwidth")
    assert missing.status == "skip"
    assert missing.summary.startswith("/no such/nvbandwidth was not found; build")


@pytest.mark.slow
@pytest.mark.parametrize("check", [all_reduce, bandwidth, burn], ids=lambda check: check.name)
def test_a_stray_line_anywhere_changes_no_verdict(sim_node, check):
    node, key = collect(check, sim_node("slow-gpu", "slow-host-copy")), step(check).probes[0].key
    lines, expected = node._evidence[key].stdout.splitlines(keepends=True), judge(check, node)
    for at in range(len(lines) + 1):
        stray = "Warning: /etc/x: Permission denied\n"
        evidence = replace(node._evidence[key], stdout="".join([*lines[:at], stray, *lines[at:]]), stderr=stray)
        assert judge(check, replace(node, _evidence=node._evidence | {key: evidence}, _parsed={})) == expected


@pytest.mark.parametrize(("check", "one_gpu"), [(all_reduce, "skip"), (bandwidth, "unknown")])
def test_a_test_that_must_run_is_unknown_without_its_tool_unless_it_cannot_apply(sim_node, check, one_gpu):
    missing = result(check, sim_node(), tool="/no/tool", must_run=True)
    assert (missing.status, f"--skip {check.name}" in missing.advice) == ("unknown", True)
    absent = {step(check).probes[0].key: Evidence("", exit_status=127)}
    node = view({"nvidia-smi": capture("h200/nvidia-smi-q-x.xml"), **absent})
    assert only(judge(check, node, must_run=True)).status == one_gpu


@pytest.mark.parametrize(
    ("then", "status"), [("exit 0", "pass"), ("echo '77, WARNING'; exit 0", "unknown"), ("exit 15", "unknown")]
)
def test_a_warning_of_nvidia_smi_is_no_process(sim_node, then, status):
    sim = sim_node()
    (sim.bin / "nvidia-smi").rename(sim.bin / "plain-smi")
    apps = f"echo 'WARNING: infoROM is corrupted at gpu 0000:1B:00.0'; {then}"
    sim.tool("nvidia-smi", f'case $1 in --query-compute-apps*) {apps} ;; esac; exec plain-smi "$@"')
    sim.write()
    assert result(all_reduce, sim).status == status
