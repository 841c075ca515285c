import pytest

from rackvet.api import Evidence
from rackvet_checks.host.clock import clock
from tests.support.judging import collect, judge, measured, only, statuses, view

UNSYNCED = {"time-sync": "NTP=yes\nNTPSynchronized=no\n"}


def test_a_large_offset_warns():
    node = view({"time-sync": "System time     : 4.500000000 seconds slow of NTP time\nLeap status     : Normal  \n"})
    assert only(judge(clock, node)).observed == "-4.500 s"
    assert statuses(judge(clock, node, max_offset="5s")) == {"pass"}


def test_a_node_that_just_booted_gets_time():
    assert statuses(judge(clock, view(UNSYNCED, uptime=60))) == {"skip"}


def test_many_unsynchronised_nodes_point_at_the_server():
    assert judge(clock, *(view(UNSYNCED, name=name) for name in "abc"))[-1].node is None


def test_timedatectl_answers_where_chrony_does_not_run(sim_node):
    sim = sim_node()
    sim.tool("chronyc", "echo '506 Cannot talk to daemon'; exit 1")
    sim.write()
    assert statuses(judge(clock, collect(clock, sim))) == {"pass"}


def without(sim, *tools):
    for tool in tools:
        sim.tool(tool, f"echo 'sh: 1: {tool}: not found' >&2; exit 127")
    return sim


@pytest.mark.parametrize(
    ("leap", "offset", "code"),
    [("none", "-0.234", None), ("none", "+2500.1", "offset"), ("alarm", "0.000", "not-synchronised")],
)
def test_ntpd_answers_where_there_is_no_timedatectl(sim_node, leap, offset, code):
    sim = without(sim_node(), "chronyc", "timedatectl")
    sim.answer("ntpq", "-n -c rv", f"associd=0 status=0615 leap_{leap}, sync_ntp,\nmintc=3, offset={offset}, tc=6\n")
    sim.write()
    assert only(judge(clock, collect(clock, sim))).short_code == code


def test_a_machine_with_no_time_service_is_healthy(sim_node):
    sim = without(sim_node(), "chronyc", "timedatectl")
    sim.answer("ntpq", "*", stderr="ntpq: read: Connection refused\n")
    sim.write()
    assert statuses(judge(clock, collect(clock, sim))) == {"pass"}


@pytest.mark.parametrize(
    ("ahead", "login", "status"),
    [(3, 1, "pass"), (100, 90, "pass"), (-300, 1, "warn"), (300, 1, "warn"), (-300, 0, "warn"), (300, 0, "unknown")],
)
def test_with_no_time_service_the_controller_is_the_reference(ahead, login, status):
    evidence = {"time-sync": "no time service\n", "node-time": f"{9000 + ahead}\n"}
    node = view({**evidence, "login": Evidence("", duration=login)}, now=9000)
    assert statuses(judge(clock, node)) == {status}


def test_the_controller_is_no_reference_for_itself():
    assert statuses(judge(clock, view({"time-sync": "no time service\n"}, now=9000))) == {"skip"}


def test_the_offset_is_measured():
    node = view({"time-sync": "System time     : 0.250000000 seconds slow of NTP time\nLeap status     : Normal\n"})
    assert measured(clock, node) == {None: {"clock_offset_seconds": -0.25}}
