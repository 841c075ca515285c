"""rackvet inspect on what ibnetdiscover printed."""

import csv
import io
from xml.etree import ElementTree

import pytest

from rackvet_sim.fabric import MUTE
from tests.support.commands import rackvet
from tests.support.fabric import Site, port
from tests.support.required import capture_path

pytestmark = pytest.mark.slow


def inspected(path, *more):
    return rackvet("inspect", f"ibnetdiscover={path}", "--format", "json", *more)


def saved(folder, text):
    (folder / "sweep.txt").write_text(text, newline="")
    return folder / "sweep.txt"


def test_selene_is_wired_right_and_its_short_leaves_are_named():
    report = inspected(capture_path("ibnetdiscover/selene-hdr-four-units.txt")).json
    assert report["nodes"]["inspected"]["status"] == "pass"
    assert sorted((found["code"], found["group"]["name"]) for found in report["findings"]) == [
        ("fabric.cabling/few-uplinks", leaf) for leaf in ("LG01-01", "LG03-06", "LG04-04")
    ]
    assert sum(len(unit["hosts"]) for unit in report["fabric_units"]) == 77


def test_the_ndr_fabric_fails_nothing_and_has_two_real_swaps():
    done = inspected(capture_path("ibnetdiscover/dgx-ndr-fabric.txt"))
    codes = sorted(found["code"].partition("/")[2] for found in done.json["findings"])
    assert (done.code, codes) == (0, [*["few-uplinks"] * 12, "no-leaf", "swapped", "wrong-port"])


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("azure-hdr-trimmed", "pass"),
        ("ports-edr", "pass"),
        ("ports-hdr-spaces-in-names", "pass"),
        ("gb200-isolated-hca", "unknown"),
    ],
)
def test_the_other_captures(name, verdict):
    assert inspected(capture_path(f"ibnetdiscover/{name}.txt")).json["verdict"] == verdict


SWEEP = Site(4).fabric.ibnetdiscover()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *((SWEEP[: SWEEP.index("\n", len(SWEEP) * tenths // 10) + 1], "cut short") for tenths in (1, 5, 9)),
        (SWEEP[:-12], "cut short"),
        ("Linux dgx01 5.15.0\n", "no switch and no adapter"),
        (MUTE + SWEEP, "partial"),
    ],
    ids=range(6),
)
def test_a_cut_foreign_or_partial_file_is_unknown(tmp_path, text, cause):
    done = inspected(saved(tmp_path, text))
    (finding,) = done.json["findings"]
    assert (done.code, cause in finding["summary"]) == (3, True)


def test_an_empty_file_passes_nothing(tmp_path):
    done = inspected(saved(tmp_path, ""))
    assert done.code in (2, 3)
    assert "no switch and no adapter" in done.out or "empty" in done.err


def test_a_pasted_sweep_with_its_plan(tmp_path):
    site = Site(2)
    plan = tmp_path / "plan.csv"
    healthy = saved(tmp_path, site.fabric.ibnetdiscover())
    plan.write_text(rackvet("inspect", f"ibnetdiscover={healthy}", "--format", "wiring").out)
    site.fabric.swap(port("dgx01", 1), port("dgx01", 2))
    pasted = f"\ufeffroot@dgx01:~# ibnetdiscover\n{site.fabric.ibnetdiscover()}root@dgx01:~# \n".replace("\n", "\r\n")
    report = inspected(saved(tmp_path, pasted), f"cabling-plan={plan}").json
    assert [found["code"] for found in report["findings"]] == ["fabric.cabling/swapped"]


def test_wiring_with_faults_is_not_written_in_silence(tmp_path):
    site = Site(4)

    def complaint():
        return rackvet(
            "inspect", f"ibnetdiscover={saved(tmp_path, site.fabric.ibnetdiscover())}", "--format=wiring"
        ).err

    assert not complaint()
    site.fabric.swap(port("dgx01", 1), port("dgx01", 2))
    assert "may be faulty" in complaint()


def test_a_description_stays_text_in_every_format(tmp_path):
    site = Site(4)
    site.fabric.unplug(("leaf1-4", 40))
    name = '=1+1 <img src=x> "q" {node} \x07[a](b)'
    path = saved(tmp_path, site.fabric.ibnetdiscover().replace("leaf1-4", name))
    files = [tmp_path / f"report.{kind}" for kind in ("html", "md", "csv", "xml", "txt", "prom")]
    done = rackvet("inspect", f"ibnetdiscover={path}", "--format", "wiring", *(f"--output={file}" for file in files))
    html, markdown, table, junit, text, metrics = (file.read_text() for file in files)
    assert ("<img" in html, "&lt;img src=x&gt;" in html) == (False, True)
    assert "[a](b)" not in markdown
    assert '=1+1 <img src=x> "q" {node}' in text
    assert ElementTree.fromstring(junit) is not None
    assert not any("\x07" in output for output in (html, markdown, table, junit, text, metrics, done.out))
    for sheet in (table, done.out):
        assert {cell[:5] for row in csv.reader(io.StringIO(sheet)) for cell in row if "=1+1" in cell[:5]} == {"'=1+1"}
