"""One all-reduce over a group of nodes by the built-in test. Every node starts its own ranks, so it needs no MPI."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from rackvet.api import Blind, Evidence, Probe
from rackvet_checks.burnin.nccl_trial import BROKEN, NO_GDRDMA, SLOW, Group, Member, Trial, judge_speed
from rackvet_checks.load.payload import BUILT_IN, payload_command
from rackvet_checks.load.payload_faults import require_whole
from rackvet_checks.load.payload_output import parse_report
from rackvet_checks.load.payload_trouble import is_a_fault
from rackvet_checks.load.running import load_probe, require_fit_build

PORT = 18514  # on the first node of the group
PATIENCE = 180  # seconds; they include the wait for the slowest login


def judge_ranks(evidence: Evidence, like: Member) -> Trial:
    """What one node saw."""
    require_fit_build("libnccl", evidence)
    report = parse_report(evidence)
    if trouble := next((each for each in report.trouble if is_a_fault(each, report, between_nodes=True)), None):
        return Trial(BROKEN, trouble.text)
    if wrong := sum(rank.wrong for rank in report.all_reduce):
        return Trial(BROKEN, f"{wrong} wrong")
    require_whole(report, ("all_reduce",))
    return judge_speed(min(rank.bus_gb_s for rank in report.all_reduce), evidence.stdout, like.floor)


def rank_probes(group: Group, members: Mapping[str, Member], libnccl: str) -> dict[str, Probe[Trial]]:
    """The rendezvous: each node is told its place, and where the first one listens."""
    first = members[group[0]]
    shared = f"--libnccl={libnccl}", f"--meet={first.address}:{PORT}", f"--nodes={len(group)}", f"--gpus={first.gpus}"
    return {
        node: load_probe(
            "nccl-multi-node",
            payload_command("all-reduce", *shared, f"--place={place}", f"--patience={PATIENCE}"),
            partial(judge_ranks, like=first),
            timeout=600,
            engine=BUILT_IN,
        )
        for place, node in enumerate(group)
    }


def merged(answers: Sequence[Trial | Blind]) -> Trial | Blind:
    """Of a group's nodes. One that could not take part makes the others break off, which then says nothing."""
    trials = [answer for answer in answers if isinstance(answer, Trial)]
    if len(trials) < len(answers):
        return next(answer for answer in answers if isinstance(answer, Blind))
    worst = min(trials, key=lambda trial: ((BROKEN, NO_GDRDMA, SLOW, None).index(trial.trouble), trial.busbw or 0))
    return replace(worst, on_every_node=all(trial.on_every_node for trial in trials))
