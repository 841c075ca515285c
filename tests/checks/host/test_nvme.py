import shutil

import pytest

from rackvet_checks.host.nvme import nvme
from tests.support.judging import collect, judge, only, statuses, view
from tests.support.required import SYSTEM_PATH


def smart_log(critical_warning="0", used=3, media_errors=0):
    return (
        "Smart Log for NVME device:nvme0 namespace-id:ffffffff\n"
        f"critical_warning\t\t\t: {critical_warning}\navailable_spare\t\t\t\t: 100%\n"
        "available_spare_threshold\t\t: 10%\n"
        f"percentage_used\t\t\t\t: {used}%\nmedia_errors\t\t\t\t: {media_errors}\n"
    )


def verdict(text):
    result = only(judge(nvme, view({"smartctl": text})))
    return result.status.value, result.action and result.action.value


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (smart_log(), ("pass", None)),
        (smart_log("0x2"), ("warn", "inspect-hardware")),
        (smart_log("0xa"), ("fail", "replace-hardware")),
        (smart_log("0x20"), ("fail", "replace-hardware")),
        (smart_log(used=112), ("warn", "replace-hardware")),
        (smart_log(media_errors=3), ("warn", "watch")),
        (smart_log()[:90] + "\n", ("unknown", "fix-config")),
    ],
)
def test_rules_on_the_output_of_nvme_cli(text, expected):
    assert verdict(f"drive nvme0\n{text}end\n") == expected


@pytest.mark.skipif(bool(shutil.which("smartctl", path=SYSTEM_PATH)), reason="the real smartctl would be run")
def test_nvme_cli_stands_in_for_smartctl(sim_node):
    sim = sim_node()
    sim.answer("nvme", "smart-log /dev/nvme2", smart_log("0x4"))
    sim.answer("nvme", "smart-log *", smart_log())
    sim.write()
    (sim.bin / "smartctl").unlink()
    result = only(judge(nvme, collect(nvme, sim)))
    assert (result.status.value, result.subject, result.part) == ("fail", "nvme2", "S7SIM0000102")


def test_a_dead_controller_is_reported_even_with_no_tool(sim_node):
    sim = sim_node()
    sim.file("/sys/class/nvme/nvme4/state", "dead\n")
    sim.tool("smartctl", "exit 127")
    sim.write()
    dead, blind = judge(nvme, collect(nvme, sim))
    assert (dead.status.value, dead.subject) == ("fail", "nvme4")
    assert (blind.status.value, blind.summary) == ("unknown", "neither smartctl nor nvme was found")


def test_a_node_with_no_drives_is_skipped():
    assert statuses(judge(nvme, view({"nvme-drives": "end\n", "smartctl": "end\n"}))) == {"skip"}
