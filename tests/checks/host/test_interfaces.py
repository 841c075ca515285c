import pytest
from pydantic import ValidationError

from rackvet_checks.host.interfaces import interfaces
from rackvet_sim.parts.host.interfaces import DECLARED
from tests.support.judging import collect, judge, only, statuses, step, view
from tests.support.required import capture


def audit(sim, declared):
    return judge(interfaces, collect(interfaces, sim, network_interfaces=declared), network_interfaces=declared)


@pytest.mark.parametrize(
    ("faults", "status", "subject"),
    [((), "pass", None), (("net-down",), "fail", "ibp209s0f0"), (("bond-degraded",), "warn", "bond0")],
)
def test_the_simulated_node(sim_node, faults, status, subject):
    result = only(audit(sim_node(*faults), DECLARED["network_interfaces"]))
    assert (result.status, result.subject) == (status, subject)


@pytest.mark.parametrize(
    ("declared", "status", "words"),
    [
        ({}, "skip", "declared"),
        ({"eth7": {}}, "fail", "missing"),
        ({"bond0": {"mtu": 1500}}, "fail", "MTU"),
        ({"bond0": {"speed": 400}}, "warn", "speed"),
        ({"bond0": {"members": 4}}, "warn", "member"),
    ],
)
def test_each_declared_value_is_judged(sim_node, declared, status, words):
    result = only(audit(sim_node(), declared))
    assert (result.status, words in result.summary) == (status, True)


def test_a_driver_that_reports_neither_state_nor_speed():
    node = view({"net-interfaces:eth0": "eth0/operstate:unknown\neth0/carrier:1\neth0/speed:-1\nend\n"})
    assert statuses(judge(interfaces, node, network_interfaces={"eth0": {}})) == {"pass"}
    assert statuses(judge(interfaces, node, network_interfaces={"eth0": {"speed": 1}})) == {"unknown"}


@pytest.mark.parametrize(("name", "down"), [("healthy", [None]), ("ipoib-operstate-down", ["ib4"])])
def test_the_captured_ipoib_interfaces(name, down):
    lines = [line.partition("/net/")[2] for line in capture(f"ib-sysfs/dgx-a100-{name}.txt").splitlines()]
    declared = {f"ib{number}": {} for number in range(8)}
    node = view({f"net-interfaces:{','.join(declared)}": "\n".join([*filter(None, lines), "end"])})
    assert [result.subject for result in judge(interfaces, node, network_interfaces=declared)] == down


@pytest.mark.parametrize("declared", [{"eth0; reboot": {}}, {"../x": {}}, {"-r": {}}, {"eth0": {"sped": 1}}])
def test_a_bad_declaration_is_refused(declared):
    with pytest.raises(ValidationError):
        step(interfaces, network_interfaces=declared)
