from dataclasses import replace

import pytest

from rackvet_checks.infiniband.dpu import ready
from rackvet_sim.hardware import MODELS
from tests.support.judging import PROFILES, collect, judge, only, statuses, view
from tests.support.rdma import ACTIVE, DOWN, adapter, sysfs


def b200(*cards):
    """Each card is the states of its two ports."""
    functions = [(f"0000:a{card}:00.{n}", state) for card, states in enumerate(cards) for n, state in enumerate(states)]
    bus = "".join(f"0x020000 0x15b3 0xa2dc /sys/devices/{address}\n" for address, _ in functions)
    ports = sysfs(*(adapter(n, address=address, state=state) for n, (address, state) in enumerate(functions)))
    return view({"pci-devices": f"{bus}end\n", "ib-sysfs": ports}, profile="dgx-b200")


@pytest.mark.parametrize("profile", MODELS)
def test_a_healthy_node(sim_node, profile):
    expected = "pass" if MODELS[profile].dpus else "skip"
    assert statuses(judge(ready, collect(ready, sim_node(profile=profile)))) == {expected}


@pytest.mark.parametrize("profile", ["dgx-h100", "gb200"])
def test_a_dpu_without_its_driver_warns(sim_node, profile):
    result = only(judge(ready, collect(ready, sim_node("dpu-stuck", profile=profile))))
    assert (result.status, result.subject) == ("warn", "0000:d5:00")


@pytest.mark.parametrize(
    ("cards", "status"),
    [
        ([(ACTIVE, DOWN), (DOWN, ACTIVE)], "pass"),
        ([(ACTIVE, DOWN), (DOWN, DOWN)], "warn"),
        ([(ACTIVE, ACTIVE)], "fail"),
    ],
)
def test_each_dpu_is_present_with_one_link(cards, status):
    assert only(judge(ready, b200(*cards))).status == status


def test_an_unread_bus_is_unknown():
    assert statuses(judge(ready, view({"pci-devices": ""}, profile="dgx-b200"))) == {"unknown"}


def test_a_dgx_b300_that_lost_one_dpu_fails():
    node = replace(b200((ACTIVE, ACTIVE)), profile=PROFILES["dgx-b300"])
    assert only(judge(ready, node)).code == "dpu.ready/missing"
