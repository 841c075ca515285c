"""Sites that are not built by the book, and faults that come in numbers."""

import re

import pytest

from tests.support.fabric import RAILS, Site, codes, port, told


def test_a_unit_built_with_fewer_uplinks_is_held_against_itself():
    site = Site(20, per_unit=8)
    for leaf in range(1, 9):
        for uplink in range(41, 65):
            site.fabric.unplug((f"leaf3-{leaf}", uplink))
    assert told(site.run("fabric.cabling")) == []
    site.fabric.unplug(("leaf3-2", 33))
    assert [summary.partition(";")[0] for *_, summary in told(site.run("fabric.cabling"))] == [
        "leaf3-2 has 7 of 8 uplinks"
    ]


def test_a_cable_between_two_leaves_is_no_uplink():
    site = Site()
    site.fabric.swap(("leaf1-1", 33), site.fabric.peers["leaf1-2", 33])
    assert [found.lead.subject for found in site.run("fabric.cabling").findings] == ["leaf1-1", "leaf1-2"]


@pytest.mark.parametrize("name", ["ubuntu", "dgx03.example.org"])
def test_an_adapter_under_another_host_name_is_not_missing(name):
    site = Site()
    site.answers["ibnetdiscover"] = re.sub(r'"dgx03 (mlx5_[34])"', rf'"{name} \1"', site.fabric.ibnetdiscover())
    assert told(site.run("fabric.cabling", nodes=["dgx01"])) == []


def test_a_node_alone_in_its_unit_is_not_passed():
    results = Site(9, per_unit=8).run("fabric.cabling").results
    assert {result.node for result in results if result.status.value != "pass"} == {"dgx09"}


def test_one_of_three_nodes_wired_back_to_front():
    site = Site(3)
    for rail in range(4):
        site.fabric.swap(port("dgx02", rail), port("dgx02", 7 - rail))
    findings = site.run("fabric.cabling").findings
    assert [(found.lead.short_code, found.nodes) for found in findings] == [("swapped", ("dgx02",))] * 4


def test_a_node_with_every_cable_one_leaf_along_is_told_its_ports():
    site = Site()
    for rail in range(7):
        site.fabric.swap(port("dgx02", rail), port("dgx02", rail + 1))
    assert [summary.endswith("port 1/2") for *_, summary in told(site.run("fabric.cabling"))] == [True] * 8


def test_two_nodes_that_trade_half_of_their_cables_stay_in_their_units():
    site = Site(16, per_unit=8)
    for rail in range(4):
        site.fabric.swap(port("dgx02", rail), port("dgx10", rail))
    blamed = {r.subject.partition(" to ")[0] for r in site.run("fabric.cabling").results if r.status.is_problem}
    assert blamed == {f"{host} {rail}" for host in ("dgx02", "dgx10") for rail in RAILS[:4]}


def test_a_leaf_whose_uplinks_are_all_narrow_is_one_finding():
    site = Site()
    for uplink in range(33, 65):
        site.fabric.slow(("leaf1-2", uplink), "2xNDR")
    (finding,) = site.run("fabric.links").findings
    assert (finding.lead.short_code, finding.status.value, finding.lead.group.name) == ("many-slow", "warn", "leaf1-2")
    assert len(finding.lead.observed) == 32


@pytest.mark.parametrize("count", [2, 3])
def test_slow_links_are_seen_when_they_are_no_minority(count):
    site = Site(4)
    for host in site.hosts[:count]:
        for rail in range(8):
            site.fabric.slow(port(host, rail), "4xHDR")
    run = site.run("fabric.links")
    assert set(codes(run)) == {"slow"}
    assert {node for node, status in run.statuses.items() if status.value == "warn"} == set(site.hosts[:count])


def test_a_leaf_that_restarted_is_one_finding():
    site = Site()
    site.run("fabric.errors")
    for end, other in site.fabric.peers.items():
        if other[0] == "leaf1-3" or end == port("dgx01", 0):
            site.fabric.errors[end] = {"LinkDownedCounter": 1}
    findings = site.run("fabric.errors").findings
    assert {(found.lead.short_code, found.status.value, len(found.nodes)) for found in findings} == {
        ("many-flapping", "warn", 8),
        ("flapping", "warn", 1),
    }
    assert len(findings) == 2


def seen_from_one_node(site):
    return site.run("fabric.cabling", "fabric.links", nodes=["dgx01"])


def test_two_units_that_each_lack_another_leaf():
    site = Site(8, per_unit=4)
    site.fabric.remove("leaf1-2")
    site.fabric.remove("leaf2-5")
    switches = {found.lead.group.name for found in seen_from_one_node(site).findings}
    assert switches == {"for mlx5_3 of unit 1", "for mlx5_6 of unit 2"}


def test_a_dead_leaf_is_found_though_one_of_its_cables_was_moved():
    site = Site(8, per_unit=4)
    site.fabric.remove("leaf2-2")
    site.fabric.plug(port("dgx06", 1), ("leaf2-3", 20))
    assert codes(seen_from_one_node(site)) == ["no-leaf"]


def test_a_host_with_a_spare_card_is_still_judged():
    site = Site()
    site.fabric.guids["dgx05 mlx5_1"] = 0xABC
    site.fabric.plug(("dgx05 mlx5_1", 1), ("leaf1-1", 20))
    assert codes(seen_from_one_node(site)) == []
    site.fabric.swap(port("dgx05", 1), port("dgx05", 2))
    assert set(codes(seen_from_one_node(site))) == {"swapped"}


def test_a_host_that_has_lost_most_of_its_cables_is_still_judged():
    site = Site()
    for rail in range(5):
        site.fabric.unplug(port("dgx05", rail))
    assert codes(seen_from_one_node(site)) == ["missing"] * 5


def test_a_storage_leaf_that_units_share_is_not_held_against_the_rails():
    site = Site(8, per_unit=4)
    site.fabric.plug((site.fabric.switch("storage"), 33), ("leaf1-1", 30))
    for number, host in enumerate(site.hosts, 1):
        site.fabric.guids[f"{host} mlx5_1"] = 0xAB0 + number
        site.fabric.plug((f"{host} mlx5_1", 1), ("storage", number))
        site.fabric.slow((f"{host} mlx5_1", 1), "4xHDR")
    assert [summary for *_, summary in told(seen_from_one_node(site)) if "storage" in summary] == []
    site.fabric.slow(("dgx06 mlx5_1", 1), "4xEDR")
    assert "slow" in codes(seen_from_one_node(site))
