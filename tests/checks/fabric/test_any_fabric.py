"""Seeded faults in fabrics of many sizes: each is named, and no sound cable is blamed."""

import random

import pytest

from tests.support.fabric import RAILS, Site, port

SIZES = [32, 35, 47, 64, 70, *(pytest.param(size, marks=pytest.mark.slow) for size in (131, 300, 1024))]


def name(end):
    device, number = end
    return device if device.startswith("dgx") else f"{device} port {(number + 1) // 2}/{2 - number % 2}"


def plant(site, chance):
    """One fault a host and a switch at most, and one in a small unit, so that every majority stands."""
    fabric, count = site.fabric, len(site.hosts)
    whole = count - count % 32
    hosts = chance.sample(site.hosts[:whole], 10) + chance.sample(site.hosts[whole:], min(1, count - whole))
    switches = chance.sample([switch for switch in fabric.switches if ("core" not in switch) and
                              (switch.startswith("leaf") or "-" in switch)], 3)  # fmt: skip
    expected = set()

    def blame(code, end):
        expected.add((code, f"{name(end)} to {name(fabric.peers[end])}"))

    while len(hosts) > 1:
        kind, rail = chance.choice(["swap own", "swap other", "slow", "narrow", "remove"]), chance.randrange(8)
        end = port(host := hosts.pop(), rail)
        if kind.startswith("swap"):
            other = (
                port(host, (rail + chance.randrange(1, 8)) % 8)
                if "own" in kind
                else port(hosts.pop(), chance.randrange(8))
            )
            fabric.swap(end, other)
            for one in (end, other):
                blame("wrong-port" if fabric.peers[end][0] == fabric.peers[other][0] else "swapped", one)
        elif kind == "remove":
            blame("down", end)
            fabric.unplug(end)
        else:
            blame(kind, end)
            fabric.slow(end, "4xHDR" if kind == "slow" else "1xNDR")
    uplinks = [(switch, chance.randrange(33, 65)) for switch in switches]
    blame("slow", uplinks[0])
    fabric.slow(uplinks[0], "4xEDR")
    for uplink in uplinks[1:]:
        fabric.unplug(uplink)
        expected.add(("few-uplinks", uplink[0]))
    return expected


def blamed(run):
    return {(result.short_code, result.subject) for result in run.results if result.status.is_problem}


@pytest.mark.slow
@pytest.mark.parametrize("size", SIZES)
def test_each_fault_is_named_and_nothing_else(size):
    for seed in range(3 if size < 100 else 1):
        site = Site(size)
        expected = plant(site, random.Random(1000 * size + seed))
        assert blamed(site.run("fabric.cabling", "fabric.links")) == expected, seed


def test_a_node_wired_back_to_front():
    site = Site()
    for rail in range(len(RAILS) // 2):
        site.fabric.swap(port("dgx04", rail), port("dgx04", 7 - rail))
    assert [(found.lead.short_code, found.nodes) for found in site.run().findings] == [("swapped", ("dgx04",))] * 4
