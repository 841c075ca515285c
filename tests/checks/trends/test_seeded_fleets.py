import random

import pytest

from rackvet.model.trends import DAY
from rackvet_checks.trends.bandwidth import bandwidth
from rackvet_checks.trends.errors import errors
from tests.support.judging import judge, statuses, view
from tests.support.trends import (
    ECC,
    NIGHTS,
    ONSET,
    ROWS,
    SPEED,
    climbing,
    counted,
    noisy_counters,
    noisy_speeds,
    sinking,
    warnings,
)


@pytest.mark.parametrize("seed", range(3))
def test_only_the_climbing_counter_is_announced_and_days_before_its_rate_would_be(seed):
    fleet = list(noisy_counters(random.Random(seed)))
    fleet[9] = climbing(fleet[9])
    alarm = next(night for night in range(1, NIGHTS) if fleet[9][night] - fleet[9][night - 1] > 24_000)  # gpu.ecc_rate
    found = warnings(errors, ECC, fleet)
    assert (list(found), found["S9"][1]) == (["S9"], "ecc-errors")
    assert ONSET < found["S9"][0] <= alarm - 7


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
    fleet[9] = sinking(fleet[9])
    found = warnings(bandwidth, SPEED, fleet)
    assert (list(found), found["S9"][1]) == (["S9"], "falling")
    assert ONSET < found["S9"][0] <= 35  # it has lost 15% by then


def test_a_fall_that_the_whole_fleet_shares_blames_no_part():
    assert not warnings(bandwidth, SPEED, [[55] * 6 + [45] * 6] * 8)


@pytest.mark.parametrize("check", [errors, bandwidth])
def test_with_no_past_there_is_no_pass(check):
    assert statuses(judge(check, view({}))) == {"skip"}


@pytest.mark.parametrize("check", [errors, bandwidth])
def test_a_run_that_asked_the_node_nothing_says_what_to_add(check):
    unheard, heard = (judge(check, view({}, uptime=uptime))[0].summary for uptime in (None, 900))
    assert "--only node.reachable" in unheard
    assert "too few measurements" in heard
