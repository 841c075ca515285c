"""The all-reduce between nodes by the built-in test: who runs what, and what their answers come to."""

import re
from dataclasses import replace

import pytest

from rackvet.api import Blind
from rackvet_checks.burnin.multi_node import multi_node
from rackvet_checks.burnin.nccl_trial import BROKEN, NO_GDRDMA, SLOW, Member, Trial
from rackvet_checks.burnin.payload_trial import judge_ranks, merged
from tests.support import payload
from tests.support.judging import collect, judge, only, statuses
from tests.support.payload import description, redescribe
from tests.support.rounds import names, play, problems

BUILT_IN = Member(2, 280, None, built_in=22501, libnccl=22501)
GOOD = Trial(None, "so", 300)


def members(count):
    return {name: replace(BUILT_IN, address=f"{name}-address") for name in names(count)}


def meetings(probes):
    """The nodes that meet at each address, having checked that each has a place of its own."""
    found = {}
    for node, probe in probes.items():
        where, count, place = re.search(r"--meet=(\S+) --nodes=(\d+) .*--place=(\d+)", probe.command).groups()
        found.setdefault(where, [None] * int(count))[int(place)] = node
    assert all(None not in nodes and where == f"{nodes[0]}-address:18514" for where, nodes in found.items())
    return found.values()


def test_halving_needs_no_launcher():
    def answer(probes):
        return {
            node: Trial(SLOW, "so", 100) if "n11" in group else GOOD for group in meetings(probes) for node in group
        }

    results, _ = play(multi_node, members(16), answer)
    assert problems(results) == {("n11", None, "fail")}


@pytest.mark.parametrize(("count", "others"), [(4, ("pass", None)), (2, ("unknown", "undecided"))])
def test_a_node_that_cannot_take_part_lends_its_trouble_to_no_other(count, others):
    def answer(probes):
        if "n1" not in probes:
            return {node: GOOD for group in meetings(probes) for node in group}
        return dict.fromkeys(probes, Trial(BROKEN, "it hung")) | {"n1": Blind("too old", code="old-driver")}

    results, _ = play(multi_node, members(count), answer)
    found = {result.node: (result.status, result.short_code) for result in results}
    assert found == dict.fromkeys(names(count), others) | {"n1": ("unknown", "old-driver")}


def test_nodes_that_have_the_tool_join_one_that_lacks_it():
    facts = members(3)
    facts["n0"] = replace(facts["n0"], built_in=None, job="7")
    results, rounds = play(multi_node, facts, lambda probes: {node: GOOD for g in meetings(probes) for node in g})
    assert ({result.summary for result in results}, rounds) == ({"an all-reduce over 3 nodes used GPUDirect RDMA"}, 1)


def test_a_group_is_as_good_as_its_worst_node():
    no_gdrdma, busy = Trial(NO_GDRDMA, "so", 90, on_every_node=True), Blind("the node is in use")
    assert merged([GOOD, replace(GOOD, busbw=290)]).busbw == 290
    assert merged([GOOD, no_gdrdma]) == replace(no_gdrdma, on_every_node=False)
    assert merged([no_gdrdma, Trial(BROKEN, "it hung")]).trouble is BROKEN
    assert merged([Trial(BROKEN, "it hung"), busy]) is busy


@pytest.mark.parametrize(
    ("described", "outcome"),
    [
        (description(2, calls={"ncclCommInitRank": 2}), BROKEN),
        (description(2, own={0: {"wrong_sums": [16]}}), BROKEN),
        (description(2), "no-log"),
        (description(1), "gpus-left-out"),
    ],
)
def test_what_one_node_saw(tmp_path, described, outcome):
    try:
        found = judge_ranks(payload.run(tmp_path, described, "all-reduce", "--gpus=2"), BUILT_IN).trouble
    except Blind as blind:
        found = blind.code
    assert found == outcome


def test_without_libnccl_it_is_skipped_and_says_so(sim_node):
    sim = redescribe(sim_node(), lambda described: described["libraries"].pop())
    results = judge(multi_node, collect(multi_node, sim, engine="built-in"), engine="built-in")
    assert (statuses(results), only(results).summary.partition(";")[0]) == ({"skip"}, "libnccl was not found")
