import pytest

from rackvet_checks.nvlink.errors import errors
from tests.support.judging import judge, measured, only, remembered, view


def node(hours, boot="a", last=None, **counts):
    lines = ["GPU 0: NVIDIA H200 (UUID: GPU-0)"]
    lines += [f"\t Link 0: {name} Errors: {counts.get(name, 0)}" for name in ("Replay", "Recovery", "CRC")]
    return view({"nvlink-errors": "\n".join(lines) + "\n"}, now=1e9 + 3600 * hours, boot_id=boot, remembered=last)


def test_the_first_run_is_a_skip_whatever_the_counts():
    assert only(judge(errors, node(0, CRC=10**6, Recovery=9))).status == "skip"


@pytest.mark.parametrize(
    ("hours", "now", "status"),
    [
        (24, {"CRC": 5000, "Recovery": 2}, "pass"),
        (24, {"CRC": 7000, "Recovery": 2}, "pass"),
        (0.001, {"CRC": 5003, "Recovery": 2}, "pass"),
        (2, {"CRC": 7000, "Recovery": 2}, "warn"),
        (24, {"CRC": 5000, "Recovery": 3}, "warn"),
        (1, {"CRC": 900}, "pass"),  # the counters were reset
        (1, {"CRC": 10**6, "boot": "b"}, "skip"),
    ],
)
def test_growth_is_judged_not_the_totals(hours, now, status):
    last = remembered(errors, node(0, CRC=5000, Recovery=2))
    assert only(judge(errors, node(hours, last=last, **now))).status == status


def test_the_link_and_counter_are_named():
    result = only(judge(errors, node(3, last=remembered(errors, node(0)), Replay=40), max_per_hour=10))
    assert (result.subject, result.observed, result.part) == ("GPU 0", "link 0 Replay Errors +40 in 3 h", "GPU-0")


def test_an_unknown_layout_is_unknown_and_keeps_the_baseline():
    strange = view({"nvlink-errors": "GPU 0: NVIDIA X (UUID: GPU-0)\n\t Link 0: Gremlins: 0\n"})
    assert only(judge(errors, strange)).status == "unknown"
    assert remembered(errors, strange) is None


def test_the_counters_are_recorded_as_sums():
    totals = {"nvlink_errors": 45, "nvlink_recovery_errors": 2}
    assert measured(errors, node(0, CRC=40, Replay=3, Recovery=2)) == {"GPU 0": totals}
