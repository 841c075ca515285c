import pytest

from rackvet.api import Evidence
from rackvet_checks.gpu.count import gpu_count
from tests.support.judging import judge, only, view
from tests.support.smi import bus, report

NO_DEVICES = Evidence("", "No devices were found\n", exit_status=6)
LOST = {"temperature/gpu_temp": "GPU is lost"}


def files(allowed, denied=0, dev="devtmpfs"):
    return "allowed\n" * allowed + "denied\n" * denied + f"mount {dev}\nend\n"


def seen(smi, device_files, on_bus=8, profile="dgx-h100"):
    return view({"nvidia-smi": smi, "gpu-device-files": device_files, "pci-devices": bus(on_bus)}, profile=profile)


@pytest.mark.parametrize("profile", ["dgx-h100", "generic"])
@pytest.mark.parametrize(
    ("smi", "device_files", "usable"),
    [(report(gpus=2), files(2, 6), 2), (report(gpus=2), files(2, dev="tmpfs"), 2), (NO_DEVICES, files(0, 8), 0)],
    ids=["job", "container", "job without GPUs"],
)
def test_a_confined_login_is_unknown_and_says_why(smi, device_files, usable, profile):
    result = only(judge(gpu_count, seen(smi, device_files, profile=profile)))
    assert result.status == "unknown"
    assert result.summary == f"a job or container lets this login use only {usable} of 8 GPUs"
    assert "gpu.*" in result.explains  # so a fault of a hidden GPU is not taken for cleared


@pytest.mark.parametrize(
    ("node", "summary"),
    [
        (seen(report(gpus=2), files(2, 6), on_bus=7), "7 of 8 GPUs"),
        (seen(report(gpus=1), files(2, 6)), "7 of 8 GPUs"),
        (seen(report(LOST, gpus=2), files(2, 6)), "a GPU is lost"),
        (seen(NO_DEVICES, files(1, 7)), "7 of 8 GPUs"),
        (seen(report(gpus=7), files(8, dev="tmpfs")), "7 of 8 GPUs"),
        (seen(report(gpus=7), files(7)), "7 of 8 GPUs"),
        (seen(report(gpus=7), "garbage"), "7 of 8 GPUs"),
    ],
    ids=["off the bus", "silent", "lost", "the only one", "whole-node container", "host without the file", "blind"],
)
def test_a_gpu_that_is_really_missing_still_fails(node, summary):
    result = only(judge(gpu_count, node))
    assert (result.status, result.summary) == ("fail", summary)


def test_a_container_with_every_gpu_passes():
    assert only(judge(gpu_count, seen(report(), files(8, dev="tmpfs")))).status == "pass"
