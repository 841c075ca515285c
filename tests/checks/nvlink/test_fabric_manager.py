import pytest

from rackvet_checks.nvlink.fabric_manager import fabric_manager
from tests.support.judging import collect, judge, only, view

SWITCH = "0x068000 0x10de 0x22a3 /sys/devices/pci0000:06/0000:07:00.0\n"


def run(state="active", version="570.124.06", *, load="loaded", pci="", profile="dgx-h100", **context):
    text = f"LoadState={load}\nActiveState={state}\n" if state else ""
    text += f"Fabric Manager version is : {version}\n" if version else ""
    module = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  570.124.06\n"
    evidence = {"fabric-manager": f"{text}end\n", "nvidia-module": module, "pci-devices": f"{pci}end\n"}
    return only(judge(fabric_manager, view(evidence, profile=profile, **context)))


@pytest.mark.parametrize(
    ("given", "status", "action"),
    [
        ({}, "pass", None),
        ({"state": "failed"}, "fail", "restart-service"),
        ({"state": "failed", "uptime": 60}, "fail", "restart-service"),
        ({"state": "activating", "uptime": 60}, "warn", "watch"),
        ({"state": "activating", "uptime": 6000}, "fail", "restart-service"),
        ({"version": "570.124.04"}, "fail", "fix-config"),
        ({"state": "failed", "version": "570.133.20"}, "fail", "fix-config"),
        ({"state": "inactive", "version": None, "load": "not-found"}, "fail", "fix-config"),
        ({"version": None}, "unknown", "fix-config"),
        ({"state": None}, "unknown", "fix-config"),
        ({"state": "failed", "profile": "gb200"}, "skip", None),
        ({"state": "failed", "profile": "generic"}, "skip", None),
        ({"state": "failed", "profile": "generic", "pci": SWITCH}, "fail", "restart-service"),
    ],
)
def test_states(given, status, action):
    result = run(**given)
    assert (result.status, result.action) == (status, action)


def test_one_that_runs_in_a_container_counts(sim_node):
    node = sim_node("fabric-manager-down")
    node.file("/proc/4242/comm", "nv-fabricmanage\n")
    node.write()
    assert only(judge(fabric_manager, collect(fabric_manager, node))).summary == "Fabric Manager runs outside systemd"
