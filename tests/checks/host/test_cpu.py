import pytest

from rackvet_checks.host.cpu import cpu
from tests.support.judging import judge, only, view


def cpus(name="node", online="0-223", smt="on", sockets=2):
    packages = "".join(f"cpu{n}/topology/physical_package_id:{n}\n" for n in range(sockets))
    text = f"online:{online}\npresent:0-223\nsmt/control:{smt}\n{packages}end\n"
    return view({"cpus": text}, name=name, profile="dgx-h100")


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
    results = judge(cpu, cpus("a"), cpus("b", "0-111", "off"), cpus("c"))
    assert [result.node for result in results if result.status.is_problem] == ["b"]
