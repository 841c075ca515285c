"""Virtual GPUs, narrow slots and stray lines raise no alarm."""

import pytest

from rackvet.testing import run_check
from rackvet_checks.gpu.count import gpu_count
from rackvet_checks.gpu.driver import gpu_driver
from rackvet_checks.gpu.error_rates import gpu_ecc_rate, gpu_pcie_replays
from rackvet_checks.gpu.idle import gpu_idle
from rackvet_checks.gpu.pcie import gpu_pcie
from rackvet_checks.gpu.power import gpu_power
from rackvet_checks.gpu.temperature import gpu_temperature
from rackvet_checks.gpu.throttle import gpu_throttle
from tests.checks.gpu.test_driver import BANNER, LOADED, files
from tests.checks.gpu.test_pcie import BUSY, CARD, WIDTH
from tests.support.h200 import IDLE
from tests.support.smi import bus, report

SENSORS = ("temperature", "gpu_power_readings", "clocks_event_reasons", "pci", "ecc_errors")
WARNINGS = ["Warning: kmod 29.1 is deprecated\n", "nvidia-smi: warning: <libfoo.so.1.2> & others are old\n"]


@pytest.mark.parametrize("check", [gpu_temperature, gpu_power, gpu_throttle, gpu_pcie, gpu_ecc_rate, gpu_pcie_replays])
@pytest.mark.parametrize(("mode", "status"), [("VGPU", "skip"), ("Pass-Through", "unknown")])
def test_only_a_virtual_gpu_may_lack_its_sensors(check, mode, status):
    changes = dict.fromkeys(SENSORS, "N/A") | {"gpu_virtualization_mode/virtualization_mode": mode}
    assert run_check(check, report(changes, gpus=1), now=1.0).status == status


@pytest.mark.parametrize(
    ("cards", "narrow", "slot", "codes"),
    [
        (2, [1], "16x", []),
        (3, [1, 2], "16x", []),
        (4, [2, 3], "16x", []),
        (4, [3], "8x", []),
        (4, [3], "16x", ["narrow"]),
    ],
)
def test_cards_in_slots_of_eight_lanes(cards, narrow, slot, codes):
    wide = report(CARD | BUSY, gpus=cards, on=range(cards)).split("<gpu ")
    changes = CARD | BUSY | {WIDTH: "8x", WIDTH.replace("current", "max"): slot}
    eight = report(changes, gpus=cards, on=range(cards)).split("<gpu ")
    text = "<gpu ".join((eight if place - 1 in narrow else wide)[place] for place in range(cards + 1))
    assert run_check(gpu_pcie, text).codes == codes


def with_line(text, line, every=1):
    lines = text.splitlines(keepends=True)
    return ("".join([*lines[:place], line, *lines[place:]]) for place in range(0, len(lines) + 1, every))


@pytest.mark.parametrize("warning", WARNINGS)
@pytest.mark.parametrize(("cuda", "codes"), [(LOADED, []), ("580.65.06", ["mixed-versions"])])
def test_a_warning_is_no_version(warning, cuda, codes):
    whole = {"nvidia-smi": report(gpus=1), "nvidia-module": BANNER, "nvidia-driver-files": files(cuda=cuda)}
    for probe in ("nvidia-module", "nvidia-driver-files"):
        for text in with_line(whole[probe], warning):
            assert run_check(gpu_driver, whole | {probe: text}).codes == codes


def test_the_modules_version_is_read_below_a_warning_of_modinfo():
    output = {"nvidia-smi": report(gpus=1), "nvidia-driver-files": files(module=f"{WARNINGS[0]}580.65.06")}
    assert run_check(gpu_driver, output).codes == ["module-on-disk"]


@pytest.mark.parametrize("warning", WARNINGS)
def test_a_warning_is_no_device_and_no_process(warning):
    for text in with_line(bus(2), warning):
        assert run_check(gpu_count, {"nvidia-smi": report(gpus=2), "pci-devices": text}).results[0].expected == 2
    for text in (*with_line(IDLE, warning, every=40), IDLE.replace("<processes>\n", f"<processes>\n{warning}")):
        assert run_check(gpu_idle, text).status == "pass"
