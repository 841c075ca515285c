import pytest

from rackvet_checks.gpu.error_rates import gpu_ecc_rate, gpu_pcie_replays
from tests.support.judging import judge, only, remembered, view
from tests.support.smi import report

COUNTERS = {gpu_pcie_replays: "pci/replay_counter", gpu_ecc_rate: "ecc_errors/volatile/dram_correctable"}
pytestmark = pytest.mark.parametrize("check", COUNTERS, ids=lambda check: check.name)


def runs(check, *readings):
    """Each run's status, for readings of (seconds, count), with a boot id and a UUID if those change."""
    memory, found = None, []
    for now, count, *identity in readings:
        boot_id, uuid = identity or ("boot", "GPU-a")
        text = report({COUNTERS[check]: str(count), "uuid": uuid}, gpus=1)
        node = view({"nvidia-smi": text}, now=now, boot_id=boot_id, remembered=memory)
        found.append(only(judge(check, node, max_per_hour=100)).status.value)
        memory = remembered(check, node) or memory
        assert len(str(memory)) < 300
    return found


@pytest.mark.parametrize(
    ("readings", "expected"),
    [
        ([(0, 90_000), (2, 90_002)], "skip pass"),
        ([(0, 0), (2, 101), (4, 101)], "skip warn pass"),
        ([(0, 0), (86_400, 2000), (172_800, 5000)], "skip pass warn"),
        ([(0, 900), (60, 500), (120, 510)], "skip skip pass"),
        ([(0, 0), (60, 900, "next boot", "GPU-a")], "skip skip"),
        ([(0, 0), (60, 900, "boot", "GPU-b")], "skip skip"),
        ([(60, 0), (0, 900)], "skip skip"),
        ([(0, 0), (60, "Unknown Error"), (120, 900)], "skip unknown warn"),
    ],
    ids=["seconds apart", "burst", "nightly", "reset", "reboot", "another GPU", "clock step", "unreadable"],
)
def test_rates(check, readings, expected):
    assert runs(check, *readings) == expected.split()


@pytest.mark.slow
@pytest.mark.parametrize(("each_run", "expected"), [(5, "pass"), (15, "warn")])
def test_frequent_runs_give_a_steady_verdict_on_a_steady_rate(check, each_run, expected):
    assert set(runs(check, *((300 * run, each_run * run) for run in range(36)))[8:]) == {expected}
