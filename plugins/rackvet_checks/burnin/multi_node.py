"""NCCL's all-reduce across nodes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from rackvet.api import (
    Blind,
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
    ok,
    skip,
    unknown,
)
from rackvet_checks.burnin.halving import bisect, blamed, cleared
from rackvet_checks.burnin.members import Lacking, groups_of, lacking, port_rate, ports_to_test, slow_path, unanswered
from rackvet_checks.burnin.nccl_programs import Programs, programs_probe
from rackvet_checks.burnin.nccl_trial import SLOW, Group, Member, Trial, trial_probe
from rackvet_checks.burnin.payload_trial import merged, rank_probes
from rackvet_checks.burnin.ready import own_job
from rackvet_checks.common.gpus import read_gpus
from rackvet_checks.load.figures import Figure, Spread, figure_row
from rackvet_checks.load.payload import BUILT_IN, HOW_TO_GET_NCCL, LIBNCCL, Engine, Library
from rackvet_checks.load.running import NEEDS_WHOLE_GPUS, Floor, Tool, in_mig_mode
from rackvet_checks.sources.ib_sysfs import IB_SYSFS
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI
from rackvet_checks.sources.pci import PCI_DEVICES

HOW_TO_GET = "build github.com/NVIDIA/nccl-tests with MPI=1 NAME_SUFFIX=_mpi, and give its path"
FLOOR_SHARE = 0.7  # of a node's compute ports together

Probes = Callable[[Group], Mapping[str, Probe[Trial]]]  # by the node that runs it


def _verdicts(nodes: Group, trials: dict[Group, Trial], like: Member) -> Iterator[Result | Exhibit | Measure]:
    good, rows, floor = cleared(trials), [], like.floor
    engine, stored_as = (BUILT_IN, "selftest") if like.built_in else ("nccl-tests", "nccl_tests")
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
            yield trouble.failure(summary, observed, expected).on(node)
        else:
            yield trouble.undecided(trial.observed).on(node)
        if trial.busbw:
            metric = f"all_reduce bus bandwidth across {len(group)} nodes"
            figure = Figure("nccl.multi_node", metric, trial.busbw, "GB/s", floor=floor, engine=engine)
            alike = [other.busbw for g, other in trials.items() if len(g) == len(group) and other.busbw]
            rows.append(figure_row(node, figure, Spread.of(alike), passed=not trouble))
            values = {
                f"{stored_as}_multi_node_gbytes_per_second": trial.busbw,
                f"{stored_as}_multi_node_nodes": len(group),
            }
            yield Measure(None, values).on(node)
    yield Exhibit("figures", rows)
    bad_only_together = [group for group, trial in trials.items() if trial.trouble and all(n in good for n in group)]
    if group := min(bad_only_together, key=len, default=()):
        trial = trials[group]
        assert trial.trouble
        summary = f"an all-reduce over {len(group)} good nodes {trial.trouble.summary}"
        advice = "Smaller groups of them are fine. Look at the links between their switches with `ibqueryerrors`."
        yield slow_path(summary, f"{group[0]} to {group[-1]}", trial.observed, advice)


def _test(nodes: Group, like: Member, probes: Probes) -> Rounds:
    trials: dict[Group, Trial] = {}
    for groups in bisect(nodes, trials):
        answers: Any = yield Round({node: probe for group in groups for node, probe in probes(group).items()})
        for group in groups:
            if not isinstance(answer := merged([answers[node] for node in group if node in answers]), Blind):
                trials[group] = answer
            elif not trials:
                blind = {node: own for node in nodes if isinstance(own := answers.get(node, answer), Blind)}
                yield from _without(blind, nodes, like, probes)
                return
    yield from _verdicts(nodes, trials, like)


def _without(blind: Mapping[str, Blind], nodes: Group, like: Member, probes: Probes) -> Rounds:
    """A node that cannot take part does not keep the others from their test."""
    yield from (unanswered(node, why) for node, why in blind.items())
    others = tuple(node for node in nodes if node not in blind)
    if len(others) > 1:
        yield from _test(others, like, probes)
    elif others:
        advice = "Mend what stopped the others, and run it again."
        yield unknown("no partner was left to test with", code="undecided", advice=advice).on(others[0])


def _with_one_engine(peers: Sequence[Peer[Member | Lacking]]) -> Iterator[Peer[Member | Lacking]]:
    """Where one node of a model needs the built-in test, the others join it in that."""
    needy = {peer.profile for peer in peers if isinstance(peer.fact, Member) and peer.fact.built_in}
    for peer in peers:
        if isinstance(peer.fact, Member) and peer.fact.libnccl and peer.profile in needy:
            yield replace(peer, fact=replace(peer.fact, job=None, built_in=peer.fact.libnccl))
        else:
            yield peer


def _from_the_first(group: Group, like: Member, tool: str, arguments: Sequence[str]) -> dict[str, Probe[Trial]]:
    return {group[0]: trial_probe(group, like, tool, arguments)}


def across_nodes(peers: Sequence[Peer[Member | Lacking]], tool: str, arguments: Sequence[str], libnccl: str) -> Rounds:
    alike: list[dict[str, Member]] = yield from groups_of("nccl.multi_node", [*_with_one_engine(peers)], lambda m: m)
    for members in alike:
        like = next(iter(members.values()))
        built_in = partial(rank_probes, members=members, libnccl=libnccl)
        by_tool = partial(_from_the_first, like=like, tool=tool, arguments=arguments)
        yield from _test(tuple(members), like, built_in if like.built_in else by_tool)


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
    engine: Engine = "tool",
    libnccl: Library = LIBNCCL,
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

    With `engine: auto`, rackvet's own test calls `libnccl` in place of a missing tool or launcher, and with `built-in`
    in place of any. It needs no MPI, and is unknown for the reasons of gpu.selftest too.
    """
    ports = ports_to_test(node, roce)
    if not ports or in_mig_mode(node):
        yield skip(NEEDS_WHOLE_GPUS if ports else "the node has no compute ports")
        return
    if len(read_gpus(node)) < (node.profile["gpus"] or 0):  # the floor is that of all ports together
        yield lacking("the login does not see every GPU of the node; allocate them all", must_run)
        return
    try:
        installed = node.read(programs_probe(tool, engine, libnccl))
    except ToolMissing as missing:
        yield lacking(f"{missing}; {HOW_TO_GET}", must_run)
        return
    job = own_job(node)
    launcher = launcher or ("srun" if job else "mpirun")
    reason = (
        f"libnccl was not found; {HOW_TO_GET_NCCL}" if engine == BUILT_IN else _why_not(installed, tool, launcher, job)
    )
    if reason and not installed.libnccl:
        yield lacking(reason, must_run)
        return
    floor = round(FLOOR_SHARE * port_rate(node, ports) * len(ports) / 8) if floor is None else floor
    member = Member(
        len(read_gpus(node)), floor, None, libnccl=installed.libnccl, address=installed.address or node.name
    )
    yield Fact(
        replace(member, built_in=installed.libnccl)
        if reason
        else replace(member, job=job if launcher == "srun" else None)
    )


def _why_not(installed: Programs, tool: str, launcher: str, job: str | None) -> str | None:
    """Why nccl-tests cannot run here."""
    if not installed.has_tool:
        return f"{tool} was not found; {HOW_TO_GET}"
    if launcher == "srun" and not job:
        return "srun needs an allocation; run the burn-in inside one, or use mpirun"
    if launcher not in installed.launchers:
        return f"{launcher} was not found; install {'Slurm' if launcher == 'srun' else 'Open MPI'} on the login's PATH"
    return None
