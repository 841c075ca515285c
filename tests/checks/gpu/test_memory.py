import pytest

from rackvet_checks.gpu.memory import gpu_memory
from tests.support.judging import judge, only
from tests.support.smi import node_with, verdicts


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"ecc_errors/aggregate/dram_uncorrectable": "12", "remapped_rows/remapped_row_unc": "7"}, "pass"),
        ({"ecc_errors/volatile/dram_correctable": "300"}, "pass"),
        ({"mig_mode/current_mig": "Enabled", "remapped_rows": "N/A"}, "pass"),
        ({"remapped_rows/remapped_row_pending": "Yes"}, "fail reset-gpu"),
        ({"remapped_rows/bank_remapper_pending": "Yes"}, "fail reset-gpu"),
        ({"gpu_virtualization_mode/virtualization_mode": "VGPU", "remapped_rows": "N/A"}, "pass"),
        ({"retired_pages/pending_retirement": "Yes"}, "fail reset-gpu"),
        ({"ecc_errors/channel_repair_pending": "No", "ecc_errors/tpc_repair_pending": "Yes"}, "fail reset-gpu"),
        ({"ecc_errors/volatile/sram_uncorrectable_parity": "1"}, "fail reset-gpu"),
        ({"ecc_errors/volatile": "<double_bit><total>2</total></double_bit>"}, "fail reset-gpu"),
        ({"ecc_errors/aggregate/sram_threshold_exceeded": "Yes"}, "fail replace-hardware"),
        ({"ecc_errors/unrepairable_memory": "Yes"}, "fail replace-hardware"),
        ({f"remapped_rows/remapped_row_{flag}": "Yes" for flag in ("pending", "failure")}, "fail replace-hardware"),
        ({"remapped_rows": None}, "unknown"),
        ({"ecc_mode": None}, "unknown"),
        ({"ecc_errors/volatile/dram_uncorrectable": "Unknown Error"}, "unknown"),
    ],
)
def test_memory(changes, expected):
    assert verdicts(judge(gpu_memory, node_with(changes))) == expected


def test_bad_memory_is_tied_to_its_gpu():
    result = only(judge(gpu_memory, node_with({"remapped_rows/remapped_row_failure": "Yes", "uuid": "GPU-x"}, on=[1])))
    assert (result.subject, result.part) == ("GPU 1", "GPU-x")
    assert "serial 1650000001001, bus id 0000:2c:00.0" in result.advice
