import csv
import io
import time

import pytest

from rackvet.model.parts import Component
from tests.support.commands import rackvet
from tests.support.histories import NODES, day, gpu, reading, store_run

OLD, NEW = "96.00.89.00.01", "96.00.9F.00.01"


@pytest.fixture(autouse=True)
def _state(tmp_path, monkeypatch):
    monkeypatch.setenv("RACKVET_STATE_DIR", str(tmp_path))
    monkeypatch.setattr(time, "time", lambda: day(10.5).timestamp())


def fleet(nodes=NODES, **odd):
    """`odd` has other values for GPU 1 of dgx02."""
    for node in nodes:
        yield reading(node, None, kernel="5.15.0-1063" if node < "dgx03" else "5.15.0-999", secure=node == "dgx01")
        for index in range(3):
            own = odd if (node, index) == ("dgx02", 1) else {}
            yield reading(node, gpu(index, f"{node}-{index}"), **{"vbios": OLD, "remapped_rows": 0, **own})


def rows(*arguments, keys=("node", "part")):
    done = rackvet("query", *arguments, "--format", "json")
    assert done.code == 0, done.err
    return [tuple(row[key] for key in (*keys, *done.json["fields"])) for row in done.json["rows"]]


def lines(*arguments):
    return [" ".join(line.split()) for line in rackvet("query", *arguments).out.splitlines()]


def test_text_folds_equal_answers_and_csv_has_a_row_for_each_part():
    store_run(10, *fleet(vbios=NEW))
    assert lines("GPU.vbios") == [
        "NODES PARTS gpu.vbios",
        f"dgx[01,03-04] all 3 {OLD}",
        f"dgx02 GPU [0,2] {OLD}",
        f"dgx02 GPU 1 {NEW}",
    ]
    assert lines("node.kernel")[1:] == ["dgx[01-02] 5.15.0-1063", "dgx[03-04] 5.15.0-999"]
    table = list(csv.DictReader(io.StringIO(rackvet("query", "gpu.serial,node.kernel", "--format", "csv").out)))
    assert [(row["node"], row["gpu.serial"]) for row in table] == [(n, f"{n}-{i}") for n in NODES for i in range(3)]
    assert table[-1]["node.kernel"] == "5.15.0-999"
    assert f"gpu.vbios 12 {OLD}" in lines()


@pytest.mark.parametrize(
    ("field", "conditions", "expected"),
    [
        ("gpu.serial", ["gpu.remapped_rows>0"], ["dgx02-1"]),
        ("gpu.serial", [" GPU.Remapped_Rows >= 1e1 "], ["dgx02-1"]),
        ("gpu.serial", ["gpu.remapped_rows>9", "gpu.remapped_rows<10"], []),
        ("gpu.serial", [f"gpu.vbios>{OLD}"], ["dgx02-1"]),
        ("gpu.serial", [f"gpu.vbios='{NEW.lower()}'"], ["dgx02-1"]),
        ("gpu.serial", ["gpu.serial~*-2", "node.kernel<5.15.0-1000"], ["dgx03-2", "dgx04-2"]),
        ("gpu.serial", ["gpu.serial!~*-[12]", "node.secure=true"], ["dgx01-0"]),
        ("gpu.serial", ['gpu.serial="x\' OR 1=1; --"'], []),
        ("node.secure", ["gpu.remapped_rows!=0"], [False]),
    ],
)
def test_conditions(field, conditions, expected):
    store_run(10, *fleet(vbios=NEW, remapped_rows=10))
    where = [word for condition in conditions for word in ("--where", condition)]
    assert [value for (value,) in rows(field, *where, keys=())] == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gpu.vbois"], "did you mean gpu.vbios"),
        (["serial"], "did you mean gpu.serial"),
        (["gpu.z*"], "no stored run has a field"),
        (["gpu.vbios", "--where", "node=dgx01"], "-w picks nodes"),
        (["--where", "gpu.remapped>0"], "did you mean gpu.remapped_rows"),
        (["--where", "gpu.remapped_rows"], "a field, an operator and a value"),
        (["--where", "__import__('os').getpid()"], "a field, an operator and a value"),
        (["--where", "gpu.remapped_rows=>0"], "no operator =>"),
        (["--where", "gpu.remapped_rows>"], "a value has to follow"),
        (["--where", "gpu.remapped_rows>many"], "is a number"),
        (["--where", "gpu.remapped_rows>0; DROP TABLE runs"], "more than one comparison"),
        (["--where", "gpu.remapped_rows>0 and gpu.vbios=1"], "more than one comparison"),
        (["gpu.vbios", "--at", "2026-02-30"], "is not a date"),
        (["gpu.vbios", "--at", "2020-01-01"], "no run that old"),
        (["gpu.vbios", "--at", "last:nightly"], "it has 1 of audit"),
        (["gpu.vbios", "--since", "2030-01-01"], "in the future"),
        (["gpu.vbios", "--since", "1h", "--at", "last"], "earlier than --at"),
    ],
)
def test_a_bad_question_is_refused_with_the_reason(arguments, message):
    store_run(10, *fleet())
    done = rackvet("query", *arguments)
    assert (done.code, done.out) == (2, "")
    assert message in done.err


def test_an_empty_history_says_what_to_run():
    assert "rackvet run audit" in rackvet("query", "gpu.vbios").err


def test_a_value_shows_its_age_when_it_is_old_or_was_not_given_again():
    store_run(5, *fleet())
    store_run(10, *fleet(NODES[:3]), nodes=NODES[:3])
    store_run(10.25, *fleet(NODES[:2]), nodes=(*NODES[:3], "dgx05"))
    assert lines("gpu.remapped_rows")[1:] == [
        "dgx[01-02] all 3 0",
        "dgx03 all 3 0 (12 h old)",
        "dgx04 all 3 0 (6 d old)",
    ]
    assert rows("node.secure", "-w", "dgx04", keys=["stale"]) == [({"node.secure": 5.5 * 86400}, False)]
    assert "gpu.vbios is not known for dgx05" in rackvet("query", "--where", "gpu.vbios=1").err


def test_a_glob_names_the_fields_that_it_matches():
    store_run(10, *fleet())
    assert lines("node.secure", "NODE.*", "-w", "dgx01") == ["NODES node.secure node.kernel", "dgx01 true 5.15.0-1063"]


def test_since_gives_each_change_among_runs_that_repeat_one_another():
    for number, remapped in enumerate((0, 0, 2, 2, 2, 0, 0), 1):
        store_run(number, *fleet(remapped_rows=remapped, temperature=number))
    found = rows("gpu.remapped_rows", "gpu.vbios", "--since", "30d", keys=("node", "part", "measured"))
    assert len(found) == 3 * len(NODES) + 2
    odd = [(when, remapped) for node, part, when, remapped, _ in found if (node, part) == ("dgx02", "GPU 1")]
    assert odd == [(f"{day(number):%FT%TZ}", remapped) for number, remapped in ((1, 0), (3, 2), (6, 0))]


def test_at_a_run_or_a_date_and_since():
    first = store_run(1.5, *fleet())
    store_run(2.5, *fleet(remapped_rows=1))
    store_run(3.5, *fleet(remapped_rows=1))
    store_run(4.5, *fleet(remapped_rows=4), runbook="hourly.v2")
    sick = ["gpu.remapped_rows", "--where", "gpu.serial=dgx02-1"]
    moments = [first, "2026-03-03", "last:AUDIT", "last:audit~2", "last:hourly.v2", "8d12h"]
    assert [rows(*sick, "--at", at, keys=["stale"]) for at in moments] == [[({}, n)] for n in (0, 1, 1, 0, 4, 0)]
    assert rows(*sick, "--since", "2026-03-01", keys=["measured"]) == [
        ("2026-03-02T12:00:00Z", 0),
        ("2026-03-03T12:00:00Z", 1),
        ("2026-03-05T12:00:00Z", 4),
    ]
    assert rows(*sick, "--since", "7d12h", "--at", "last~1", keys=["measured"]) == [("2026-03-04T12:00:00Z", 1)]
    assert rackvet("report", "last:hourly.v2", "--format", "json").json["runbook"] == "hourly.v2"
    assert len(rackvet("history", "--runbook", "audit", "--since", "2026-03-03", "--format", "json").json["runs"]) == 2


def test_values_move_with_their_gpu_and_its_replacement_inherits_none():
    store_run(8, reading("dgx01", gpu(0, "A"), speed=50), reading("dgx02", gpu(5, "B"), speed=60), runbook="burn-in")
    store_run(9, reading("dgx02", gpu(5, "A"), vbios=OLD))
    assert rows("gpu.serial", "gpu.speed") == [("dgx02", "GPU 5", "A", 50)]
    store_run(10, reading("dgx01", gpu(0, "C"), vbios=OLD))
    assert rows("gpu.serial", "gpu.speed")[0] == ("dgx01", "GPU 0", "C", None)


def test_a_lost_gpu_keeps_its_row_when_the_next_takes_its_number():
    store_run(9, reading("dgx01", gpu(0, "A"), vbios=OLD), reading("dgx01", gpu(1, "B"), vbios=OLD))
    store_run(10, reading("dgx01", Component("gpu", "GPU 0", "uuid-B", "B", "0000:01:00.0"), vbios=OLD))
    assert [(bool(stale), serial) for stale, serial in rows("gpu.serial", keys=["stale"])] == [
        (True, "A"),
        (False, "B"),
    ]


def test_text_from_a_node_stays_text():
    store_run(10, reading("dgx01", Component("gpu", "@GPU"), vbios="=cmd|x\x1b[2J\n", offset=-1.5))
    (_, row) = csv.reader(io.StringIO(rackvet("query", "gpu.vbios", "gpu.offset", "--format", "csv").out))
    assert row[1:4] == ["'@GPU", "'=cmd|x\\u001b[2J ", "-1.5"]
    assert "\x1b" not in rackvet("query", "gpu.vbios").out + rackvet("query").out
