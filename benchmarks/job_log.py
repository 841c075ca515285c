"""Judges a job's output of 1 GB from 4,096 ranks, one of which stayed silent, through the command line.

Run it with `python benchmarks/job_log.py [MEGABYTES]`. The ratio is to splitting the same file into words.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from random import Random

RANKS, SILENT = 4096, 2741


def each_rank(template, random):
    return "".join(
        f"{rank // 8:3}: " + template.format(rank=rank, node=rank // 8, gpu=rank % 8, noise=random.random()) + "\n"
        for rank in range(RANKS)
        if rank != SILENT or "Watchdog" not in template
    )


def write_log(path, size):
    random, nccl = Random(1), "dgx{node:03}:90{gpu}:95{gpu} [{gpu}] NCCL INFO "
    with path.open("w") as log:
        log.write(each_rank(nccl + "comm 0x55d0 rank {rank} nranks 4096 cudaDev {gpu} - Init COMPLETE", random))
        chatter = [
            each_rank(template, random)
            for _ in range(20)
            for template in (
                "[rank{rank}]: iteration 7 | elapsed time per iteration (ms): 812.4 | lm loss: {noise:.6E} |",
                nccl + "AllReduce: opCount 1f4 sendbuff 0x7f3a{noise:.8f} count 1048576 datatype 9 op 0 root 0",
                "[rank{rank}]: ConnectionError: shard {noise:.5f} could not be fetched, so it is left out",
                "[rank{rank}]: step 8 loss {noise:.4f}",
            )
        ]
        while log.tell() < size:
            log.writelines(chatter)
        watchdog = "[rank{rank}]:[E817 17:40:34.22 ProcessGroupNCCL.cpp:607] [Rank {rank}] Watchdog caught collective "
        log.write(each_rank(watchdog + "operation timeout: WorkNCCL(SeqNum=9041, OpType=ALLREDUCE)", random))
        log.write(each_rank("[rank{rank}]: terminate called after throwing 'c10::DistBackendError'", random))


def main(megabytes=1000):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "job.out")
        write_log(path, megabytes * 10**6)
        began = time.process_time()
        with path.open("rb") as log:
            sum(len(line.split()) for line in log)
        baseline = time.process_time() - began
        command = [sys.executable, "-m", "rackvet", "triage", "--log", str(path), "--format", "json"]
        ending = json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)["ending"]
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        seconds = used.ru_utime + used.ru_stime
        print(f"{path.stat().st_size / 1e6:,.0f} MB in {seconds:.1f} CPU s ({seconds / baseline:.1f}x)", end=" ")
        print(f"and {used.ru_maxrss / 1024:.0f} MB: {ending['summary']}")
        assert ending["ranks"] == [SILENT]


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
