"""Real logs, dumps and RAS reports; and files as people send them."""

import gzip
import json
import pickle
from random import Random

import pytest

from rackvet.api import Evidence, GivenFile, UnreadableFile
from rackvet_checks.joblog.digest import job_log
from rackvet_checks.joblog.plain_pickle import load_plain
from rackvet_checks.joblog.reasoning import read_digest
from tests.checks.joblog.test_endings import KINDS
from tests.support.commands import rackvet
from tests.support.joblogs import ECC, answer, exited, start, steps, written
from tests.support.required import capture, capture_path, captures_in

CAPTURES = {
    "job-logs/ecc-uncorrectable-no-host.log": ("node", []),
    "job-logs/oom-at-first-barrier-faulty-gpu.log": ("node", []),
    "job-logs/dataloader-bus-error-interleaved.log": ("undecided", []),
    "job-logs/nccl-connect-refused-peer.log": ("node 10.148.3.247", []),
    "job-logs/slurm-cancelled-no-fault.out": ("scheduler", []),
    "job-logs/dlrover-nvlink-uncorrectable.txt": ("node worker-116", [784]),
    "job-logs/watchdog-desync-report.log": ("application", [1]),
    "flight-recorder/gpu-error-ranks-12-14.json": ("undecided", [12, 14]),
    "flight-recorder/gpu-error-ranks-9-14.json": ("undecided", [9, 14]),
    "flight-recorder/gil-held-ranks-9-14.json": ("undecided", [9, 14]),
    "flight-recorder/rank0-as-written.pickle": ("undecided", []),
    "ncclras/healthy.txt": ("none", []),
    "ncclras/count-mismatch.txt": ("none", []),
    "ncclras/incomplete.txt": ("node 172.16.64.213", [21]),
    "ncclras/dead.txt": ("node 172.16.64.213", [21]),
    "ncclras/missing-rank.json": ("node 172.16.64.245", [1]),
    "nccl-debug/nccl2.10-ib-no-gdrdma.log": ("none", []),
    "nccl-debug/nccl2.19-ibext-gdrdma.log": ("none", []),
    "nccl-debug/nccl2.4-fastsocket.log": ("none", []),
    "h200/job-bad-index.log": ("application", []),
    "h200/job-gpu-memory-full.log": ("application", [0]),
    "h200/ncclras-one-rank.txt": ("none", []),
}


def reading(*blocks):
    probe = job_log()
    return read_digest(probe.parse(Evidence("", probe.digest([GivenFile("rank0", iter(blocks))]))), None, {})


@pytest.mark.slow
@pytest.mark.parametrize("path", CAPTURES)
def test_a_capture_reads_as_its_manifest_says(path):
    ranks = rackvet("triage", "--log", capture_path(path), "--format", "json").json["ending"]["ranks"]
    assert (answer(capture_path(path)), ranks) == CAPTURES[path]


def test_no_capture_is_left_out():
    folders = ("job-logs", "flight-recorder", "ncclras", "nccl-debug")
    assert set().union(*map(captures_in, folders)) <= CAPTURES.keys()


def test_counts_that_stand_still_between_two_queries_name_the_node():
    twice = [capture_path("ncclras/count-mismatch.txt")] * 2
    assert answer(*twice) == "node 172.16.64.210"


def test_the_dumps_as_written_and_a_log_name_the_node(tmp_path):
    for rank, dump in json.loads(capture("flight-recorder/gpu-error-ranks-12-14.json")).items():
        (tmp_path / f"trace_{rank}").write_bytes(pickle.dumps(dump, 2 + int(rank) % 4))
    written(tmp_path / "job.out", start(2))
    assert answer(tmp_path) == "node dgx02"


def test_a_pickle_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    (tmp_path / "trace_0").write_bytes(pickle.dumps({"entries": [Trap()]}))
    done = rackvet("triage", "--log", tmp_path / "trace_0")
    assert (done.code, "more than plain data" in done.err, (tmp_path / "sprung").exists()) == (2, True, False)
    plain = {"a": [1, 2**40, -3.5, None, True], "b": {"c": "d" * 300}}
    assert load_plain(pickle.dumps(plain)) == plain


@pytest.mark.parametrize(
    "saved",
    [
        gzip.compress,
        lambda log: gzip.compress(log[:999]) + gzip.compress(log[999:]),
        lambda log: b"\xef\xbb\xbf" + log.replace(b"\n", b"\r\n"),
        lambda log: b"$ cat job.out\n```\n\x1b[31m" + log.replace(b"\n", b"\x1b[0m\n\n\x1b[31m") + b"```",
        lambda log: b"x" * 3_000_000 + b"\n\xff\xfe\n" + log.rstrip(),
    ],
)
def test_a_log_as_people_save_it(tmp_path, saved):
    lines = [*start(), *steps(), f"[rank19]: {ECC}"]
    (tmp_path / "log").write_bytes(saved("".join(f"{line}\n" for line in lines).encode()))
    assert answer(tmp_path / "log") == "node dgx03"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (ECC.encode("utf-16"), "UTF-16"),
        (gzip.compress("\n".join(steps(900)).encode())[:-200], "cut off"),
        (gzip.compress(b"x" * 2**22) * 200, "bomb"),
        (b'{"pg_config": {', "not a whole flight recorder dump"),
        (None, "No such file"),
    ],
    ids=["utf-16", "cut", "bomb", "dump", "absent"],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(tmp_path, content, message):
    if content:
        (tmp_path / "log").write_bytes(content)
    done = rackvet("triage", "--log", tmp_path / "log")
    assert (done.code, message in done.err) == (2, True), done.err


@pytest.mark.slow
def test_a_flood_of_one_error_hides_no_other():
    flood = "".join(f"[rank{n}]: ERROR: request {n} was refused\n" for n in range(20000))
    found = reading(f"{flood}2: {ECC}\n{exited(3)}\n".encode())
    assert [one.host for one in found.accused] == ["dgx03"]


@pytest.mark.slow
def test_damaged_files_give_no_traceback_and_no_false_pass():
    random = Random(16)
    samples = ["\n".join(lines[-45:]).encode() for lines, _ in KINDS.values() if lines]
    entry = {"state": "scheduled", "process_group": ("0", "default"), "collective_seq_id": 7}
    dump = {"pg_config": {"0": {"ranks": "[0, 1]"}}, "entries": [entry]}
    ras = {"communicators_count": 1, "communicators": [{"ranks": [], "missing_ranks": [{"rank": 1}]}]}
    samples += [pickle.dumps(dump, 2), json.dumps(dump).encode(), json.dumps(ras).encode()] * 10
    for _ in range(300):
        content = bytearray(random.choice(samples))
        for _ in range(random.randint(1, 4)):
            at = random.randrange(len(content) + 1)
            content[at : at + random.randrange(9)] = random.choice(
                [random.randbytes(3), b"9" * 5000, b"", b"\r", b"[["]
            )
        cut = random.randint(1, len(content) + 1)
        try:
            found = reading(bytes(content[:cut]), bytes(content[cut:]), f"\n{ECC}\n".encode())
        except UnreadableFile:
            continue
        assert found.cause != "none", content
