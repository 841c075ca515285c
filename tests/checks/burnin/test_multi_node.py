import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackvet.api import Blind, Evidence
from rackvet_checks.burnin.multi_node import multi_node
from rackvet_checks.burnin.nccl_trial import BROKEN, NO_GDRDMA, SLOW, Member, Trial, judge_trial, trial_probe
from tests.support.judging import collect, judge, only, statuses
from tests.support.required import capture
from tests.support.rounds import names, play, problems


def cluster(nodes, trouble):
    """`trouble(group)` gives what is wrong with an all-reduce over these nodes, if anything."""

    def answer(probes):
        groups = {first: set(re.findall(r"(n\d+):8", probe.command)) for first, probe in probes.items()}
        assert sum(map(len, groups.values())) == len(set().union(*groups.values())), "no node is in two groups"
        found = {first: trouble(group) for first, group in groups.items()}
        return {
            first: it if isinstance(it, Blind | Trial) else Trial(it or None, "so", 300) for first, it in found.items()
        }

    return play(multi_node, dict.fromkeys(names(nodes), Member(8, 280, None)), answer)


def test_a_healthy_group_takes_one_round():
    results, rounds = cluster(33, lambda group: None)
    assert (statuses(results), len(results), rounds) == ({"pass"}, 33, 1)


@given(st.integers(6, 128).flatmap(lambda n: st.tuples(st.just(n), st.sets(st.sampled_from(names(n)), max_size=3))))
def test_halving_finds_the_slow_nodes_and_no_other(planted):
    nodes, bad = planted
    results, rounds = cluster(nodes, lambda group: group & bad and SLOW)
    assert problems(results) == {(node, None, "fail") for node in bad}
    assert rounds <= nodes.bit_length() + 5


@pytest.mark.parametrize("trouble", [BROKEN, SLOW, NO_GDRDMA], ids=lambda trouble: trouble.summary)
def test_with_two_nodes_it_cannot_tell_which(trouble):
    results, _ = cluster(2, lambda group: trouble)
    assert (statuses(results), "cannot tell which" in results[0].summary) == ({"unknown"}, True)


def test_slow_everywhere_blames_no_node_but_no_gpudirect_anywhere_does():
    results, _ = cluster(8, lambda group: SLOW)
    assert (statuses(results), [result.node for result in results].count(None)) == ({"unknown"}, 1)
    assert statuses(cluster(8, lambda group: Trial(NO_GDRDMA, "so", on_every_node=True))[0]) == {"fail"}


def test_good_nodes_that_are_slow_only_together_point_at_the_switches():
    assert problems(cluster(8, lambda group: len(group) > 4 and SLOW)[0]) == {(None, "n0 to n7", "warn")}


def test_a_launcher_that_fails_is_unknown():
    results, rounds = cluster(4, lambda group: Blind("the all-reduce did not start"))
    assert (statuses(results), rounds) == ({"unknown"}, 1)


def _ten_nodes():
    return "# Collective".join(capture("nccl-tests/h100-10node-80gpu-five-collectives.log").split("# Collective")[:2])


@pytest.mark.parametrize(
    ("log", "floor", "trouble"),
    [
        ("nccl2.19-ibext-gdrdma.log", 280, None),
        ("nccl2.19-ibext-gdrdma.log", 330, SLOW),
        ("nccl2.10-ib-no-gdrdma.log", 280, NO_GDRDMA),
        ("nccl2.4-fastsocket.log", 280, NO_GDRDMA),
    ],
)
def test_a_captured_run_with_each_captured_log(log, floor, trouble):
    trial = judge_trial(Evidence("", capture(f"nccl-debug/{log}") + _ten_nodes()), 80, floor)
    assert (trial.trouble, trial.busbw) == (trouble, 320.54)
    assert trial.on_every_node == (trouble is NO_GDRDMA)


def test_one_end_without_gpudirect_is_not_held_against_every_node():
    log = "".join(f"n{n}:1:1 [0] NCCL INFO Channel 00 via NET/IB/0{way}\n" for n, way in enumerate(("", "/GDRDMA")))
    trial = judge_trial(Evidence("", log + _ten_nodes()), 80, 0)
    assert (trial.trouble, trial.on_every_node) == (NO_GDRDMA, False)


def test_captured_runs_that_failed_or_did_not_finish():
    failed = capture("nccl-tests/h100-pair-16rank-init-failure.log")
    assert judge_trial(Evidence("", failed), 16, 0).trouble is BROKEN
    assert judge_trial(Evidence("", _ten_nodes().partition("# Out of")[0]), 80, 0).trouble is BROKEN


def test_no_log_no_start_or_too_few_ranks_is_blind():
    for text, ranks in ((_ten_nodes(), 80), (_ten_nodes(), 88), ("mpirun could not reach n1\n", 80), ("", 80)):
        with pytest.raises(Blind):
            judge_trial(Evidence("", text), ranks, 0)


@pytest.mark.parametrize(("params", "hint"), [({"tool": "/no/perf"}, "MPI=1"), ({"launcher": "srun"}, "allocation")])
def test_what_is_missing_is_a_skip_that_says_so(sim_node, params, hint):
    result = only(judge(multi_node, collect(multi_node, sim_node(), **params), **params))
    assert (result.status, hint in result.summary) == ("skip", True)


@pytest.mark.parametrize(
    ("offered", "default", "arguments", "expected"),
    [
        ("pmix", "(null)", (), ["--mpi=pmix"]),
        ("pmix", "none", (), ["--mpi=pmix"]),
        ("pmix", "pmi2", (), []),
        ("pmi2", "none", (), []),
        ("pmix", "none", ("--mpi=pmi2",), ["--mpi=pmi2"]),
    ],
)
def test_srun_gets_pmix_if_it_has_it_and_the_site_chose_nothing(offered, default, arguments, expected):
    slurm = f"""scontrol() {{ echo "MpiDefault = {default}"; }}
srun() {{ case $* in *" true") [ {offered} = pmix ] ;; *) echo "$@" ;; esac; }}
"""
    command = trial_probe(("n0", "n1"), Member(8, 0, "7"), "perf", arguments).command
    words = subprocess.run(["sh", "-c", slurm + command], capture_output=True, text=True).stdout.split()
    assert ([word for word in words if word.startswith("--mpi")], "--jobid=7" in words) == (expected, True)
