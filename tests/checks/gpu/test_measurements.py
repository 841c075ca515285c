import pytest

from rackvet.testing import run_check
from rackvet_checks.gpu.count import gpu_count
from rackvet_checks.gpu.driver import gpu_driver
from rackvet_checks.gpu.error_rates import gpu_ecc_rate, gpu_pcie_replays
from rackvet_checks.gpu.pcie import gpu_pcie
from rackvet_checks.gpu.power import gpu_power
from rackvet_checks.gpu.temperature import gpu_temperature
from tests.support.h200 import IDLE
from tests.support.smi import report


@pytest.mark.parametrize(
    ("check", "values"),
    [
        (gpu_count, {"model": "NVIDIA H200", "vbios": "96.00.A5.00.1A"}),
        (gpu_driver, {"driver": "580.178.04"}),
        (gpu_temperature, {"temperature_celsius": 33, "memory_temperature_celsius": 37}),
        (gpu_power, {"power_limit_watts": 700}),
        (gpu_pcie, {"pcie_lanes": 16}),
        (gpu_pcie_replays, {"pcie_replays": 1}),
        (gpu_ecc_rate, {"corrected_ecc_errors": 0, "uncorrected_ecc_errors": 0, "remapped_rows": 0}),
    ],
)
def test_what_is_recorded_of_a_real_h200(check, values):
    assert run_check(check, IDLE).measurements == {"GPU 0": values}


def test_remapped_rows_are_of_both_kinds_and_absent_where_not_reported():
    rows = {"remapped_rows/remapped_row_corr": "2", "remapped_rows/remapped_row_unc": "3"}
    assert run_check(gpu_ecc_rate, report(rows)).measurements["GPU 0"]["remapped_rows"] == 5
    assert "remapped_rows" not in run_check(gpu_ecc_rate, report({"remapped_rows": "N/A"})).measurements["GPU 0"]


def test_a_result_names_its_gpu():
    (result,) = run_check(gpu_temperature, report({"temperature/gpu_temp_tlimit": "-3 C"}, on=[1])).results
    gpu = result.component
    assert (result.code, result.subject, result.part) == ("gpu.temperature/at-slowdown", "GPU 1", gpu.id)
    assert (gpu.kind, gpu.index, gpu.serial, gpu.address) == ("gpu", 1, "1650000001001", "0000:2c:00.0")
