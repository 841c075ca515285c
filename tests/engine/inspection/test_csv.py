"""The CSV of nvidia-smi, as people paste it."""

import pytest

from tests.support.pastes import pasted, problems

pytestmark = pytest.mark.slow
REMAPS = "gpu_bus_id, remapped_rows.pending, remapped_rows.failure"
ECC = "index, ecc.errors.uncorrected.volatile.dram, ecc.errors.uncorrected.volatile.total"
MASK = "index, clocks_throttle_reasons.active"
HEAT = "index, temperature.gpu, power.draw [W]"


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([REMAPS, "00000000:1B:00.0, No, No", "00000000:43:00.0, No, Yes"], [("remap-failed", "GPU 0000:43:00.0")]),
        ([REMAPS, "00000000:1B:00.0, 1, 0"], [("repair-pending", "GPU 0000:1b:00.0")]),
        ([ECC, "0, 0, 0", "1, [N/A], [N/A]", "2, 0, 3"], [("uncorrected", "GPU 2")]),
        ([MASK, "0, 0x0000000000000005", "1, 0x0000000000000088"], [("hw-power-brake-slowdown", "GPU 1")]),
        ([MASK, "0, 0x0000000000000048", MASK, "0, 0x0000000000000001"], [("hw-thermal-slowdown", "GPU 0")]),
        (["index,clocks_event_reasons.hw_thermal_slowdown", "4,Active"], [("hw-thermal-slowdown", "GPU 4")]),
        ([HEAT, "0, 31, 70.1 W", "1, 35, [GPU requires reset]"], [("needs-reset", "GPU 1")]),
        ([HEAT, "0, [Unknown Error], [Unknown Error]"], [("reading-error", "GPU 0")]),
        (["uuid, power.draw [W]", "GPU-aa, 70.1 W", "GPU-bb, 71.0 W"], []),
        ([ECC, "0, 0, 0", "starting the job", "1, 2, 3"], []),
    ],
)
def test_the_faults_that_its_columns_show(tmp_path, lines, expected):
    found = problems(pasted(tmp_path, "\n".join(lines)))
    assert [(code.partition("/")[2], subject) for status, code, subject in found if status != "unknown"] == expected


def test_gpus_without_addresses_are_counted(tmp_path):
    report = pasted(tmp_path, "\n".join([HEAT, *(f"{n}, 31, 70 W" for n in range(3))]))
    assert "3 GPUs" in [result["summary"] for result in report["results"]]
