import pytest

from benchmarks.triage_accuracy import KINDS, measure

pytestmark = pytest.mark.slow


def test_a_small_run_of_the_benchmark():
    tally = measure(len(KINDS), seed=7, sizes=(3, 4), models=("dgx-h100",))
    healthy = tally.pop(None)
    assert tally.keys() == KINDS.keys()
    assert sum(counts["right"] for counts in tally.values()) == len(KINDS)
    assert [counts["an innocent named"] for counts in (healthy, *tally.values())] == [0] * (1 + len(KINDS))
