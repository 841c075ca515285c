from dataclasses import replace

import pytest

from rackvet_checks.host.cpu import cpu
from rackvet_checks.host.memory import memory
from tests.support.judging import collect, judge, only, statuses, view


def cpus(name="node", online="0-223", smt="on", sockets=2):
    packages = "".join(f"cpu{n}/topology/physical_package_id:{n}\n" for n in range(sockets))
    text = f"online:{online}\npresent:0-223\nsmt/control:{smt}\n{packages}end\n"
    return view({"cpus": text}, name=name, profile="dgx-h100")


def ram(gib, name="node"):
    return view({"memory": f"proc/meminfo:MemTotal:  {int(gib * 2**20)} kB\nend\n"}, name=name)


def blamed(results):
    return [result.node for result in results if result.status.is_problem]


@pytest.mark.parametrize(
    ("node", "status"),
    [
        (cpus(), "pass"),
        (cpus(sockets=1), "fail"),
        (cpus(online="0,2-223"), "warn"),
        (cpus("n", "0-111", "off"), "pass"),
    ],
)
def test_cpus(node, status):
    assert only(judge(cpu, node)).status.value == status


def test_smt_off_on_one_node_differs_from_its_peers():
    assert blamed(judge(cpu, cpus("a"), cpus("b", "0-111", "off"), cpus("c"))) == ["b"]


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
