"""Advice names a faulty GPU for the vendor, and one trouble is still one finding."""

from dataclasses import replace

import pytest

from rackvet.api import Evidence
from rackvet.model.findings import find_causes, group_findings
from rackvet_checks.gpu.count import gpu_count
from rackvet_checks.gpu.memory import gpu_memory
from rackvet_checks.gpu.pcie import gpu_pcie
from rackvet_checks.gpu.recovery import gpu_recovery
from rackvet_checks.gpu.temperature import gpu_temperature
from rackvet_checks.gpu.throttle import gpu_throttle
from rackvet_checks.gpu.xid import gpu_xid
from rackvet_checks.infiniband.ports import ports
from rackvet_checks.nvlink.fabric import fabric
from rackvet_checks.nvlink.topology import topology
from rackvet_checks.software.containers import runtime
from tests.support.judging import judge, only, step, view
from tests.support.kernel import dmesg, xid
from tests.support.offline import judge_run
from tests.support.smi import node_with, report

TROUBLES = [
    (gpu_temperature, {"temperature/gpu_temp_tlimit": "-3 C"}),
    (gpu_throttle, {"clocks_event_reasons/clocks_event_reason_hw_slowdown": "Active"}),
    (gpu_pcie, {"pci/pci_gpu_link_info/pcie_gen/max_link_gen": "4"}),
    (gpu_memory, {"remapped_rows/remapped_row_pending": "Yes"}),
    (gpu_recovery, {"gpu_recovery_action": "Reset"}),
    (fabric, {"fabric/health/summary": "Unhealthy"}),
]


def findings(checks, *nodes):
    results = [result for check in checks for result in judge(check, *nodes)]
    return group_findings(results, find_causes(results))


@pytest.mark.parametrize(("check", "changes"), TROUBLES, ids=[check.name for check, _ in TROUBLES])
def test_some_gpus_are_named_and_all_gpus_fold_across_nodes(check, changes):
    advice = only(findings([check], node_with(changes, on=(1, 2)))).lead.advice
    assert "GPU 1 (serial 1650000001001, bus id 0000:2c:00.0) and GPU 2 (serial 1650000001002, " in advice

    node = node_with(changes, on=range(8))
    finding = only(findings([check], node, replace(node, name="other")))
    assert "every GPU" in finding.lead.advice
    assert "1650000001001" not in finding.lead.advice


def test_an_xid_that_asks_for_a_reset_names_the_gpu():
    node = view({"kernel-log": dmesg(xid(119, slot="0000:2c:00")), "nvidia-smi": report()})
    assert "serial 1650000001001, bus id 0000:2c:00.0" in only(findings([gpu_xid], node)).lead.advice


def test_a_lost_gpu_explains_a_container_runtime_that_trips_over_it():
    tools = Evidence("", "begin\ncli\ncli failed\nend\n", "nvidia-container-cli: nvml error: unknown error")
    evidence = {
        "identity": Evidence("", "product=DGXH100\nboot_id=\nuptime=\n"),
        "nvidia-smi": Evidence("", report(gpus=7)),
        "container-tools": tools,
    }
    run = judge_run([step(gpu_count), step(runtime)], {"node": lambda probes: evidence})
    assert (only(run.findings).lead.check, only(run.findings[0].symptoms).status) == ("gpu.count", "fail")


def test_a_missing_adapter_explains_a_gpu_that_has_none_beside_it():
    matrix = "\tGPU0\tNIC0\tCPU Affinity\nGPU0\t X \tSYS\t0-7\nNIC0\tSYS\t X \n"
    node = view({"ib-sysfs": "begin\nend\n", "nvidia-topo": matrix}, profile="dgx-h100")
    finding = only(findings([topology, ports], node))
    assert (finding.lead.check, finding.symptoms[-1].lead.summary) == ("ib.ports", "no HCA on its PCIe switch")
