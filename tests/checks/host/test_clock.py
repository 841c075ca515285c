from rackvet_checks.host.clock import clock
from tests.support.judging import collect, judge, only, statuses, view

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
