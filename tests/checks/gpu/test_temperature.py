import pytest

from rackvet_checks.gpu.pcie import gpu_pcie
from rackvet_checks.gpu.power import gpu_power
from rackvet_checks.gpu.temperature import gpu_temperature
from rackvet_checks.gpu.throttle import gpu_throttle
from tests.support.judging import judge, only
from tests.support.smi import node_with, verdicts

WARN, FAIL = "warn inspect-hardware", "fail inspect-hardware"
REASON = "clocks_event_reasons/clocks_event_reason_"
BUSY = {"utilization/gpu_util": "100 %", f"{REASON}gpu_idle": "Not Active"}
WIDTH = "pci/pci_gpu_link_info/link_widths/current_link_width"
GENERATION = "pci/pci_gpu_link_info/pcie_gen/current_link_gen"
CARD = {"fabric": "N/A", "product_name": "NVIDIA L40S"}


@pytest.mark.parametrize(
    ("model", "tag", "text", "expected"),
    [
        ("dgx-a100", "gpu_temp", "84 C", "pass"),
        ("dgx-a100", "gpu_temp", "85 C", WARN),
        ("dgx-a100", "gpu_temp", "89 C", FAIL),
        ("dgx-a100", "memory_temp", "95 C", WARN),
        ("dgx-h100", "gpu_temp_tlimit", "1 C", "pass"),
        ("dgx-h100", "gpu_temp_tlimit", "0 C", WARN),
        ("dgx-h100", "gpu_temp_tlimit", "-2 C", FAIL),
        ("dgx-h100", "memory_temp", "97 C", WARN),
        ("dgx-h100", "gpu_temp", "Unknown Error", "unknown"),
        ("dgx-h100", "gpu_temp_tlimit", None, "unknown"),
    ],
)
def test_temperature(model, tag, text, expected):
    assert verdicts(judge(gpu_temperature, node_with({f"temperature/{tag}": text}, model=model))) == expected


def test_a_site_can_set_a_lower_temperature():
    assert verdicts(judge(gpu_temperature, node_with({"temperature/gpu_temp": "70 C"}), max_celsius=70)) == WARN


@pytest.mark.parametrize("profile", ["generic", "dgx-h100"])
@pytest.mark.parametrize(
    ("limit", "declared", "expected"),
    [
        ("700.00 W", None, "pass"),
        ("500.00 W", None, "warn fix-config"),
        ("500.00 W", 500, "pass"),
        ("700.00 W", 500, "warn fix-config"),
        ("N/A", None, "unknown"),
    ],
)
def test_power(profile, limit, declared, expected):
    node = node_with({"gpu_power_readings/current_power_limit": limit}, gpus=1, profile=profile)
    assert verdicts(judge(gpu_power, node, power_limit_watts=declared)) == expected


@pytest.mark.parametrize(
    ("reason", "state", "expected"),
    [
        ("sw_power_cap", "Active", "pass"),
        ("applications_clocks_setting", "Active", "pass"),
        ("sw_thermal_slowdown", "Active", WARN),
        ("hw_slowdown", "Active", FAIL),
        ("hw_thermal_slowdown", "Active", FAIL),
        ("hw_power_brake_slowdown", "Active", FAIL),
        ("hw_slowdown", "Unknown Error", "unknown"),
    ],
)
def test_throttle(reason, state, expected):
    assert verdicts(judge(gpu_throttle, node_with({REASON + reason: state}))) == expected


def test_the_power_brake_is_named_rather_than_the_slowdown_that_comes_with_it():
    node = node_with({f"{REASON}hw_slowdown": "Active", f"{REASON}hw_power_brake_slowdown": "Active"})
    assert "power brake" in only(judge(gpu_throttle, node)).summary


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
