import pytest

from rackvet.api import Evidence
from rackvet_checks.gpu.count import gpu_count
from tests.support.judging import judge, only, view
from tests.support.smi import bus, node_with, report, verdicts

NO_HANDLE = "Unable to determine the device handle for GPU 0000:2C:00.0: Unknown Error\n"


@pytest.mark.parametrize(
    ("smi", "on_bus", "profile", "summary"),
    [
        (report(gpus=7), 7, "dgx-h100", "7 of 8 GPUs"),
        (report(gpus=7), 8, "generic", "7 of 8 GPUs"),
        (report({"temperature/gpu_temp": "GPU is lost"}), 8, "generic", "7 of 8 GPUs"),
        (Evidence("", report(gpus=1), NO_HANDLE), 1, "generic", "1 of 2 GPUs"),
        (Evidence("", NO_HANDLE, exit_status=15), 8, "dgx-h100", "a GPU is lost"),
        (Evidence("", "No devices were found\n", exit_status=6), 8, "generic", "0 of 8 GPUs"),
        (Evidence("", exit_status=None, timed_out=True), 6, "dgx-h100", "6 of 8 GPUs"),
    ],
    ids=["gone", "only on the bus", "lost", "no handle", "no report", "none", "gone and hung"],
)
def test_a_missing_gpu_fails(smi, on_bus, profile, summary):
    result = only(judge(gpu_count, view({"nvidia-smi": smi, "pci-devices": bus(on_bus)}, profile=profile)))
    assert (verdicts([result]), result.summary) == ("fail reboot", summary)


def test_a_lost_gpu_is_named_for_the_vendor():
    result = only(judge(gpu_count, node_with({"temperature/gpu_temp": "GPU is lost"}, on=[1])))
    assert "serial 1650000001001, bus id 0000:2c:00.0" in result.advice
    assert (result.subject, result.component.index, result.component.serial) == (None, 1, "1650000001001")


def test_a_gpu_that_only_the_bus_shows_is_known_by_its_address():
    result = only(judge(gpu_count, view({"nvidia-smi": report(gpus=7), "pci-devices": bus(8)})))
    assert (result.subject, result.component.address) == (None, "0000:bc:00.0")


def test_more_gpus_than_the_profile_has_is_a_wrong_profile():
    assert verdicts(judge(gpu_count, node_with(profile="gb200"))) == "warn fix-config"


@pytest.mark.parametrize(
    ("counts", "blamed"),
    [((8, 8, 7), {"n2": "fail"}), ((8, 8, 4), {"n2": "warn"}), ((4, 4, 8), {}), ((8, 7), {None: "warn"})],
)
def test_generic_nodes_are_counted_against_their_peers(counts, blamed):
    nodes = [view({"nvidia-smi": report(gpus=n), "pci-devices": bus(n)}, name=f"n{i}") for i, n in enumerate(counts)]
    assert {r.node: r.status for r in judge(gpu_count, *nodes) if r.status.is_problem} == blamed


@pytest.mark.parametrize("gpu", ["******", "GPU 000:BA:80.0", "GPU0000:xx:00.0"])
@pytest.mark.parametrize("others", ["", report(gpus=1)], ids=["alone", "beside a report"])
def test_a_lost_gpu_needs_no_readable_address(gpu, others):
    smi = Evidence("", others, f"Unable to determine the device handle for {gpu}: Unknown Error\n")
    result = only(judge(gpu_count, view({"nvidia-smi": smi})))
    assert (verdicts([result]), result.summary) == ("fail reboot", "a GPU is lost")
