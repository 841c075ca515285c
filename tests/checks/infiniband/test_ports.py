import random
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackvet.api import Evidence
from rackvet_checks.infiniband.ports import ports
from rackvet_checks.sources.ib_sysfs import IB_SYSFS
from rackvet_sim.hardware import MODELS
from tests.support.judging import collect, judge, measured, only, statuses, view
from tests.support.rdma import ACTIVE, DOWN, adapter, sysfs
from tests.support.required import capture


def h100(*adapters, name="node", profile="dgx-h100"):
    return view({"ib-sysfs": sysfs(*adapters)}, name=name, profile=profile)


def rails(count=8, down=(), first=0, **link):
    return [adapter(first + rail, state=DOWN if rail in down else ACTIVE, **link) for rail in range(count)]


def storage_card(first, **link):
    return [adapter(first + function, address=f"0000:aa:00.{function}", **link) for function in (0, 1)]


def blamed(results):
    return [(result.node, result.status.value, result.subject) for result in results if result.status.is_problem]


@pytest.mark.slow
@pytest.mark.parametrize("profile", MODELS)
def test_a_healthy_node_passes(sim_node, profile):
    result = only(judge(ports, collect(ports, sim_node(profile=profile))))
    assert (result.status, result.summary) == ("pass", f"{len(MODELS[profile].compute_hcas)} compute ports are active")


@pytest.mark.parametrize("fault", ["ib-down", "ib-slow"])
@pytest.mark.parametrize(("profile", "device"), [("dgx-h100", "mlx5_5"), ("dgx-b200", "mlx5_9")])
def test_a_planted_fault_fails_its_port(sim_node, fault, profile, device):
    assert blamed(judge(ports, collect(ports, sim_node(fault, profile=profile)))) == [("dgx01", "fail", device)]


def test_the_nvlink_bridge_is_recognised_and_its_counters_left_unread(sim_node):
    sim = sim_node(profile="dgx-b200")
    sim.file("/sys/devices/pci0000:d0/0000:d0:01.0/0000:d1:00.1/vpd", "SMDL=SW_MNG")
    sim.file("/sys/devices/pci0000:d0/0000:d0:01.0/0000:d1:00.0/vpd", "no mark")
    sim.write()
    found = collect(ports, sim).read(IB_SYSFS)
    assert [port.name for port in found if port.nvlink_management] == [f"mlx5_{n}" for n in (0, 1, 2, 3, 5)]
    assert all(bool(port.counters) != port.nvlink_management for port in found)


def test_a_virtual_function_is_left_out(sim_node):
    sim = sim_node()
    sim.file("/sys/class/infiniband/mlx5_20/device/physfn/vendor", "0x15b3\n")
    sim.write()
    assert len(collect(ports, sim).read(IB_SYSFS)) == 12


def test_unusual_names_and_unused_storage_ports_raise_nothing():
    node = h100(*storage_card(3, state=DOWN), *rails(3), *rails(5, first=5), adapter(10, layer="Ethernet", state=DOWN))
    assert statuses(judge(ports, node)) == {"pass"}


def test_among_single_port_cards_the_part_number_decides_and_then_the_usual_names():
    boards = [f"class/infiniband/mlx5_{n}/board_id:{'A' if n < 8 else 'B'}\n" for n in range(12)]
    assert statuses(judge(ports, h100(*rails(12, down=range(8, 12)), *boards))) == {"pass"}
    assert blamed(judge(ports, h100(*rails(12, down=[2, 9])))) == [("node", "fail", "mlx5_9")]


def test_fast_storage_ports_hide_neither_a_dead_port_nor_a_lost_card():
    assert blamed(judge(ports, h100(*rails(down=[2]), *storage_card(8)))) == [("node", "fail", "mlx5_2")]
    assert only(judge(ports, h100(*rails(7), *storage_card(7)))).summary == "7 of 8 compute ports are present"
    assert only(judge(ports, h100())).summary == "0 of 8 compute ports are present"


def test_a_roce_site_has_to_say_so():
    assert statuses(judge(ports, h100(*rails(layer="Ethernet"), *storage_card(8)))) == {"unknown"}
    assert statuses(judge(ports, h100(*rails(layer="Ethernet"), *storage_card(8)), roce=True)) == {"pass"}
    assert statuses(judge(ports, h100(*rails(layer="Ethernet", down=[1])), roce=True)) == {"fail"}


@pytest.mark.parametrize(("down", "causes"), [([[3], [3], [3]], 1), ([[1], [2], [3]], 0), ([range(8)] * 3, 1)])
def test_the_same_rail_down_on_many_nodes_points_at_a_switch(down, causes):
    results = judge(ports, *(h100(*rails(down=lost), name=f"n{number}") for number, lost in enumerate([*down, []])))
    assert ["switch" in result.advice for result in results if result.node is None] == [True] * causes


@pytest.mark.parametrize(
    ("odd", "subject"), [(rails(down=[5]), "mlx5_5"), ([*rails(7), adapter(7, rate=200)], "mlx5_7")]
)
def test_without_a_profile_the_peers_decide(odd, subject):
    nodes = [
        h100(*links, name=name, profile="generic") for name, links in {"a": rails(), "b": rails(), "c": odd}.items()
    ]
    login = h100(adapter(0, rate=100), name="login", profile="generic")
    assert blamed(judge(ports, *nodes, login)) == [("c", "fail", subject)]


def test_a_port_that_no_peer_uses_raises_nothing_but_warns_on_a_lone_node():
    nodes = [h100(*rails(down=[5]), name=name, profile="generic") for name in "abc"]
    assert statuses(judge(ports, *nodes)) == {"pass"}
    assert blamed(judge(ports, nodes[0])) == [("a", "warn", "mlx5_5")]


def test_a_machine_without_infiniband_is_skipped():
    assert statuses(judge(ports, h100(adapter(0, layer="Ethernet"), profile="generic"))) == {"skip"}


@given(st.sampled_from(["dgx-a100-two-ports-stuck-init", "dgx-a100-rate-100-instead-of-200"]), st.integers(0, 2**32))
def test_damage_never_turns_a_faulty_capture_into_a_pass(name, seed):
    chance, text = random.Random(seed), capture(f"ib-sysfs/{name}.txt")
    lines = text.splitlines(keepends=True)
    start = chance.randrange(len(text))
    for damaged in (text[:start], text[start:], "".join(chance.sample(lines, chance.randrange(len(lines))))):
        results = judge(ports, view({"ib-sysfs": damaged}, profile="dgx-a100"))
        assert statuses(results) <= {"fail", "unknown"}
        assert not any("raised" in result.summary for result in results)


@pytest.mark.parametrize("evidence", ["noise\n", Evidence("", "begin\n", exit_status=None, timed_out=True)])
def test_garbage_or_a_hang_is_unknown(evidence):
    assert statuses(judge(ports, view({"ib-sysfs": evidence}))) == {"unknown"}


def test_the_smi_twins_of_xdr_adapters_are_no_rails():
    text = (Path(__file__).parents[2] / "data/cases/ib-sysfs-xdr-mlx5_3-down.txt").read_text()
    for saved in (text, text.replace("\n", "\r\n"), f"warning: setlocale failed\n{text}logout\n"):
        result = only(judge(ports, view({"ib-sysfs": saved}, profile="dgx-b300")))
        assert (result.status, result.code, result.subject) == ("fail", "ib.ports/down", "mlx5_3")
    mended = text.replace("1: DOWN", "4: ACTIVE")
    assert statuses(judge(ports, view({"ib-sysfs": mended}, profile="dgx-b300"))) == {"pass"}


def test_a_complaint_of_grep_is_no_value():
    complaint = "grep: /sys/class/infiniband/mlx5_0/ports/1/state: Invalid argument\n"
    assert statuses(judge(ports, h100(*rails(), complaint))) == {"pass"}


def test_ports_and_adapters_are_measured_and_a_result_has_the_guid(sim_node):
    node = collect(ports, sim_node("ib-slow", profile="dgx-b300"))
    values = measured(ports, node)
    assert (values["mlx5_9"]["rate_gbps"], values["mlx5_5"]["firmware"]) == (400, "28.43.2026")
    assert not [name for name in values if name.startswith("smi")]
    assert only(judge(ports, node)).part == "a088:c203:0001:0003"
