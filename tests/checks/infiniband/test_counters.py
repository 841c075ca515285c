from dataclasses import replace

import pytest
from pydantic import ValidationError

from rackvet_checks.infiniband.counters import counters
from rackvet_sim.cluster import Cluster
from tests.support.judging import collect, judge, measured, only, remembered, statuses, view
from tests.support.rdma import adapter, sysfs
from tests.support.required import capture

HOUR = 3600


def reading(now, boot_id="one", **counts):
    counts = {"symbol_error": 5, "link_downed": 5, "link_error_recovery": 5} | counts
    return view({"ib-sysfs": sysfs(adapter(0, **counts))}, now=now, boot_id=boot_id)


def last_of(*readings, **params):
    """The results of the last in a series of runs."""
    memory = None
    for node in readings[:-1]:
        memory = remembered(counters, replace(node, remembered=memory), **params)
    return judge(counters, replace(readings[-1], remembered=memory), **params)


@pytest.mark.parametrize(
    ("seconds", "counts", "status"),
    [
        (HOUR, {}, "pass"),
        (2, {"symbol_error": 7, "link_error_recovery": 7}, "pass"),
        (0, {"symbol_error": 7}, "pass"),
        (-50, {"symbol_error": 7}, "pass"),
        (2, {"symbol_error": 500}, "fail"),
        (HOUR, {"symbol_error": 55}, "warn"),
        (24 * HOUR, {"symbol_error": 55}, "pass"),
        (HOUR, {"link_downed": 7}, "warn"),
        (24 * HOUR, {"link_downed": 8}, "fail"),
        (240 * HOUR, {"link_downed": 8}, "warn"),
    ],
)
def test_the_rise_is_judged_by_the_hour(seconds, counts, status):
    assert only(last_of(reading(100), reading(100 + seconds, **counts))).status == status


def test_frequent_runs_add_up_and_a_finding_clears_when_the_errors_stop():
    series = [reading(300 * run, symbol_error=4 * run) for run in range(4)]
    assert statuses(last_of(*series[:3])) == {"pass"}
    assert only(last_of(*series)).observed == "12 in 15 min"
    assert statuses(last_of(*series, reading(1200, symbol_error=12))) == {"pass"}


def test_a_first_run_a_reboot_and_a_reset_only_take_a_baseline():
    assert statuses(last_of(reading(0, symbol_error=9000))) == {"skip"}
    assert statuses(last_of(reading(0), reading(HOUR, "two", symbol_error=9000))) == {"skip"}
    assert statuses(last_of(reading(0), reading(HOUR, symbol_error=0))) == {"skip"}
    assert statuses(last_of(reading(0), reading(60, symbol_error=0), reading(120, symbol_error=125))) == {"fail"}


def test_a_site_sets_its_own_limits():
    series = reading(0), reading(HOUR, symbol_error=500)
    assert statuses(last_of(*series, limits={"symbol_error": {"warn": 1000}})) == {"pass"}
    for mistake in ({"symbol_errors": {"warn": 1}}, {"symbol_error": {"warn": 1, "fial": 2}}):
        with pytest.raises(ValidationError):
            last_of(*series, limits=mistake)


def test_the_captured_saturated_counters_are_said_to_be_so():
    node = view({"ib-sysfs": capture("ib-sysfs/h100-9-devices.txt")}, profile="dgx-h100", now=0)
    results = last_of(node, replace(node, now=HOUR))
    assert all(result.status == "warn" and "saturated" in result.summary for result in results)
    assert [result.subject for result in results if result.observed == 255] == ["mlx5_1 link_downed"]


@pytest.mark.parametrize("output", ["", sysfs(adapter(0)), sysfs(adapter(0, symbol_error="N/A"))])
def test_unreadable_counters_are_unknown(output):
    assert statuses(last_of(reading(0), view({"ib-sysfs": output}, now=HOUR, boot_id="one"))) == {"unknown"}


def test_the_simulated_fault_shows_on_the_second_run(tmp_path):
    cluster = Cluster.create(tmp_path, 1, "dgx-b200")
    healthy = [collect(counters, cluster.render("dgx01")) for _ in range(2)]
    assert statuses(last_of(*healthy)) == {"pass"}
    cluster.plant("dgx01", "ib-errors")
    result = only(last_of(*healthy, collect(counters, cluster.render("dgx01"))))
    assert (result.status, result.subject) == ("fail", "mlx5_9 symbol_error")


def test_error_counters_are_measured(sim_node):
    values = measured(counters, collect(counters, sim_node()))["mlx5_0"]
    assert values == {"link_drops": 1, "link_recoveries": 0, "symbol_errors": 2, "receive_errors": 0}
