import pytest

from rackvet_checks.gpu.recovery import gpu_recovery
from tests.support.judging import judge
from tests.support.smi import node_with, verdicts


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"gpu_recovery_action": "Drain and Reset"}, "fail reset-gpu"),
        ({"gpu_recovery_action": "Reboot"}, "fail reboot"),
        ({"gpu_recovery_action": "Recover IMEX Domain"}, "fail restart-service"),
        ({"gpu_recovery_action": None, "product_name": "NVIDIA T400"}, "pass"),
        ({"gpu_recovery_action": "Something New"}, "warn watch"),
        ({"gpu_recovery_action": None, "gpu_reset_status/reset_required": "Yes"}, "fail reset-gpu"),
        ({"gpu_recovery_action": None, "gpu_reset_status/reset_required": "No"}, "pass"),
        ({"gpu_recovery_action": "Unknown Error"}, "unknown"),
    ],
)
def test_recovery(changes, expected):
    assert verdicts(judge(gpu_recovery, node_with(changes))) == expected


def test_an_old_driver_without_a_recovery_action_is_skipped():
    assert verdicts(judge(gpu_recovery, node_with({"gpu_recovery_action": None}, gpus=1))) == "skip"
