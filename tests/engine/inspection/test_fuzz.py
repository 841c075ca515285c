"""Damaged pastes. A folder's files that hold the same output are nodes of their own, so one call judges them all."""

import gzip
from random import Random

import pytest

from tests.engine.inspection.test_archives import REPORT, tar
from tests.support.commands import rackvet
from tests.support.pastes import DCGM, IBSTAT, LINKS, QUERY, ROWS, TABLE, XID, inspected

NOISE = ["...", "```", "$ ", "# ", "|", "\x1b[", "dgx01: ", ":", "_" * 44, "{", "GPU 0: ", "9" * 5000, " " * 5000, "\r"]
REMAP = "Remapping Failure Occurred : Yes"
# A text, the words that show its fault, and the check that must not pass while they are there.
FAULTY = [
    (QUERY.replace("Remapping Failure Occurred", f"{REMAP}\n Other"), REMAP, "gpu.memory"),
    (TABLE.replace("   0 |", "   2 |"), "   2 |", "gpu.memory"),
    (DCGM, "Fail - GPU: 2", "dcgm.diag"),
    (LINKS, "Link 1: <inactive>", "nvlink.links"),
    (IBSTAT.replace("State: Active", "State: Initializing", 1), "State: Initializing", "ib.ports"),
    (ROWS.replace("0 OK", "7 FAILED"), "7 FAILED", "nccl.all_reduce"),
    (f"[    1.000000] usb 1-1: new device\n{XID}", XID, "gpu.xid"),
]


def damaged(text, random):
    lines = text.splitlines(keepends=True)
    start, end = sorted(random.randrange(len(lines) + 1) for _ in range(2))
    yield text[: random.randrange(len(text))]
    yield "".join(lines[:end])
    yield "".join([*lines[:start], "...\n", *lines[end:]])


def scrambled(text, random):
    lines = text.splitlines(keepends=True)
    for _ in range(4):
        line = random.randrange(len(lines))
        place = random.randrange(len(lines[line]) + 1)
        lines[line] = lines[line][:place] + random.choice([*NOISE, *text.splitlines(True)]) + lines[line][place:]
    return "".join(random.sample(lines, len(lines)) if random.random() < 0.3 else lines)


def judged(folder, texts):
    """The results of each text. No check may have raised."""
    for number, text in enumerate(texts):
        (folder / f"n{number}").write_bytes(text.encode())
    results = inspected(folder)["results"]
    assert not [result for result in results if (result["code"] or "").endswith("check-broken")]
    return [[result for result in results if result["node"] == f"n{number}"] for number in range(len(texts))]


@pytest.mark.slow
def test_no_check_passes_while_its_fault_is_shown(tmp_path):
    random = Random(1)
    cases = [(cut, fault, check) for text, fault, check in FAULTY for _ in range(15) for cut in damaged(text, random)]
    found = judged(tmp_path, [text for text, _, _ in cases])
    assert sum(any(result["status"] == "fail" for result in results) for results in found) > len(cases) / 5
    for (text, fault, check), results in zip(cases, found, strict=True):
        passed = [r["summary"] for r in results if (r["check"], r["status"]) == (check, "pass")]
        assert not (fault in text and [s for s in passed if not s.endswith("in the part shown")]), text


@pytest.mark.slow
def test_no_cut_makes_a_healthy_node_unfit(tmp_path):
    random = Random(2)
    texts = [cut for text in (QUERY, TABLE, ROWS) for _ in range(20) for cut in damaged(text, random)]
    for text, results in zip(texts, judged(tmp_path, texts), strict=True):
        assert not [result for result in results if result["status"] in ("warn", "fail")], text


@pytest.mark.slow
def test_noise_breaks_nothing(tmp_path):
    random = Random(3)
    texts = [scrambled(text, random) for text, _, _ in FAULTY for _ in range(25)]
    assert sum(map(bool, judged(tmp_path, texts))) > len(texts) / 2


@pytest.mark.slow
def test_long_lines_and_damaged_archives_end_without_a_traceback(tmp_path):
    random = Random(4)
    for number, noise in enumerate([*NOISE, "a@", "a.", "> ", "\n", "0 ", "sudo "]):
        for start, (text, _, _) in enumerate(FAULTY):
            (tmp_path / f"{number}-{start}").write_text(f"{text}{(noise * 30_000)[:30_000]}\n{text}")
    for number in range(60):
        packed = bytearray(random.choice([REPORT, tar({"a": REPORT}), gzip.compress(tar({"a": QUERY.encode()}))]))
        for _ in range(3):
            packed[random.randrange(min(len(packed), 1500))] = random.randrange(256)
        (tmp_path / f"packed-{number}").write_bytes(packed)
    done = rackvet("inspect", tmp_path)
    assert (done.code, done.err) == (1, "")
