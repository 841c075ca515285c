import pytest

from rackvet_checks.gpu.throttle import gpu_throttle
from tests.support.judging import judge, only
from tests.support.smi import node_with, verdicts

WARN, FAIL = "warn inspect-hardware", "fail inspect-hardware"
REASON = "clocks_event_reasons/clocks_event_reason_"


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
