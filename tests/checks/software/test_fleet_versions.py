import pytest
from pydantic import ValidationError

from rackvet.api import Evidence
from rackvet_checks.software.fleet_versions import versions
from tests.support.judging import collect, judge, only, statuses, step, view


def node(name, *, driver="570.124.06", dcgm="4.2.3", boards=(("MT_1", "28.39.3004"),), profile="dgx-h100"):
    sysfs = "".join(
        f"class/infiniband/mlx5_{n}/{line}\n"
        for n, (board, firmware) in enumerate(boards)
        for line in (
            f"board_id:{board}",
            f"fw_ver:{firmware}",
            "ports/1/state:4: ACTIVE",
            "ports/1/link_layer:Ethernet",
        )
    )
    evidence = {
        "release": "KERNEL=5.15.0-1063-nvidia\nend\n",
        "nvidia-module": f"NVRM version: NVIDIA UNIX x86_64 Kernel Module  {driver}\n",
        "dcgm-version": f"dcgmi  version: {dcgm}\n" if dcgm else Evidence("", exit_status=127),
        "nvidia-smi": Evidence("", exit_status=None, timed_out=True),
        "ib-sysfs": sysfs,
    }
    return view(evidence, name=name, profile=profile)


def problems(*nodes, **params):
    return [result for result in judge(versions, *nodes, **params) if result.status.is_problem]


def test_the_odd_node_and_the_majority_value_are_named():
    odd = only(problems(node("a"), node("b"), node("c", driver="570.86.15")))
    assert (odd.node, odd.status, odd.observed, odd.expected) == ("c", "warn", "570.86.15", "570.124.06")


def test_a_tie_blames_nobody():
    assert only(problems(node("a"), node("b", dcgm="3.3.9"))).node is None


def test_profiles_are_not_compared_with_each_other():
    assert not problems(node("a"), node("b"), node("c", driver="535.104.05", profile="dgx-a100"))


def test_what_a_node_lacks_or_hides_is_left_out():
    assert statuses(judge(versions, node("a"), node("b", dcgm=None), node("c", dcgm=None, boards=()))) == {"pass"}


def test_hca_firmware_is_compared_by_board():
    assert not problems(node("a"), node("b"), node("c", boards=[("MT_2", "32.41.1000")]))
    mixed = node("c", boards=[("MT_1", "28.39.3004"), ("MT_1", "28.36.1010")])
    odd = only(problems(node("a"), node("b"), mixed))
    assert (odd.node, odd.subject, odd.observed) == ("c", "HCA firmware of MT_1", "28.36.1010 and 28.39.3004")


@pytest.mark.parametrize(
    ("pins", "status"),
    [
        ({"driver": "570", "kernel": "5.15.0", "dcgm": "4.2.3", "hca_firmware": {"MT_1": "28.39"}}, "pass"),
        ({"hca_firmware": {"MT_9": "1.0"}}, "pass"),
        ({"driver": "580.65.06"}, "fail"),
        ({"kernel": "5.1"}, "fail"),
        ({"hca_firmware": {"MT_1": "28.43"}}, "fail"),
        ({"vbios": "96.00.CF.00.01"}, "unknown"),
    ],
)
def test_pins_judge_a_fleet_that_agrees_with_itself(pins, status):
    assert statuses(judge(versions, node("a"), node("b"), pins=pins)) == {status}


@pytest.mark.parametrize("pins", [{"drvier": "570"}, {"cuda": 12.10}, {"kernel": 6.8}, {"kernel": ""}])
def test_a_bad_pin_is_refused(pins):
    with pytest.raises(ValidationError):
        step(versions, pins=pins)


def test_every_component_is_read_from_a_node(sim_node):
    compared = only(judge(versions, collect(versions, sim_node()))).observed
    assert compared.startswith("compared: driver, CUDA, kernel, DGX OS, DCGM, VBIOS of NVIDIA H100 80GB HBM3, HCA")
