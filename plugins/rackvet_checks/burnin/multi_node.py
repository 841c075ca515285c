"""NCCL's all-reduce across nodes."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Literal

from rackvet.api import (
    Action,
    Blind,
    CommonCause,
    Evidence,
    Exhibit,
    Fact,
    Measure,
    NodeView,
    Outcomes,
    Peer,
    Probe,
    Result,
    Round,
    Rounds,
    ToolMissing,
    check,
    fail,
    ok,
    on_node,
    skip,
    unknown,
    warn,
)
from rackvet_checks.burnin.halving import bisect, blamed, cleared
from rackvet_checks.burnin.members import Lacking, groups_of, lacking, port_rate, ports_to_test
from rackvet_checks.burnin.nccl_trial import SLOW, Group, Member, Trial, trial_probe
from rackvet_checks.burnin.ready import own_job
from rackvet_checks.common.gpus import GPU_USERS, read_gpus
from rackvet_checks.load.figures import Figure, Spread, figure_row
from rackvet_checks.load.running import NEEDS_WHOLE_GPUS, Floor, Tool, in_mig_mode
from rackvet_checks.sources.ib_sysfs import IB_SYSFS
from rackvet_checks.sources.nvidia_operator import running_nvidia_smi
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI
from rackvet_checks.sources.pci import PCI_DEVICES

HOW_TO_GET = "build github.com/NVIDIA/nccl-tests with MPI=1 NAME_SUFFIX=_mpi, and give its path"
FLOOR_SHARE = 0.7  # of a node's compute ports together


def _verdicts(nodes: Group, trials: dict[Group, Trial], floor: float) -> Iterator[Result | Exhibit | Measure]:
    good, rows = cleared(trials), []
    for node in nodes:
        pair = None if node in good else blamed(node, trials)
        group = good.get(node) or pair or [group for group in trials if node in group][-1]
        trial, trouble = trials[group], trials[group].trouble
        if not trouble:
            yield ok(f"an all-reduce over {len(group)} nodes used GPUDirect RDMA", observed=trial.observed).on(node)
        elif pair or (trial.on_every_node and not good):
            summary = f"an all-reduce with {'this node' if pair else 'other nodes'} {trouble.summary}"
            observed = f"{trial.observed}, on {' and '.join(pair)}" if pair else trial.observed
            expected = f"at least {floor:g} GB/s" if trouble is SLOW else None
            command = on_node("cat /etc/nccl.conf; nvidia-smi topo -m")
            blame = fail(
                summary,
                code=trouble.code,
                action=trouble.action,
                advice=trouble.advice,
                observed=observed,
                expected=expected,
                command=command,
            )
            yield blame.on(node)
        else:
            summary = f"the all-reduce {trouble.summary}, and with no known-good partner rackvet cannot tell which node"
            everywhere = CommonCause(
                f"every all-reduce between nodes {trouble.summary}",
                trouble.action,
                trouble.advice,
                4,
                1,
                code=trouble.code,
            )
            yield unknown(
                summary, code="undecided", observed=trial.observed, advice=trouble.advice, common_cause=everywhere
            ).on(node)
        if trial.busbw:
            metric = f"all_reduce bus bandwidth across {len(group)} nodes"
            figure = Figure("nccl.multi_node", metric, trial.busbw, "GB/s", floor=floor)
            alike = [other.busbw for g, other in trials.items() if len(g) == len(group) and other.busbw]
            rows.append(figure_row(node, figure, Spread.of(alike), passed=not trouble))
            values = {"nccl_tests_multi_node_gbytes_per_second": trial.busbw, "nccl_tests_multi_node_nodes": len(group)}
            yield Measure(None, values).on(node)
    yield Exhibit("figures", rows)
    bad_only_together = [group for group, trial in trials.items() if trial.trouble and all(n in good for n in group)]
    if group := min(bad_only_together, key=len, default=()):
        trial = trials[group]
        assert trial.trouble
        yield warn(
            f"an all-reduce over {len(group)} good nodes {trial.trouble.summary}",
            code="slow-path",
            action=Action.CHECK_FABRIC,
            subject=f"{group[0]} to {group[-1]}",
            observed=trial.observed,
            advice="Smaller groups of them are fine. Look at the links between their switches with `ibqueryerrors`.",
        )


def _test(nodes: Group, floor: float, probe: Callable[[Group], Probe[Trial]]) -> Rounds:
    trials: dict[Group, Trial] = {}
    for groups in bisect(nodes, trials):
        answers: Any = yield Round({group[0]: probe(group) for group in groups})
        for group in groups:
            if not isinstance(answer := answers[group[0]], Blind):
                trials[group] = answer
            elif not trials:
                yield from (unknown(str(answer), code=answer.code, advice=answer.advice).on(node) for node in nodes)
                return
    yield from _verdicts(nodes, trials, floor)


def across_nodes(peers: Sequence[Peer[Member | Lacking]], tool: str, arguments: Sequence[str]) -> Rounds:
    alike: list[dict[str, Member]] = yield from groups_of("nccl.multi_node", peers, lambda member: member)
    for members in alike:
        like = next(iter(members.values()))
        yield from _test(tuple(members), like.floor, partial(trial_probe, like=like, tool=tool, arguments=arguments))


def _parse_programs(evidence: Evidence) -> list[str]:
    *found, last = evidence.stdout.split()
    if last != "end":
        raise Blind("the launchers could not be looked for")
    return found


def programs_probe(tool: str) -> Probe[list[str]]:
    """Intrusive, so that every node is seen to be idle: only the first of a group runs the later probes."""
    command = f"""\
tool={shlex.quote(tool)}
command -v "$tool" >/dev/null || {{ echo "$tool: not found" >&2; exit 127; }}
for launcher in srun mpirun; do command -v $launcher >/dev/null && echo $launcher; done
echo end
"""
    return running_nvidia_smi(Probe("nccl-launchers", command, _parse_programs, busy_command=GPU_USERS, tools=(tool,)))


@check("nccl.multi_node", probes=[NVIDIA_SMI, programs_probe, IB_SYSFS, PCI_DEVICES], rounds=across_nodes)
def multi_node(
    node: NodeView,
    *,
    tool: Tool = "all_reduce_perf_mpi",
    launcher: Literal["srun", "mpirun"] | None = None,
    arguments: Sequence[str] = (),
    floor: Floor = None,
    roce: bool = False,
    must_run: bool = False,
) -> Outcomes:
    """An all-reduce across the nodes uses GPUDirect RDMA, and gives right values at full speed.

    Runs `tool`, from nccl-tests built with MPI, on all idle nodes of one model. `launcher` is by default srun inside
    the caller's allocation and Open MPI's mpirun elsewhere, and gets `arguments` too. Set `roce` where the compute
    fabric is Ethernet.

    A group that breaks off [breaks-off], lacks GPUDirect RDMA in NCCL's log [no-gdrdma] or is under `floor` (GB/s; by
    default 70% of a node's compute ports together) [slow] is halved until the nodes that are bad with a known-good
    partner are left. Good nodes that are bad only together warn [slow-path]. It is unknown with no good partner
    [undecided], if the ranks do not start or meet [cannot-run], and without NCCL's log [no-log]. A missing tool or
    launcher is skipped, unless `must_run` is set and the node has a partner.
    """
    ports = ports_to_test(node, roce)
    if not ports or in_mig_mode(node):
        yield skip(NEEDS_WHOLE_GPUS if ports else "the node has no compute ports")
        return
    try:
        installed = node.read(programs_probe(tool))
    except ToolMissing as missing:
        yield lacking(f"{missing}; {HOW_TO_GET}", must_run)
        return
    job = own_job(node)
    launcher = launcher or ("srun" if job else "mpirun")
    if launcher == "srun" and not job:
        yield lacking("srun needs an allocation; run the burn-in inside one, or use mpirun", must_run)
    elif launcher not in installed:
        package = "Slurm" if launcher == "srun" else "Open MPI"
        yield lacking(f"{launcher} was not found; install {package} on the login's PATH", must_run)
    else:
        floor = round(FLOOR_SHARE * port_rate(node, ports) * len(ports) / 8) if floor is None else floor
        yield Fact(Member(len(read_gpus(node)), floor, job if launcher == "srun" else None))
