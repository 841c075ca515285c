import random
from dataclasses import replace

import pytest

from rackvet.api import Exhibit, Fact, Peer, Result
from rackvet_checks.load.figures import Figure, compare_figures, measured


def figure(value, gpu=0, floor=None):
    return Figure("gpu.burn", "throughput", value, "Gflop/s", f"GPU {gpu}", floor)


def blamed(peers):
    return [(result.node, result.subject) for result in compare_figures(peers) if isinstance(result, Result)]


def noisy(rng, nodes, slow=None):
    return [
        Peer(f"n{node}", "dgx-h100", figure((900 if (node, gpu) == slow else 1000) * rng.uniform(0.98, 1.02), gpu))
        for node in range(nodes)
        for gpu in range(8)
    ]


def test_noise_blames_nobody_and_a_gpu_a_tenth_slow_is_caught_even_on_one_node():
    rng = random.Random(1)
    sizes = [1, 2, 8, 32] * 25
    assert not any(blamed(noisy(rng, nodes)) for nodes in sizes)
    assert all(blamed(noisy(rng, nodes, slow=(0, 5))) == [("n0", "GPU 5")] for nodes in sizes)


def test_two_figures_and_other_models_are_no_peers():
    peers = [Peer("a", "dgx-h100", figure(100)), Peer("b", "dgx-h100", figure(50)), Peer("c", "dgx-b200", figure(100))]
    assert blamed(peers) == []


def test_a_figure_under_the_floor_fails_once_and_is_listed_with_the_spread():
    failure, fact = measured(figure(40, floor=80))
    assert (failure.observed, failure.expected) == ("40 Gflop/s", "at least 80 Gflop/s")
    assert list(measured(figure(80, floor=80))) == [Fact(figure(80, floor=80))]
    peers = [Peer("a", "p", fact.value), Peer("b", "p", figure(100)), Peer("c", "p", figure(101))]
    [exhibit] = compare_figures(peers)
    assert isinstance(exhibit, Exhibit)
    assert [row["status"] for row in exhibit.rows] == ["fail", "pass", "pass"]
    assert exhibit.rows[0]["peers"] == {"count": 3, "min": 40, "median": 100, "max": 101}


@pytest.mark.parametrize("values", [(102, 100, 90), (100, 90), (98, 102, 98, 102, 98, 102, 100, 100, 102, 90)])
def test_a_built_in_figure_a_tenth_slow_fails_however_few_or_scattered_its_peers(values):
    peers = [Peer("n", "p", replace(figure(value, gpu), engine="built-in")) for gpu, value in enumerate(values)]
    assert (blamed(peers), blamed(peers[:-1])) == ([("n", f"GPU {len(values) - 1}")], [])
