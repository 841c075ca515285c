"""One all-reduce over a group of nodes: its command, and what came of it."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

from rackvet.api import Action, Blind, CommonCause, Evidence, Probe, Result, on_node, unknown
from rackvet_checks.common.reporter import Reporter
from rackvet_checks.load.nccl_output import parse_nccl_log, parse_nccl_tests
from rackvet_checks.load.running import load_probe, require_fit_build

LAUNCH_ADVICE = (
    "Run the command by hand; `rackvet explain last {node} nccl.multi_node --full` on the first node shows it. "
    "nccl-tests has to be built with MPI=1, and mpirun needs SSH between the nodes. srun needs the PMI that the build "
    "uses: it gets --mpi=pmix if that works and the site chose none, so give any other --mpi in `arguments`."
)
# NCCL logs megabytes. This keeps its warnings and one line for each kind of channel on each host.
_THIN = (
    "!/NCCL INFO/ { print; fflush(); next } "
    '/ via NET\\// && !seen[substr($0, 1, index($0, ":")) $NF]++ { print; fflush() }'
)
# Without PMI the ranks cannot meet. srun also lists a plugin whose library is missing, so pmix is tried first.
_CHOOSE_PMI = """\
mpi=
chosen=${SLURM_MPI_TYPE:-$(scontrol show config 2>/dev/null | awk '$1 == "MpiDefault" { print $3 }')}
case $chosen in "" | none | "(null)") one_step --mpi=pmix true >/dev/null 2>&1 && mpi=--mpi=pmix ;; esac
"""

Group = tuple[str, ...]


@dataclass(frozen=True)
class Trouble:
    code: str
    summary: str
    action: Action
    advice: str

    def failure(self, summary: str, observed: str, expected: str | None) -> Result:
        report = Reporter(self.action, command=on_node("cat /etc/nccl.conf; nvidia-smi topo -m"))
        return report.fail(self.code, summary, self.advice, observed=observed, expected=expected)

    def undecided(self, observed: str) -> Result:
        summary = f"the all-reduce {self.summary}, and with no known-good partner rackvet cannot tell which node"
        everywhere = f"every all-reduce between nodes {self.summary}"
        cause = CommonCause(everywhere, self.action, self.advice, min_nodes=4, min_share=1, code=self.code)
        return unknown(summary, code="undecided", observed=observed, advice=self.advice, common_cause=cause)


SLOW = Trouble(
    "slow",
    "is slow",
    Action.CHECK_FABRIC,
    "Compare ib.bandwidth and nccl.all_reduce, and check ACS, the IOMMU and /etc/nccl.conf. If every group is as slow "
    "and that is normal here, lower `floor`.",
)
NO_GDRDMA = Trouble(
    "no-gdrdma",
    "does not use GPUDirect RDMA",
    Action.FIX_CONFIG,
    "Traffic goes through host memory or TCP. Load nvidia-peermem or use the open driver with DMA-BUF, and look for "
    "NCCL_NET_GDR_LEVEL and NCCL_IB_DISABLE in /etc/nccl.conf.",
)
BROKEN = Trouble(
    "breaks-off",
    "breaks off or gives wrong values",
    Action.INSPECT_HARDWARE,
    "Look for an Xid in the kernel log, and for errors on the compute ports.",
)


@dataclass(frozen=True)
class Member:
    gpus: int
    floor: float
    job: str | None  # for srun
    built_in: int | None = None  # the version of libnccl, if the built-in test is to call it
    libnccl: int | None = field(default=None, compare=False)  # its version, if it could
    address: str = field(default="", compare=False)


@dataclass(frozen=True)
class Trial:
    trouble: Trouble | None
    observed: str
    busbw: float | None = None
    on_every_node: bool = False  # the log shows the trouble at every end, so it takes no good partner to blame one


def judge_trial(evidence: Evidence, ranks: int, floor: float) -> Trial:
    """Raises Blind for a run that never got as far as the GPUs."""
    require_fit_build("nccl-tests", evidence)
    if not any(mark in evidence.stdout for mark in ("# nThread", "Test NCCL failure", "Test CUDA failure")):
        said = next((line for line in evidence.stdout.splitlines() if any(map(str.isalpha, line))), "it hung")
        raise Blind(f"the all-reduce did not start: {said.strip()[:160]}", LAUNCH_ADVICE, code="cannot-run")
    runs = parse_nccl_tests(evidence)
    run = runs[0]
    if run.failures or run.wrong or evidence.timed_out:
        return Trial(BROKEN, run.failures[0][1] if run.failures else f"{run.wrong} wrong" if run.wrong else "it hung")
    if len(runs) > 1 or len(run.hosts) != ranks:
        raise Blind("the ranks did not find each other", LAUNCH_ADVICE, code="cannot-run")
    if not run.finished:
        return Trial(BROKEN, "it did not finish")
    return judge_speed(run.largest.busbw, evidence.stdout, floor)


def judge_speed(busbw: float, printed: str, floor: float) -> Trial:
    """Of a run that finished with right values."""
    log = parse_nccl_log(printed)
    if log.uses_gdrdma is False:
        observed = f"{busbw:g} GB/s over {', '.join(sorted(log.networks))}"
        return Trial(NO_GDRDMA, observed, busbw, on_every_node=not log.gdrdma_channels)
    if log.uses_gdrdma is None:
        raise Blind(
            "NCCL's log shows no network channel",
            "Unset NCCL_DEBUG_FILE, and let the launcher pass variables on.",
            code="no-log",
        )
    return Trial(SLOW if busbw < floor else None, f"{busbw:g} GB/s", busbw)


def trial_probe(group: Group, like: Member, tool: str, arguments: Sequence[str]) -> Probe[Trial]:
    ranks = len(group) * like.gpus
    start = "mpirun"
    if like.job:
        step = shlex.join(["srun", f"--jobid={like.job}", "--overlap", "-N", "1", "-n", "1", "-w", group[0]])
        chosen = any(word.startswith("--mpi") for word in arguments)
        start = "srun" if chosen else f'one_step() {{ {step} "$@"; }}\n{_CHOOSE_PMI}srun $mpi'
        launch = [f"--jobid={like.job}", "--overlap", "--kill-on-bad-exit", "-w", ",".join(group)]
        launch += ["-N", str(len(group)), "-n", str(ranks), f"--ntasks-per-node={like.gpus}"]
    else:
        launch = ["--allow-run-as-root", "--bind-to", "none", "-x", "NCCL_DEBUG", "-x", "NCCL_MNNVL_ENABLE"]
        launch += ["-np", str(ranks), "-H", ",".join(f"{node}:{like.gpus}" for node in group)]
    # In an NVLink rack the traffic would otherwise stay off the network.
    command = f"""\
export NCCL_DEBUG=INFO NCCL_MNNVL_ENABLE=0
{start} {shlex.join([*launch, *arguments, tool])} -b 8G -e 8G -c 1 -g 1 2>&1 | awk '{_THIN}'
"""
    return load_probe(
        "nccl-multi-node", command, lambda evidence: judge_trial(evidence, ranks, like.floor), timeout=600
    )
