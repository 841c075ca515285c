"""Seeded histories, judged night by night as the engine would."""

import random

import pytest

from rackvet.model.trends import DAY, Trend, thinned
from rackvet_checks.trends.bandwidth import bandwidth
from rackvet_checks.trends.errors import errors
from tests.support.histories import gpu
from tests.support.judging import judge, statuses, view

ECC, ROWS, SPEED = "gpu.corrected_ecc_errors", "gpu.remapped_rows", "gpu.dcgm_to_host_gbytes_per_second"
NIGHTS, GPUS = 40, 64


def counted(rises, resets=()):
    total = 0
    for night, rise in enumerate(rises):
        total = round(rise) + (0 if night in resets else total)
        yield total


def noisy_counters(chance):
    """Most GPUs are quiet, some always count a little, any has a burst now and then, and reboots reset them."""
    for _ in range(GPUS):
        usual = chance.choice([0, 0, 0.5, 3, 20]) * chance.uniform(0.5, 1.5)
        rises = [usual * chance.expovariate(1) + 3000 * (chance.random() < 0.005) for _ in range(NIGHTS)]
        yield list(counted(rises, chance.sample(range(NIGHTS), 2)))


def noisy_speeds(chance, scatter):
    for _ in range(GPUS):
        own = chance.uniform(50, 56)
        yield [own * chance.gauss(1, scatter) * (0.7 if chance.random() < 0.01 else 1) for _ in range(NIGHTS)]


def warnings(check, field, fleet, step=DAY):
    """For each GPU that is warned about, the first night and the code."""
    found = {}
    for night in range(1, len(fleet[0])):
        trends = [
            Trend(
                gpu(n % 8, f"S{n}"), field, thinned((at * step, value) for at, value in enumerate(values[: night + 1]))
            )
            for n, values in enumerate(fleet)
        ]
        nodes = [view({}, name=f"dgx{n}", trends=trends[n : n + 8]) for n in range(0, len(fleet), 8)]
        for result in judge(check, *nodes):
            if result.status.is_problem:
                found.setdefault(result.component.serial, (night, result.short_code))
    return found


@pytest.mark.parametrize("seed", range(3))
def test_only_the_climbing_counter_is_announced_and_days_before_its_rate_would_be(seed):
    fleet = list(noisy_counters(random.Random(seed)))
    fleet[9] = list(counted([2 if night < 20 else 2 * 1.7 ** (night - 19) for night in range(NIGHTS)]))
    alarm = next(night for night in range(1, NIGHTS) if fleet[9][night] - fleet[9][night - 1] > 24_000)  # gpu.ecc_rate
    found = warnings(errors, ECC, fleet)
    assert (list(found), found["S9"][1]) == (["S9"], "ecc-errors")
    assert 20 < found["S9"][0] <= alarm - 7


def test_a_climb_that_the_whole_fleet_shares_blames_no_part():
    assert not warnings(errors, ECC, [list(counted([1] * 15 + [500] * 10))] * 16)


@pytest.mark.parametrize("step", [60, DAY, 7 * DAY])
def test_rows_warn_when_they_keep_coming_and_not_for_old_or_single_ones(step):
    fleet = [[0] * 8, [5] * 8, [0, 0, 4, 4, 4, 4, 4, 4], [0, 1, 1, 1, 2, 2, 3, 5], *[[0] * 8] * 12]
    assert warnings(errors, ROWS, fleet, step) == {"S3": (6, "remapped-rows")}


def test_a_counter_that_was_climbing_before_the_first_run_stands_out_from_its_peers():
    assert list(warnings(errors, ECC, [list(counted([400] * 6)), *[[0] * 6] * 7])) == ["S0"]


@pytest.mark.parametrize(("seed", "scatter"), [(0, 0.003), (1, 0.01), (2, 0.02)])
def test_only_the_sinking_bandwidth_is_announced(seed, scatter):
    fleet = list(noisy_speeds(random.Random(seed), scatter))
    fleet[9] = [value * (1 - 0.01 * max(night - 20, 0)) for night, value in enumerate(fleet[9])]
    found = warnings(bandwidth, SPEED, fleet)
    assert (list(found), found["S9"][1]) == (["S9"], "falling")
    assert 20 < found["S9"][0] <= 35  # it has lost 15% by then


def test_a_fall_that_the_whole_fleet_shares_blames_no_part():
    assert not warnings(bandwidth, SPEED, [[55] * 6 + [45] * 6] * 8)


@pytest.mark.parametrize("check", [errors, bandwidth])
def test_with_no_past_there_is_no_pass(check):
    assert statuses(judge(check, view({}))) == {"skip"}
