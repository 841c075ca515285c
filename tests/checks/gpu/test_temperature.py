import pytest

from rackvet_checks.gpu.temperature import gpu_temperature
from tests.support.judging import judge
from tests.support.smi import node_with, verdicts

WARN, FAIL = "warn inspect-hardware", "fail inspect-hardware"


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
