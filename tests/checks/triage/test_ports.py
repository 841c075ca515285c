import pytest

from tests.support.triage import GARBAGE, Case, incident, job_of, problems, suspects

COUNTERS = "sys/class/infiniband/mlx5_5/ports/1/counters"


def counting(case, counter, *values):
    readings = iter(values)
    return case.edit(
        "dgx02", "host-sample", "^reading .*", lambda line: f"{line[0]}\n{COUNTERS}/{counter}:{next(readings)}"
    )


@pytest.mark.parametrize(("fault", "reason"), [("port-flapping", "flapping"), ("ib-errors", "stream of errors")])
def test_a_bad_link_is_named(fault, reason):
    report = Case(incident(fault, strength=1)).report()
    assert suspects(report) == [("dgx02", "mlx5_5")]
    assert reason in report["suspects"][0]["reason"]


@pytest.mark.parametrize("values", [(900, 900, 900), (0, 40, 40), (0, 1, 2), (900, 0, 0)])
def test_old_errors_one_burst_a_trickle_and_a_reset_are_no_fault(values):
    assert counting(Case(), "symbol_error", *values).report()["findings"] == []


def test_an_idle_port_counts_only_if_the_job_has_the_whole_node():
    case = Case().edit("dgx02", "host-sample", rf"({COUNTERS}/port_\w+_data):\d+", r"\1:7")
    assert suspects(case.report(job_of())) == [("dgx02", "mlx5_5")]
    assert case.report(job_of(gpus=range(2)))["suspects"] == []


def test_many_earlier_drops_only_warn():
    report = Case().edit("dgx02", "ib-sysfs", r"(mlx5_5/ports/1/counters/link_downed):\d+", r"\1:80").report()
    assert (report["suspects"], problems(report, "triage.ports")) == ([], [("dgx02", "warn")])


def test_unread_counters_are_no_pass():
    for case in (
        Case().put("dgx02", "host-sample", GARBAGE),
        Case().edit("dgx02", "host-sample", f"{COUNTERS}.*\n", ""),
    ):
        assert problems(case.report(), "triage.ports") == [("dgx02", "unknown")]
