"""A host with no driver of its own, whose nvidia-smi and libraries lie under /run/nvidia/driver."""

import pytest

from rackvet.api import Probe, check
from rackvet_checks.common.gpus import GPU_USERS
from rackvet_checks.gpu.driver import DRIVER_FILES, gpu_driver
from rackvet_checks.nvlink.links import links
from rackvet_checks.nvlink.topology import topology
from rackvet_checks.sources.nvidia_operator import running_nvidia_smi
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI
from tests.support.judging import collect, judge, only
from tests.support.operator import move_driver_to_the_operator
from tests.support.required import program


@pytest.mark.parametrize(
    ("the_check", "faults", "code"),
    [
        (gpu_driver, [], None),
        (topology, [], None),
        (gpu_driver, ["driver-mismatch"], "library-mismatch"),
        (links, ["nvlink-down"], "links-down"),
    ],
)
def test_the_verdict_is_as_on_any_node(sim_node, the_check, faults, code):
    node = sim_node(*faults)
    move_driver_to_the_operator(node)
    result = only(judge(the_check, collect(the_check, node)))
    assert (result.status, result.short_code) == ("fail" if code else "pass", code)


def test_its_libraries_are_read(sim_node):
    node = sim_node()
    move_driver_to_the_operator(node)
    assert collect(gpu_driver, node).read(DRIVER_FILES)["libcuda"] == node.driver


def test_a_hang_there_is_a_hang(sim_node):
    node = sim_node("smi-hang")
    move_driver_to_the_operator(node)
    assert only(judge(gpu_driver, collect(gpu_driver, node, timeout=1))).short_code == "hangs"


def test_a_load_can_ask_whether_the_gpus_are_free(sim_node):
    program("flock")
    node, load = sim_node(), running_nvidia_smi(Probe("load", "echo ran", str, busy_command=GPU_USERS))
    move_driver_to_the_operator(node)
    assert collect(check("test.load", probes=[load])(lambda node: ()), node).evidence(load).stdout == "ran\n"


def test_an_empty_folder_leaves_the_tool_missing(sim_node):
    node = sim_node()
    (move_driver_to_the_operator(node) / "usr/bin/nvidia-smi").unlink()
    assert only(judge(links, collect(links, node))).short_code == "tool-missing"


def test_the_commands_for_sudoers_are_exact():
    start = "chroot /run/nvidia/driver /usr/bin/nvidia-smi"
    assert NVIDIA_SMI.root == (f"{start} -q -x", f"{start} -L")
