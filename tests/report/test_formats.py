import csv
import errno
import io
import json
import os
import zipfile
from xml.etree import ElementTree

import pytest

from rackvet.cli.output import Output
from rackvet.model.errors import ConfigError
from rackvet.report.bundling import write_bundle
from rackvet.report.formats import EXTENSIONS, format_of, write_atomically
from tests.support.reports import HOSTILE, SILENCE, hostile, mixed, problem, recording_of, rendered


def rows_of(recording):
    return list(csv.DictReader(io.StringIO(rendered(recording, "csv"))))


def cases_of(recording):
    root = ElementTree.fromstring(rendered(recording, "junit"))
    return root, {(case.get("classname"), case.get("name")): list(case) for case in root.iter("testcase")}


@pytest.mark.parametrize(("extension", "format_name"), EXTENSIONS.items())
def test_a_file_has_the_format_of_its_extension(tmp_path, extension, format_name):
    path = tmp_path / f"report{extension.upper()}"
    assert Output("text", (path,), False).deliver(mixed()) == 1
    assert path.read_bytes().decode() == rendered(mixed(), format_name)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("format_name", EXTENSIONS.values())
def test_no_control_character_from_a_node_gets_through(format_name):
    shown = rendered(hostile(), format_name)
    assert shown.replace("\r\n", "").replace("\n", "").replace("\u2060", "").isprintable()


def test_json_keeps_text_as_it_was():
    assert json.loads(rendered(hostile(), "json"))["results"][0]["summary"] == HOSTILE


def test_csv_has_a_row_for_each_result():
    rows = rows_of(mixed())
    assert len(rows) == len(mixed().run.results)
    assert ",".join(rows[1].values()) == "20260301-021500-ab12,dgx03,gpu.count,fail,,7 of 8 GPUs,7,8,reboot,false"
    assert [row["node"] for row in rows if row["silenced"] == "true"] == ["dgx05"]


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        ("=cmd()", "'=cmd()"),
        ("+1", "'+1"),
        ("-2+3", "'-2+3"),
        ("@SUM(A1)", "'@SUM(A1)"),
        ("\t=1", "' =1"),
        (["=1", 2], "'=1, 2"),
        ("a;=1", "a;'=1"),
        ('a, "b"', 'a, "b"'),
        (-3.5, "-3.5"),
    ],
)
def test_a_formula_stays_text_and_a_number_a_number(value, cell):
    assert rows_of(recording_of(problem("dgx01", "gpu.xid", "odd", observed=value)))[0]["observed"] == cell


def test_junit_fails_where_the_exit_code_does():
    root, cases = cases_of(mixed())
    assert [root.get(count) for count in ("tests", "failures", "errors", "skipped")] == ["24", "2", "1", "2"]
    assert {key: parts[0].tag for key, parts in cases.items() if parts} == {
        ("dgx02", "ib.ports"): "system-out",
        ("dgx03", "gpu.xid"): "failure",
        ("dgx03", "gpu.count"): "failure",
        ("dgx04", "gpu.xid"): "error",
        ("dgx05", "host.disk"): "skipped",
        ("dgx06", "ib.ports"): "skipped",
    }
    assert cases["dgx03", "gpu.count"][0].text == "fail: 7 of 8 GPUs (observed 7, expected 8)\naction: reboot"


def test_junit_keeps_cluster_results_and_those_beside_a_silenced_one():
    silenced, blind = problem("dgx01", "gpu.xid", "a", silence=SILENCE), problem("dgx01", "gpu.xid", "b", "unknown")
    _, cases = cases_of(recording_of(problem(None, "ib.ports", "no subnet manager"), silenced, blind))
    assert cases["(cluster)", "ib.ports"][0].attrib == {"message": "no subnet manager"}
    assert cases["dgx01", "gpu.xid"][0].tag == "error"


def test_junit_keeps_markup_as_text():
    root, cases = cases_of(hostile())
    assert "<script>window.ran=1</script>" in cases["dgx01", "gpu.xid"][0].text
    assert root.find(".//script") is None


def test_a_bundle_has_a_page_of_its_own_nodes(tmp_path):
    with zipfile.ZipFile(write_bundle(mixed(), {"dgx03"}, tmp_path / "ticket.zip")) as bundle:
        page = bundle.read("report.html").decode()
    assert "raw output of dgx03" in page
    assert "dgx04" not in page


def test_a_reader_of_the_old_file_sees_it_whole_and_its_mode_stays(tmp_path):
    path = tmp_path / "report.prom"
    path.write_text("old")
    path.chmod(0o640)
    with path.open() as reader:
        write_atomically(path, b"new")
        assert reader.read() == "old"
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o640)


def test_a_full_disk_leaves_the_old_file_and_no_draft(tmp_path, monkeypatch, capsys):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "report.json"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    assert Output("text", (path,), False).deliver(recording_of()) == 3
    assert [(found, found.read_text()) for found in tmp_path.iterdir()] == [(path, "old")]
    shown = capsys.readouterr()
    assert "No space left" in shown.err
    assert shown.out.startswith("PASS")


def test_a_link_stays_a_link(tmp_path):
    (link := tmp_path / "latest.txt").symlink_to("real.txt")
    write_atomically(link, b"new")
    assert link.is_symlink()
    assert (tmp_path / "real.txt").read_text() == "new"


@pytest.mark.parametrize("name", ["report.pdf", "missing/report.html"])
def test_a_bad_place_is_refused_before_the_run(tmp_path, name):
    with pytest.raises(ConfigError, match=name):
        format_of(tmp_path / name)
