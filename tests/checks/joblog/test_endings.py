"""Each kind of ending, in logs of our own making."""

import pytest

from rackvet.config.settings import Settings
from rackvet.engine.job_files import triage_files
from rackvet.model.choices import Choices
from tests.support.commands import rackvet
from tests.support.joblogs import (
    ECC,
    KEY_ERROR,
    answer,
    cancelled,
    closed,
    exited,
    root_cause,
    start,
    steps,
    timeouts,
    unanswered,
    warning,
    written,
)

RUNS = [*start(), *steps()]
BUT_19 = [rank for rank in range(32) if rank != 19]
VICTIMS = [closed(1, 3), closed(2, 3), closed(4, 1), *timeouts(range(8)), exited(1), exited(2), exited(4)]
NVLINK = "RuntimeError: CUDA error: uncorrectable NVLink error detected during the execution"
BAR = "  1%|          | {}/900 [00:06<12:40,  1.17it/s]"
JAX = "jaxlib.xla_extension.XlaRuntimeError"


def labelled(ranks):
    return [f"{rank // 8}: {timeouts([rank])[0]}" for rank in ranks]


def reports(*nodes):
    return [line for node in nodes for line in root_cause(node, 8 * node - 7, -6)]


KINDS = {
    "a healthy job": (RUNS, "none"),
    "an error that it outlived": ([*start(), f"[rank3]: {KEY_ERROR}", *steps()], "none"),
    "ECC that it long outlived": ([*start(), f"[rank3]: {ECC}", *steps(300)], "none"),
    "ECC before a flush of steps, with no launcher": ([*start(), f"[rank3]: {ECC}", *steps()], "node dgx01"),
    "ECC in a line about trying again": ([*RUNS, f"[rank19]: {ECC}; will retry"], "node dgx03"),
    "a count of no ECC errors": ([*RUNS, "Uncorrectable ECC errors: 0"], "none"),
    "an exception's module is no host": ([f"engine.v1.errors.EngineError: {ECC}"], "node"),
    "a GPU is no host": ([f"GPU3: {ECC}"], "node"),
    "a stop that nothing explains": ([*RUNS, exited(2, "Terminated")], "undecided"),
    "a traceback that was cut": ([*RUNS, "Traceback (most recent call last):"], "undecided"),
    "one flushed transfer": ([unanswered(1, 3, "status=5 opcode=0 len=0 vendor err 249")], "undecided"),
    "an exception, and then a kill": ([*RUNS, KEY_ERROR, *root_cause(2, 9, -9)], "undecided"),
    "an exception in handling a lost peer": (
        ["RuntimeError: NCCL communicator was aborted", "During handling of the above exception, ...", KEY_ERROR],
        "undecided",
    ),
    "an exception in handling its own": (
        [KEY_ERROR, "During handling of the above exception, ...", "ValueError: no labels"],
        "application",
    ),
    "an exception behind vLLM's logger": (
        [f"(Worker rank=1 pid=12) ERROR 04-01 10:00:00 [executor.py:470] {KEY_ERROR}"],
        "application",
    ),
    "ECC behind a rank": ([*RUNS, f"[rank19]: {ECC}", *VICTIMS], "node dgx03"),
    "ECC after its victims": ([*RUNS, *VICTIMS, f"[rank19]: {ECC}"], "node dgx03"),
    "ECC behind srun's label": ([f" 2: {ECC}", exited(1), exited(3)], "node dgx03"),
    "ECC behind pdsh's": ([f"dgx03: {ECC}", "dgx01: [launch.py:321] [] exits with return code = 1"], "node dgx03"),
    "ECC and torchrun's reports": ([f"[rank19]: {ECC}", *root_cause(1, 0), *root_cause(3, 19)], "node dgx03"),
    "ECC and mpirun's report": (
        [
            f"[1,5]<stderr>:{ECC}",
            "mpirun noticed that process rank 5 with PID 0 on node dgx02 exited on signal 6 (Aborted).",
        ],
        "node dgx02",
    ),
    "ECC and one exit": ([ECC, exited(3), closed(1, 3), exited(1)], "node dgx03"),
    "ECC and many exits": ([ECC, exited(1), exited(3)], "node"),
    "ECC in JAX": ([f"1: {JAX}: INTERNAL: CUDA_ERROR_ECC_UNCORRECTABLE", exited(2)], "node dgx02"),
    "ECC before a flush of steps": ([f"2: {ECC}", *steps(), exited(3)], "node dgx03"),
    "ECC, and a hang until the limit": ([*RUNS, f"[rank19]: {ECC}", cancelled(" DUE TO TIME LIMIT")], "node dgx03"),
    "NVLink errors spread": ([*RUNS, f"[rank9]: {NVLINK}", f"[rank30]: {NVLINK}"], "node dgx02"),
    "a lost node": (
        [*RUNS, cancelled(" DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS"), "srun: error: Node failure on dgx04"],
        "node dgx04",
    ),
    "a lost node with no name": ([*RUNS, cancelled(" DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS")], "node"),
    "a lost daemon": (["  Remote daemon: [[4711,0],1] on node dgx02"], "node dgx02"),
    "every Fabric Manager": ([f"dgx0{n}: Error 802: system not yet initialized" for n in range(1, 5)], "undecided"),
    "a wrong result": (["Rank 9, node dgx02, device 1, iteration 80: Possible transient error!!"], "node dgx02"),
    "an adapter": (
        [*RUNS, warning(2, "NET/IB : mlx5_3:1 async fatal event on QP (0x1)"), unanswered(1, 2)],
        "node dgx02",
    ),
    "a common peer": ([*RUNS, unanswered(1, 3), unanswered(2, 3), unanswered(3, 4), *VICTIMS], "node dgx03"),
    "a common writer": ([*RUNS, *(unanswered(2, n, "error 12, opcode 0") for n in (1, 3, 4))], "node dgx02"),
    "a peer known only by address": ([unanswered(1, 3), unanswered(2, 3)], "node 192.0.2.3"),
    "a peer under two names": ([unanswered(1, 3), unanswered(2, 3), unanswered(3, 4)], "node dgx03"),
    "one pair": ([*RUNS, unanswered(1, 3, "status=IBV_WC_RETRY_EXC_ERR(12) opcode=0")], "fabric dgx03 dgx01"),
    "no common host": ([*RUNS, unanswered(1, 2), unanswered(3, 4), unanswered(2, 4)], "fabric"),
    "an exception after the network's error": ([*RUNS, unanswered(1, 3), unanswered(2, 3), KEY_ERROR], "node dgx03"),
    "the peer that never complained": ([*RUNS, *VICTIMS], "node dgx03"),
    "a peer under its interface's name": (
        [*RUNS, warning(1, "socketProgress: Connection closed by remote peer dgx03-ib0.example.org<4>")],
        "node dgx03",
    ),
    "a command that the script went past": (
        ["job.sh: line 3: module: command not found", *start(), *timeouts(BUT_19)],
        "node dgx03",
    ),
    "a command that was not found": (["job.sh: line 3: torchrun: command not found", exited(1)], "application"),
    "a closed peer that may be the writer": (["RuntimeError: Connection closed by peer [192.0.2.3]:4"], "undecided"),
    "a rank that Horovod misses": ([*RUNS, "HorovodAllreduce_grad_0 [missing ranks: 19]"], "node dgx03"),
    "a killed peer": ([*RUNS, exited(3, "Killed"), *VICTIMS], "undecided dgx03"),
    "a silent rank": ([*RUNS, *timeouts(BUT_19)], "node dgx03"),
    "a silent node": ([*RUNS, *timeouts([0, 9, 25])], "node dgx03"),
    "a silent rank with no host": (timeouts(BUT_19), "undecided"),
    "a silent rank among labelled ones": ([*labelled(BUT_19), *map(exited, range(1, 5))], "node dgx03"),
    "a silent last rank": ([*labelled(range(31)), *map(exited, range(1, 5))], "node dgx04"),
    "a silent rank and torchrun's reports": ([*timeouts(BUT_19), *reports(1, 2, 3, 4)], "node dgx03"),
    "a silent rank whose node made no report": ([*timeouts(BUT_19), *reports(1, 2, 4)], "undecided"),
    "a rank's error, a late step, and its silence": (
        [*RUNS, f"[rank19]: {KEY_ERROR}", *steps(1), *timeouts(BUT_19)],
        "application",
    ),
    "no answer from a victim that has ended": (
        [*RUNS, unanswered(2, 3), unanswered(4, 3), exited(2), unanswered(1, 2)],
        "node dgx03",
    ),
    "no answer from a killed peer": (
        [*RUNS, exited(3, "Killed"), unanswered(1, 3), unanswered(2, 3)],
        "undecided dgx03",
    ),
    "a requeue that failed before its first step": (
        [*RUNS, cancelled(" DUE TO JOB REQUEUE"), *VICTIMS, "NCCL version 2.25.1+cuda12.8", KEY_ERROR],
        "application",
    ),
    "a rank that is behind": ([*RUNS, *timeouts(BUT_19), *timeouts([19], 9040)], "node dgx03"),
    "a rank that did not join": (
        [*RUNS, "  [19] finished collective #9040, but didn't join collective #9041"],
        "node dgx03",
    ),
    "all ranks waited": ([*RUNS, *timeouts(range(32))], "undecided"),
    "one rank waited": ([*RUNS, *timeouts([3])], "undecided"),
    "a JAX task": (
        [
            *RUNS,
            "UNAVAILABLE: The following tasks are unhealthy (stopped sending heartbeats):",
            "/job:jax_worker/replica:0/task:19",
        ],
        "node dgx03",
    ),
    "an old error, then a silent rank": ([*start(), KEY_ERROR, *steps(), *timeouts(BUT_19)], "node dgx03"),
    "an exception": ([*RUNS, f"[rank19]: {KEY_ERROR}", *root_cause(3, 19), *VICTIMS], "application"),
    "an exception after its victims": ([*RUNS, closed(1, 3), f"[rank19]: {KEY_ERROR}"], "application"),
    "an exception, and srun's cancel": ([KEY_ERROR, cancelled(what="STEP 4711.0")], "application"),
    "an exception of a library": (["hydra.errors.ConfigCompositionException: no such group"], "application"),
    "a progress bar's last drawing": ([BAR.format(7), KEY_ERROR, BAR.format(8), BAR.format(8)], "application"),
    "a progress bar that goes on": ([BAR.format(7), KEY_ERROR, BAR.format(8), BAR.format(9)], "none"),
    "a bad argument": (["train.py: error: unrecognized arguments: --lr"], "application"),
    "host memory": ([*RUNS, *VICTIMS, "slurmstepd: error: Detected 1 oom_kill event in StepId=4711.0."], "application"),
    "JAX's memory": ([f"{JAX}: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8 bytes."], "application"),
    "a NaN": (["Exception: Current loss scale already at minimum - cannot decrease scale anymore."], "application"),
    "a failed launch": ([*RUNS, "[rank3]: RuntimeError: CUDA error: unspecified launch failure"], "undecided"),
    "a stale mount": (["OSError: [Errno 116] Stale file handle: '/data/shard7'"], "undecided"),
    "a kill": ([*steps(), *root_cause(3, 19, -9)], "undecided"),
    "an unknown error": ([*steps(), "FATAL the flux capacitor is empty"], "undecided"),
    "some other file": (["root:x:0:0:root:/root:/bin/bash"], "undecided"),
    "an empty file": ([], "undecided"),
    "the time limit": ([*RUNS, cancelled(" DUE TO TIME LIMIT"), f"[rank3]: {NVLINK}", *VICTIMS], "scheduler"),
    "a kill for memory, and a hang until the limit": (
        [
            *RUNS,
            "[rank19]: RuntimeError: DataLoader worker (pid 44) is killed by signal: Killed.",
            *timeouts(BUT_19),
            cancelled(" DUE TO TIME LIMIT"),
            "slurmstepd: error: Detected 1 oom_kill event in StepId=4711.0.",
        ],
        "application",
    ),
    "a caught error, and the limit": ([KEY_ERROR, cancelled(" DUE TO TIME LIMIT")], "scheduler"),
    "preemption": ([*RUNS, cancelled(" DUE TO PREEMPTION"), *VICTIMS], "scheduler"),
    "a requeue that went well": ([*RUNS, f"[rank19]: {ECC}", cancelled(" DUE TO JOB REQUEUE"), *RUNS], "node dgx03"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("lines", "expected"), KINDS.values(), ids=KINDS)
def test_each_kind_of_ending(tmp_path, lines, expected):
    assert answer(written(tmp_path / "job.out", lines)) == expected


def test_one_file_a_rank(tmp_path):
    for rank in range(32):
        last = [ECC] if rank == 19 else [closed(rank // 8 + 1, 1)]
        written(tmp_path / f"{rank}/stderr.log", [*start()[3 * rank : 3 * rank + 3], *last])
    assert answer(tmp_path) == answer(*sorted(tmp_path.glob("*/*"))) == "node dgx03"


def test_between_files_the_earlier_error_counts(tmp_path):
    late = written(tmp_path / "a.log", ["2026-08-17 17:00:09 RuntimeError: CUDA error: unspecified launch failure"])
    early = written(tmp_path / "b.log", [f"2026-08-17 17:00:01 {KEY_ERROR}"])
    assert answer(late, early) == "application"


def test_the_answer_comes_first_with_its_proof(tmp_path):
    log = written(tmp_path / "job.out", [*RUNS, f"[rank19]: {ECC}", *VICTIMS])
    done = rackvet("triage", "--log", log, "-o", tmp_path / "a.html", "-o", tmp_path / "a.md", "-o", tmp_path / "a.csv")
    assert done.out.splitlines()[:2] == [
        "SUSPECT a GPU had an uncorrectable ECC error on dgx03 GPU 3 (rank 19)",
        f"        | job.out:{len(RUNS) + 1}: [rank19]: {ECC}",
    ]
    assert "rackvet drain" not in done.out
    assert all(ECC in (tmp_path / name).read_text() for name in ("a.html", "a.md", "a.csv"))


def test_a_site_adds_signatures(tmp_path):
    log = written(tmp_path / "job.out", [*steps(), "3: watchdog code 41 on dgx04", "3: watchdog code 42 on dgx02"])
    runbook = tmp_path / "site.yml"
    entry = r"{match: '^watchdog code 41 on (?P<host>\S+)', cause: node, says: the site's watchdog fired}"
    runbook.write_text(f"extends: triage\nvars:\n  signatures:\n    - {entry}\n")
    assert (answer(log), answer(log, "--runbook", runbook)) == ("none", "node dgx04")
    runbook.write_text(runbook.read_text().replace("41", "(41"))
    refused = rackvet("triage", "--log", log, "--runbook", runbook)
    assert (refused.code, "not a regular expression" in refused.err) == (2, True)


def test_secrets_and_control_codes_stay_out_of_the_report():
    line = b"ValueError: no https://ops:hunter22@example.org/?token=abcdef123 \x1b]0;title\x07"
    recording = triage_files([("-", line)], Choices(), Settings())
    assert "hunter22" not in (kept := str(recording.record("inspected")))
    assert "abcdef123" not in kept
    assert recording.run.ending["cause"] == "application"


@pytest.mark.slow
@pytest.mark.parametrize(
    "error",
    [
        "RuntimeError: ProcessGroupNCCL is only supported with GPUs, no GPUs found!",
        "RuntimeError: Found no NVIDIA driver on your system.",
        "RuntimeError: CUDA error: invalid device ordinal",
        "RuntimeError: cuda runtime error (999) : unknown error",
        "AssertionError: CUDA is not available",
        "ImportError: libcuda.so.1: cannot open shared object file: No such file or directory",
        "OSError: [Errno 113] No route to host",
        "OSError: [Errno 112] Host is down",
        "ray.exceptions.NodeDiedError: the task failed",
        "torch.multiprocessing.spawn.ProcessExitedException: process 3 terminated with exit code 1",
    ],
)
def test_an_exception_that_a_node_can_cause_is_not_put_down_to_the_user(tmp_path, error):
    log = written(tmp_path / "job.out", [error])
    assert answer(log) == "undecided"
    assert rackvet("inspect", log, "--format", "json").json["ending"]["cause"] == "undecided"
