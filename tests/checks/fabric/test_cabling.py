import re

import pytest

from rackvet.engine.build_run import new_run
from rackvet.engine.rounds import judge_records
from rackvet.engine.waves import audit_node
from rackvet.repair.candidates import own_problems
from rackvet_sim.fabric import MUTE
from tests.support.fabric import Site, codes, port, told


def test_a_healthy_fabric_passes_on_one_sweep():
    site = Site(40)
    run = site.run()
    assert (run.findings, {status.value for status in run.statuses.values()}) == ([], {"pass"})
    assert site.asked == [("dgx01", "ibnetdiscover"), ("dgx01", "ibqueryerrors")]
    assert not site.plan.is_intrusive


def test_a_swap_is_one_finding_that_says_what_to_move():
    site = Site()
    site.fabric.swap(port("dgx05", 1), port("dgx06", 2))
    (finding,) = site.run().findings
    assert finding.nodes == ("dgx05", "dgx06")
    assert finding.lead.summary == (
        "two cables are swapped: move the cable of dgx05 mlx5_3 from leaf1-3 port 3/2 to leaf1-2 port 3/1, "
        "and move the cable of dgx06 mlx5_4 from leaf1-2 port 3/1 to leaf1-3 port 3/2"
    )


def test_a_cable_on_the_wrong_leaf_is_named_and_one_on_a_spare_port_is_not():
    site = Site()
    for host, spare in (("dgx02", ("leaf1-3", 30)), ("dgx03", ("leaf1-2", 30))):
        site.fabric.unplug(port(host, 1))
        site.fabric.plug(port(host, 1), spare)
    move = "move the cable of dgx02 mlx5_3 from leaf1-3 port 15/2 to leaf1-2 port 1/2"
    assert told(site.run()) == [("misplaced", "warn", move)]


def test_two_nodes_that_disagree_blame_neither():
    site = Site(2)
    site.fabric.swap(port("dgx01", 1), port("dgx01", 2))
    assert [(found.lead.short_code, found.nodes) for found in site.run().findings] == [("no-majority", ())]


def test_adapters_are_joined_by_guid_whatever_their_descriptions():
    site = Site()
    site.fabric.swap(port("dgx05", 1), port("dgx05", 2))
    site.answers["ibnetdiscover"] = re.sub(
        r'"dgx\d+ mlx5_\d+"', '"MT4129 ConnectX7  Mellanox"', site.fabric.ibnetdiscover()
    )
    assert [(found.lead.short_code, found.nodes) for found in site.run().findings] == [("swapped", ("dgx05",))]


def test_a_fault_of_a_node_outside_the_run_is_the_clusters():
    site = Site()
    site.fabric.swap(port("dgx05", 1), port("dgx05", 2))
    site.fabric.unplug(port("dgx06", 3))
    run = site.run(nodes=["dgx01"])
    assert (codes(run), {found.scope for found in run.findings}) == (["missing", "swapped"], {"cluster"})


def test_a_lost_uplink_warns_about_the_leaf_and_no_node():
    site = Site()
    site.fabric.unplug(("leaf1-4", 40))
    run = site.run()
    assert told(run) == [("few-uplinks", "warn", "leaf1-4 has 31 of 32 uplinks; no link on port 20/2 to spine4")]
    assert {status.value for status in run.statuses.values()} == {"pass"}


def test_a_down_port_fails_its_node_with_both_ends():
    site = Site()
    site.fabric.unplug(port("dgx01", 0))
    run = site.run()
    assert told(run) == [("down", "fail", "the cable of dgx01 mlx5_0 to leaf1-1 port 1/1 has no link")]
    assert own_problems(run, "dgx01")
    assert site.asked[0] == ("dgx02", "ibnetdiscover")


@pytest.mark.parametrize("nodes", [None, ["dgx03"]])
@pytest.mark.parametrize(("was_seen", "name"), [(True, "leaf1-4"), (False, "for mlx5_5 of unit 1")])
def test_a_dead_leaf_is_one_finding_and_drains_nothing(was_seen, name, nodes):
    site = Site(36)
    if was_seen:
        site.run()
    site.fabric.remove("leaf1-4")
    for _ in range(2):
        run = site.run(nodes=nodes)
        (finding,) = run.findings
        assert (finding.lead.code, finding.lead.group.name) == ("fabric.cabling/leaf-down", name)
        assert finding.symptoms[0].nodes == tuple(nodes or site.hosts[:32])
        assert not own_problems(run, "dgx03")


def test_a_dead_leaf_hides_no_other_fault_of_its_nodes():
    site = Site()
    site.fabric.remove("leaf1-4")
    site.fabric.unplug(port("dgx02", 6))
    run = site.run()
    assert codes(run) == ["down", "leaf-down"]
    assert [host for host in site.hosts if own_problems(run, host)] == ["dgx02"]


def test_a_dead_spine_is_one_finding():
    site = Site()
    site.run()
    site.fabric.remove("spine2")
    assert told(site.run()) == [("switch-gone", "warn", "the switch spine2 has left the fabric")]
    assert site.run(after=8 * 86400).findings == []


def test_a_cable_that_moved_is_told_once_and_a_repair_not_at_all():
    site = Site()
    site.fabric.swap(port("dgx05", 1), port("dgx05", 2))
    site.run()
    site.fabric.swap(port("dgx05", 1), port("dgx05", 2))
    site.fabric.unplug(port("dgx03", 0))
    site.fabric.plug(port("dgx03", 0), ("leaf1-1", 29))
    (moved,) = (result for result in site.run().results if result.status.is_problem)
    assert (moved.short_code, moved.node, moved.expected) == ("moved", "dgx03", "leaf1-1 port 2/1")
    assert moved.subject == "dgx03 mlx5_0 to leaf1-1 port 15/1"
    assert site.run().findings == []


@pytest.mark.parametrize("complaint", [MUTE, ""])
def test_a_partial_sweep_is_one_unknown_and_nothing_is_missing(complaint):
    site, mute = Site(), Site()
    site.run()
    mute.fabric.remove("leaf1-8")
    site.answers["ibnetdiscover"] = {"stdout": mute.fabric.ibnetdiscover(), "stderr": complaint}
    run = site.run()
    assert [found[:2] for found in told(run)] == [("partial", "unknown")]
    assert len(site.asked) <= 7


@pytest.mark.parametrize(
    "trouble",
    [
        {"timed_out": True},
        {"stdout": "garbage\n"},
        {"exit_status": 1, "stderr": "rackvet: sudo refused: ibnetdiscover"},
        {"exit_status": None, "not_run": "connection dropped"},
    ],
)
def test_another_node_takes_over_and_with_none_it_is_unknown(trouble):
    site = Site()
    site.answers["dgx01", "ibnetdiscover"] = trouble
    assert (site.run("fabric.cabling").findings, [node for node, _ in site.asked]) == ([], ["dgx01", "dgx02"])
    site.answers["ibnetdiscover"] = trouble
    assert ([found[1] for found in told(site.run())], len(site.asked)) == (["unknown"], 5)


def test_only_a_node_with_the_tools_is_asked():
    site = Site()
    site.answers["ib-diags"] = ""
    assert codes(site.run()) == ["tool-missing"]
    site.answers["dgx08", "ib-diags"] = "/usr/sbin/ibnetdiscover\n"
    assert (site.run().findings, site.asked[0]) == ([], ("dgx08", "ibnetdiscover"))


def test_a_stored_run_is_judged_alike_with_what_it_remembered():
    site = Site()
    site.run()
    site.fabric.remove("spine2")
    run = site.run()
    assert told(new_run(site.plan, judge_records(site.plan, site.records.get), 0)) == told(run) != []


def test_a_run_that_ends_before_the_sweep_says_so():
    site = Site(2)
    site.run()
    outcome = audit_node(site.plan, site.plan.nodes[0], site.records["dgx01"])
    assert outcome.judgements["fabric.cabling"].blind.code == "not-run"


def test_a_lost_card_that_renumbers_the_rest_blames_no_other_cable():
    site = Site()
    site.fabric.unplug(port("dgx02", 6))
    lines = site.sysfs("dgx02").splitlines(keepends=True)
    site.answers["dgx02", "ib-sysfs"] = "".join(
        line.replace("mlx5_11", "mlx5_10") for line in lines if "_10/" not in line
    )
    missing = "the cable of dgx02 mlx5_10 to leaf1-7 port 1/2 is missing or has no link"
    assert told(site.run()) == [("missing", "warn", missing)]


def test_a_leaf_that_is_cut_off_is_swept_by_itself_and_named():
    site, island = Site(), Site()
    for switch in (switch for switch in island.fabric.switches if switch != "leaf1-4"):
        island.fabric.remove(switch)
    site.answers["ibnetdiscover"] = lambda node, probe: (
        island if "mlx5_5 " in probe.command else rest
    ).fabric.ibnetdiscover()
    rest = Site()
    rest.fabric.remove("leaf1-4")
    ((code, _, summary),) = told(site.run("fabric.cabling"))
    assert (code, summary.partition(";")[0], len(site.asked)) == ("few-uplinks", "leaf1-4 has 0 of 32 uplinks", 2)
