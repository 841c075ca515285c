import random
import re
from dataclasses import replace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rackvet.api import Blind, Component, Evidence
from rackvet_checks.burnin.ib_bandwidth import Adapter, Member, bandwidth
from rackvet_checks.burnin.members import Lacking
from rackvet_checks.burnin.perftest import Outcome
from tests.support.judging import collect, judge, only, statuses, view
from tests.support.rdma import adapter, sysfs
from tests.support.rounds import names, play, problems

FULL = 390
_CALL = re.compile(r"^rail (\d+) .* -p \d+(?: (n\d+))?$", re.MULTILINE)


def fabric(nodes, speed, *, rails=2, silent=(), floor=360):
    """`speed(sender, receiver, rail)` gives Gb/s, or the Outcome of a test that gave no figure."""
    adapters = tuple(Adapter(Component("port", f"mlx5_{rail}"), ("-d", f"mlx5_{rail}"), ()) for rail in range(rails))

    def answer(probes):
        calls = [(node, int(rail), to) for node, probe in probes.items() for rail, to in _CALL.findall(probe.command)]
        servers = [(node, rail) for node, rail, to in calls if not to]
        assert sorted(servers) == sorted((to, rail) for _, rail, to in calls if to), "each server has one client"
        answers = {node: {} for node in probes}
        for node, rail, to in (call for call in calls if call[2]):
            gave = Outcome(None, "timed out") if {node, to} & set(silent) else speed(node, to, rail)
            answers[node][rail] = answers[to][rail] = gave if isinstance(gave, Outcome) else Outcome(gave, "")
        return answers | {node: Blind("the node is in use") for node in silent}

    return play(bandwidth, {node: Member(node, adapters, floor) for node in names(nodes)}, answer)


def with_ports(shares, noise=lambda: 1):
    return lambda a, b, rail: FULL * min(shares.get((a, rail), 1), shares.get((b, rail), 1)) * noise()


@pytest.mark.slow
@settings(max_examples=30)
@given(st.integers(8, 256), st.integers(1, 3), st.integers(0, 2**32), st.booleans(), st.sampled_from([0, 360]))
@example(256, 3, 1, True, 360)
@example(255, 3, 2, False, 0)
def test_every_bad_port_is_found_and_no_healthy_node_is_blamed(nodes, count, seed, adjacent, floor):
    dice = random.Random(seed)
    ports = [(node, rail) for rail in range(2) for node in names(nodes)]
    bad = ports[(first := dice.randrange(nodes)) : first + count] if adjacent else dice.sample(ports, count)
    speed = with_ports({port: dice.uniform(0.05, 0.85) for port in bad}, lambda: dice.gauss(1, 0.02))
    results, rounds = fabric(nodes, speed, floor=floor)
    blamed = {problem for problem in problems(results) if problem[0]}
    assert blamed == {(node, f"mlx5_{rail}", "fail") for node, rail in bad}
    assert rounds <= 7


@pytest.mark.parametrize(("nodes", "rounds"), [(2, 2), (3, 3), (64, 2), (65, 3)])
def test_a_healthy_fabric_needs_no_retest(nodes, rounds):
    dice = random.Random(nodes)
    results, played = fabric(nodes, with_ports({}, lambda: dice.uniform(0.98, 1.02)))
    assert (statuses(results), len(results), played) == ({"pass"}, nodes, rounds)


def test_a_port_a_tenth_slow_is_found_by_its_peers_alone():
    dice = random.Random(0)
    results, _ = fabric(16, with_ports({("n4", 1): 0.9}, lambda: dice.uniform(0.98, 1.02)), floor=0)
    assert problems(results) == {("n4", "mlx5_1", "fail")}


def test_the_partner_of_a_bad_port_is_not_blamed_for_one_unlucky_retest():
    unlucky = [350]

    def speed(a, b, rail):
        return 100 if "n1" in (a, b) else unlucky.pop() if a == "n0" and unlucky else FULL

    assert problems(fabric(8, speed, rails=1)[0]) == {("n1", "mlx5_0", "fail")}
    assert not unlucky


def test_two_bad_ports_among_four_nodes():
    for other in ("n1", "n2", "n3"):
        results, _ = fabric(4, with_ports({("n0", 0): 0.5, (other, 0): 0.5}))
        assert problems(results) == {("n0", "mlx5_0", "fail"), (other, "mlx5_0", "fail")}


def test_three_nodes_are_enough_and_two_are_not():
    slow = with_ports({("n1", 0): 0.5})
    assert problems(fabric(3, slow)[0]) == {("n1", "mlx5_0", "fail")}
    results, _ = fabric(2, slow)
    assert problems(results) == {("n0", "mlx5_0", "unknown"), ("n1", "mlx5_0", "unknown")}
    assert "cannot tell which" in results[0].summary


def test_one_node_is_told_to_name_partners():
    result = only(fabric(1, None)[0])
    assert (result.status, "--var partners=" in result.summary) == ("skip", True)


def test_a_port_that_is_slow_one_way():
    results, _ = fabric(6, lambda a, b, rail: 90 if (b, rail) == ("n2", 1) else FULL)
    assert [(r.node, r.summary) for r in results if r.status != "pass"] == [("n2", "port mlx5_1 is slow to receive")]


def test_a_rail_that_is_slow_everywhere_is_one_cluster_finding_and_fails_nobody():
    results, _ = fabric(8, lambda a, b, rail: 200 if rail else FULL)
    assert statuses(results) == {"unknown"}
    assert "its switches" in only([result for result in results if result.node is None]).summary


def test_a_slow_way_between_good_ports_blames_neither():
    results, _ = fabric(8, lambda a, b, rail: 100 if (a, b, rail) == ("n2", "n3", 0) else FULL)
    assert problems(results) == {(None, "n2 to n3, mlx5_0", "warn")}


@pytest.mark.parametrize(
    ("error", "status"), [("Completion with error at client", "fail"), ("Couldn't allocate MR", "unknown")]
)
def test_a_link_that_breaks_fails_and_a_test_that_cannot_start_is_unknown(error, status):
    results, _ = fabric(6, lambda a, b, rail: Outcome(None, error) if "n1" in (a, b) and rail else FULL)
    assert problems(results) == {("n1", "mlx5_1", status)}


def test_a_node_that_drops_out_does_not_harm_its_partners():
    assert problems(fabric(6, with_ports({}), silent=["n3"])[0]) == {("n3", None, "unknown")}


def test_a_missing_tool_is_a_skip_that_says_how_to_get_it(sim_node):
    result = only(judge(bandwidth, collect(bandwidth, sim_node(), tool="/no/ib_write_bw"), tool="/no/ib_write_bw"))
    assert (result.status, "install perftest" in result.summary) == ("skip", True)


@pytest.mark.parametrize("usage", ["garbage", Evidence("", exit_status=None, timed_out=True)])
def test_a_tool_that_does_not_answer_is_unknown(usage):
    node = view({"ib-sysfs": sysfs(*map(adapter, range(8))), "perftest": usage}, profile="dgx-h100")
    assert only(judge(bandwidth, node)).status == "unknown"


@pytest.mark.parametrize(("nodes", "status"), [(1, "skip"), (2, "unknown")])
def test_a_missing_tool_that_must_run_counts_only_where_there_is_a_partner(nodes, status):
    results, _ = play(bandwidth, dict.fromkeys(names(nodes), Lacking("no perftest")), None)
    assert statuses(results) == {status}


@pytest.mark.parametrize(
    ("of_profile", "given", "floor"), [(None, None, 360), (300, None, 300), (720, None, 360), (300, 9, 9)]
)
def test_the_floor_is_the_parameter_then_the_profiles_then_a_share_of_the_rate(of_profile, given, floor):
    node = view({"ib-sysfs": sysfs(*map(adapter, range(8))), "perftest": "\n--report_gbits"}, profile="dgx-h100")
    profile = replace(node.profile, expects={**node.profile.expects, "ib_write_floor": of_profile})
    assert only(list(bandwidth.judge(replace(node, profile=profile), floor=given))).value.floor == floor
