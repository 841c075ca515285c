from dataclasses import replace

import pytest

from rackvet.api import Blind, Evidence, Probe
from rackvet_checks.gpu.driver import gpu_driver
from rackvet_checks.sources.nvidia_module import KERNEL_MODULE, KernelModule
from tests.support.judging import collect, judge, only, view
from tests.support.required import capture
from tests.support.smi import bus, healthy_report, verdicts

LOADED = "570.124.06"
BANNER = (
    f"NVRM version: NVIDIA UNIX x86_64 Kernel Module  {LOADED}  Mon Jan  6 2025\nGCC version:  gcc version 11.4.0\n"
)


def files(cuda=LOADED, module=LOADED):
    return f"libnvidia-ml libnvidia-ml.so.{LOADED}\nlibcuda /opt/v1.2/libcuda.so.{cuda}\nmodule {module}\nend\n"


def node(smi=None, module=BANNER, on_disk=None):
    smi, on_disk = smi or healthy_report(), on_disk or files()
    return view({"nvidia-smi": smi, "nvidia-module": module, "nvidia-driver-files": on_disk, "pci-devices": bus(8)})


def test_both_flavours_of_module_are_read():
    assert node().read(KERNEL_MODULE) == KernelModule(LOADED, is_open=False)
    real = capture("versions/proc-driver-version-open-615.txt")
    assert node(module=real).read(KERNEL_MODULE) == KernelModule("615.71.09", is_open=True)


@pytest.mark.parametrize("text", ["", BANNER[:52], "gcc version 11.4.0\n"])
def test_a_cut_or_strange_banner_is_blind(text):
    with pytest.raises(Blind):
        node(module=text).read(KERNEL_MODULE)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "pass"),
        ({"on_disk": "module \nend\n"}, "pass"),
        ({"on_disk": files(module="580.65.06")}, "warn fix-config"),
        ({"on_disk": files(cuda="580.65.06")}, "fail fix-config"),
        ({"on_disk": "libcuda"}, "unknown"),
        ({"smi": Evidence("", stderr="Driver/library version mismatch", exit_status=255)}, "fail reboot"),
        ({"smi": Evidence("", exit_status=9)}, "fail fix-config"),
        ({"smi": Evidence("", exit_status=12)}, "fail fix-config"),
        ({"smi": Evidence("", exit_status=127), "module": "not loaded\n"}, "fail fix-config"),
        ({"smi": Evidence("", exit_status=127)}, "unknown"),
        ({"smi": Evidence("", exit_status=4)}, "unknown"),
        ({"smi": Evidence("", healthy_report(), exit_status=8)}, "fail inspect-hardware"),
        ({"smi": Evidence("", healthy_report(), exit_status=14)}, "warn inspect-hardware"),
    ],
)
def test_the_state_of_the_driver(changes, expected):
    assert verdicts(judge(gpu_driver, node(**changes))) == expected


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"driver": "570", "min_driver": "570.86.15"}, "pass"),
        ({"driver": "570.86.15"}, "fail fix-config"),
        ({"min_driver": "580"}, "fail fix-config"),
    ],
)
def test_pin_and_minimum(params, expected):
    assert verdicts(judge(gpu_driver, node(), **params)) == expected


def test_a_hang_fails_even_if_another_probe_met_it_first(sim_node):
    earlier = Probe("earlier", "nvidia-smi -L", str, lane="gpu-driver")
    hung = collect(replace(gpu_driver, probes=(earlier, *gpu_driver.probes)), sim_node("smi-hang"), timeout=1)
    assert only(judge(gpu_driver, hung)).summary == "nvidia-smi hangs"


@pytest.mark.parametrize("exit_status", [0, 255])  # a paste has none
@pytest.mark.parametrize(
    ("reason", "status", "summary"),
    [
        ("Unknown Error", "unknown", "nvidia-smi could not reach the driver: Unknown Error"),
        ("Driver Not Loaded", "fail", "the NVIDIA driver is not loaded"),
    ],
)
def test_nvml_says_why_it_could_not_start(reason, status, summary, exit_status):
    said = Evidence("", f"Failed to initialize NVML: {reason}\n", "", exit_status)
    result = only(judge(gpu_driver, view({"nvidia-smi": said})))
    assert (result.status, result.summary) == (status, summary)
