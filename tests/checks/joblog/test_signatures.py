"""What single lines mean. Above all, which of them must not be put down to the user."""

import pytest

from rackvet_checks.joblog.digest import has_a_signature
from rackvet_checks.joblog.prefixes import split
from rackvet_checks.joblog.scan import Scanner

LINES = {
    None: [
        "df: /home/ops/.triton/autotune: No such file or directory",
        "+ export NCCL_DEBUG=ERROR",
        "  log_level ............................ ERROR",
        "validation error: 0.0312",
        "F1 score on GPU: 0.91, MeanAbsoluteError: 0.3",
        "dgx01:7:7 [0] misc/ibvwrap.cc:63 NCCL WARN Failed to open libibverbs.so[.1]",
        "OSError: [Errno 16] Device or resource busy: '.nfs00000000001200000001'",
        '│ ❱ 41 │   raise RuntimeError("uncorrectable ECC error")',
        'ERROR 04-01 10:00:00 [core.py:70]     raise RuntimeError("GPU is lost")',
    ],
    "node": [
        "nvidia-container-cli: initialization error: nvml error: driver/library version mismatch: unknown",
        "nvidia-container-cli: detection error: nvml error: gpu requires reset",
        "NCCL WARN Failed to bind NVLink SHARP (NVLS) Multicast memory of size 8 : CUDA error 401 'not now'",
    ],
    "application": [
        "AssertionError: world size 6 is not a multiple of 4",
        "TypeError: load() got an unexpected keyword argument 'timeout'",
        "  | (EngineCore pid=5) (VllmWorker TP1 pid=6) ValueError: the cache has no room",
        "trainer-1  | KeyError: 'labels'",
        "torch.distributed.DistNetworkError: The server socket has failed to listen on any local network address.",
        "dgx01:7:7 [0] misc/shmutils.cc:71 NCCL WARN Error: failed to extend /dev/shm/nccl-a to 64 bytes",
        "NCCL operation ncclGetUniqueId(&id) failed: Unable to load NCCL library.",
        "torch._dynamo.exc.Unsupported: a generator",
        "/spool/job7/slurm_script: line 9: ./run.sh: Permission denied",
        "/usr/bin/python3: No module named trainer",
    ],
    "undecided": [
        "RuntimeError: CUDA driver error: 999",
        "RuntimeError: Unexpected error from cudaGetDeviceCount(). Error 804",
        "RuntimeError: gemm.cu:41 in function gemm: cuBLAS Error: the function failed to launch on the GPU",
        "RuntimeError: Failed: Cuda error reduce.cuh:45 'unknown error'",
        "AssertionError: Megatron requires CUDA.",
        "OSError: [Errno 117] Structure needs cleaning",
        "RuntimeError: Pin memory thread exited unexpectedly",
    ],
    "fallout": [
        "RuntimeError: Timed out initializing process group in store based barrier (world_size=8, worker_count=4)",
        "dgx01:7:7 [0] misc/shmutils.cc:93 NCCL WARN Call to open failed: No such file or directory",
    ],
    "vague": [
        "RuntimeError: Rank 0 scheduler is dead.",
        "torch.distributed.checkpoint.api.CheckpointException: CheckpointException ranks:dict_keys([3])",
        "slurmstepd: error: Could not run slurm task_prolog [/etc/slurm/prolog]: No such file or directory",
        "[E socket.cpp:462] [c10d] The server socket has failed to listen on any local network address.",
        "./run.sh: line 12:  1234 Aborted                 python train.py",
        "*** An error occurred in MPI_Init",
    ],
}


@pytest.mark.parametrize("cause", LINES)
def test_what_a_line_means(cause):
    scanner = Scanner(())

    def meaning(line):
        (stretch,) = scanner.stretches([line.encode()])
        return scanner.match(split(line)[1])[0].cause if stretch.clues else None

    assert {line: meaning(line) for line in LINES[cause]} == dict.fromkeys(LINES[cause], cause)


@pytest.mark.parametrize(
    ("line", "host"), [("nvidia-container-cli: gpu is lost", None), ("slurmstepd-dgx03: error: x", "dgx03")]
)
def test_a_programs_name_is_no_host(line, host):
    assert split(line)[0].get("host") == host


def test_what_any_command_can_print_makes_no_job_log():
    assert has_a_signature(b"[dgx01:7:0:7] ib_mlx5_log.c:177  Transport retry count exceeded on mlx5_0:1/IB\n")
    assert not has_a_signature(b"bash: nvidia-smi: command not found\nssh: Connection refused\nERROR\n")
