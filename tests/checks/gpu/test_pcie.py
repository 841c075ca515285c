import pytest

from rackvet_checks.gpu.pcie import gpu_pcie
from tests.support.judging import judge
from tests.support.smi import node_with, verdicts

WARN, FAIL = "warn inspect-hardware", "fail inspect-hardware"
REASON = "clocks_event_reasons/clocks_event_reason_"
BUSY = {"utilization/gpu_util": "100 %", f"{REASON}gpu_idle": "Not Active"}
WIDTH = "pci/pci_gpu_link_info/link_widths/current_link_width"
GENERATION = "pci/pci_gpu_link_info/pcie_gen/current_link_gen"
CARD = {"fabric": "N/A", "product_name": "NVIDIA L40S"}


@pytest.mark.parametrize("profile", ["generic", "dgx-h100"])
@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({GENERATION: "1"}, "pass"),
        ({GENERATION: "3", **BUSY}, WARN),
        ({WIDTH: "8x"}, WARN),
        ({WIDTH: "8x", **BUSY}, FAIL),
        ({WIDTH: "N/A"}, "unknown"),
    ],
)
def test_pcie(profile, changes, expected):
    assert verdicts(judge(gpu_pcie, node_with(changes, profile=profile))) == expected


def test_a_slot_that_cannot_reach_the_profiles_generation_warns_at_idle():
    assert verdicts(judge(gpu_pcie, node_with({"pci/pci_gpu_link_info/pcie_gen/max_link_gen": "3"}))) == WARN


@pytest.mark.parametrize(("width", "expected"), [("8x", "pass"), ("4x", WARN)])
def test_a_card_may_sit_in_a_slot_of_half_its_width(width, expected):
    assert verdicts(judge(gpu_pcie, node_with({WIDTH: width, **CARD, **BUSY}, gpus=1, profile="generic"))) == expected


@pytest.mark.parametrize("profile", ["generic", "gb200"])
def test_a_c2c_link_is_not_judged(profile):
    assert verdicts(judge(gpu_pcie, node_with({WIDTH: "1x"}, model="gb200", profile=profile))) == "skip"
