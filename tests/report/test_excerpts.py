"""Cutting a tool's output down to one part."""

import re

from rackvet.model.parts import Component
from rackvet.report.excerpts import excerpt
from tests.support.required import capture, captures_in

GPUS = [Component("gpu", f"GPU {n}", f"GPU-{n}{n}{n}", "one-board", f"00000000:{n}C:00.0") for n in range(3)]


def test_real_reports_are_cut_to_one_gpus_whole_section():
    reports = [
        text for path in captures_in() if path.endswith(".xml") and (text := capture(path)).count("<gpu id=") > 1
    ]
    assert reports
    for report in reports:
        sections = re.findall(r'(?s)<gpu id="([^"]+)">(.*?)</gpu>', report)
        gpus = [Component("gpu", f"GPU {n}", address=address) for n, (address, _) in enumerate(sections)]
        cut = excerpt(report, gpus[-1:], gpus)
        assert cut.count("<gpu id=") == 1
        assert sections[-1][1].split() == cut.partition("</gpu>")[0].split()[2:]


def test_a_log_is_cut_to_the_lines_that_name_the_gpu_in_any_form():
    lines = ["Xid (PCI:0000:0c:00): 13", "Xid (PCI:0000:1c:00): 64", "eth0: up", "GPU-111 is lost", "serial one-board"]
    assert excerpt("\n".join(lines), GPUS[1:2], GPUS).splitlines() == [lines[1], lines[3]]


def test_output_that_names_no_failing_part_keeps_its_end():
    cut = excerpt("\n".join(map(str, range(1000))), GPUS[:1], GPUS).splitlines()
    assert (cut[0], cut[1], cut[-1]) == ("(the first 800 lines are only in the bundle)", "800", "999")


def test_a_lost_gpu_does_not_get_the_sections_of_the_others():
    gpus = "".join(f' <gpu id="00000000:{n}C:00.0">\n  <serial>{n}</serial>\n </gpu>\n' for n in (0, 2))
    assert excerpt(f"<log>\n <attached>2</attached>\n{gpus}</log>", GPUS[1:2], []).split() == [
        "<log>",
        "<attached>2</attached>",
        "</log>",
    ]
