import pytest

from rackvet_checks.gpu.power import gpu_power
from tests.support.judging import judge
from tests.support.smi import node_with, verdicts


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
