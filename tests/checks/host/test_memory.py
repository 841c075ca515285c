from dataclasses import replace

import pytest

from rackvet_checks.host.memory import memory
from tests.support.judging import collect, judge, only, statuses, view


def ram(gib, name="node"):
    return view({"memory": f"proc/meminfo:MemTotal:  {int(gib * 2**20)} kB\nend\n"}, name=name)


def blamed(results):
    return [result.node for result in results if result.status.is_problem]


@pytest.mark.parametrize(
    ("sizes", "odd"),
    [
        ((2015.6, 2015.4, 2014.1), []),
        ((2015.6, 1952, 2015.4), ["1"]),
        ((4030, 2015, 2015), ["0"]),
        ((2015, 1952), [None]),
    ],
)
def test_memory_against_peers(sizes, odd):
    assert blamed(judge(memory, *(ram(gib, str(number)) for number, gib in enumerate(sizes)))) == odd


@pytest.mark.parametrize(("gib", "status"), [(2015, "pass"), (1952, "fail")])
def test_memory_against_the_profile(gib, status):
    node = ram(gib)
    assert statuses(judge(memory, replace(node, profile=replace(node.profile, expects={"memory_gib": 2048})))) == {
        status
    }


def test_a_grace_node_that_lost_a_gpu_has_lost_no_memory(sim_node):
    nodes = [collect(memory, sim_node(*faults, profile="gb200")) for faults in ((), ("gpu-missing",))]
    assert [only(judge(memory, node)).observed for node in nodes] == [956, 956]
