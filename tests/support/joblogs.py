"""Lines as launchers and libraries print them, for jobs of our own making."""

from tests.support.commands import rackvet

ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
KEY_ERROR = "KeyError: 'labels'"


def start(nodes=4, gpus=8):
    lines = []
    for rank in range(nodes * gpus):
        node, gpu = rank // gpus + 1, rank % gpus
        writer = f"dgx{node:02}:{900 + gpu}:{950 + gpu} [{gpu}] NCCL INFO"
        device = f"cudaDev {gpu} nvmlDev {gpu} busId 1b000"
        lines += [
            f"{writer} Bootstrap : Using ibp24s0:192.0.2.{node}<0>",
            f"{writer} comm 0x55d0 rank {rank} nranks {nodes * gpus} {device} - Init COMPLETE",
            f"{writer} comm 0x55e0 rank {gpu} nranks {gpus} {device} - Init COMPLETE",
        ]
    return lines


def steps(count=3):
    return [
        f" iteration {n:8}/ 5000 | elapsed time per iteration (ms): 812.4 | lm loss: 2.6E+00 |" for n in range(count)
    ]


def warning(node, text):
    return f"dgx{node:02}:901:977 [1] transport/net_ib.cc:1696 NCCL WARN {text}"


def unanswered(node, peer, status="status=12 opcode=0 len=0 vendor err 129 (Recv)"):
    return warning(node, f"NET/IB : Got completion from peer 192.0.2.{peer}<4711> with {status} hca mlx5_3")


def closed(node, peer):
    return warning(node, f"socketProgress: Connection closed by remote peer dgx{peer:02}.example.org<4711>")


def timeouts(ranks, sequence=9041):
    return [
        f"[rank{rank}]:[E817 17:40:34.227531918 ProcessGroupNCCL.cpp:607] [Rank {rank}] Watchdog caught collective "
        f"operation timeout: WorkNCCL(SeqNum={sequence}, OpType=ALLREDUCE, Timeout(ms)=600000) ran for"
        for rank in ranks
    ]


def exited(node, status="Exited with exit code 1"):
    return f"srun: error: dgx{node:02}: task {node - 1}: {status}"


def cancelled(why="", what="JOB 4711"):
    return f"slurmstepd: error: *** {what} ON dgx01 CANCELLED AT 2026-08-17T18:00:00{why} ***"


def root_cause(node, rank, code=1, label=""):
    lines = ("Root Cause (first observed failure):", "[0]:", "  time      : 2026-08-17_17:30:34")
    lines += (f"  host      : dgx{node:02}.example.org", f"  rank      : {rank} (local_rank: {rank % 8})")
    return [label + line for line in (*lines, f"  exitcode  : {code} (pid: 4486)", "  error_file: <N/A>")]


def written(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def answer(*arguments):
    """The cause, and then the suspects."""
    done = rackvet("triage", "--format", "json", "--log", *arguments)
    assert done.code != 2, done.err
    cause = done.json["ending"]["cause"]
    assert done.code == {"node": 1, "fabric": 1, "undecided": 3}.get(cause, 0)
    return " ".join([cause, *(suspect["node"] for suspect in done.json["suspects"])])
