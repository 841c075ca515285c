"""The built-in test through the real node script: by itself, and in place of each tool."""

from dataclasses import replace

import pytest

from rackvet.api import Evidence, Peer
from rackvet_checks.load.all_reduce import all_reduce
from rackvet_checks.load.burn import burn
from rackvet_checks.load.figures import Figure, compare_figures
from rackvet_checks.load.gpu_bandwidth import bandwidth
from rackvet_checks.load.selftest import selftest
from rackvet_sim.hardware import MODELS
from tests.support import payload
from tests.support.judging import collect, judge, measured, only, statuses, view
from tests.support.operator import move_driver_to_the_operator
from tests.support.payload import description, redescribe

slow = pytest.mark.slow
ABSENT = {"tool": "absent", "engine": "auto"}


def result(check, sim, **params):
    return but_for_peers(judge(check, collect(check, sim, **params), **params))


def but_for_peers(results):
    return only([found for found in results if found.short_code != "no-peers"])


def with_environment(sim, monkeypatch, **variables):
    environment = sim.environment | variables
    monkeypatch.setattr(type(sim), "environment", environment)
    return sim


@slow
@pytest.mark.parametrize("profile", MODELS)
def test_a_healthy_node_of_each_model_passes_and_keeps_no_file(sim_node, profile):
    sim = sim_node(profile=profile)
    before = set(sim.folder.iterdir())
    assert result(selftest, sim).summary == f"no error was seen on {len(sim.gpus)} GPUs"
    assert {path.name for path in set(sim.folder.iterdir()) - before} == {"burns"}  # the simulator's own note


@slow
@pytest.mark.parametrize(
    ("fault", "code"),
    [("gpu-miscalculates", "wrong-results"), ("gpu-memory-corrupts", "wrong-words"), ("slow-gpu", "below-peers")],
)
def test_a_fault_names_the_gpu_by_its_serial_whatever_cuda_calls_it(sim_node, monkeypatch, fault, code):
    sim = with_environment(sim_node(fault), monkeypatch, CUDA_VISIBLE_DEVICES="3,5,6")
    found = result(selftest, sim)
    assert (found.short_code, found.subject, found.component.serial) == (code, "GPU 3", sim.gpus[3].serial)
    assert sim.gpus[3].serial in found.advice


@slow
def test_it_says_what_it_skipped(sim_node, monkeypatch):
    others, in_mig = judge(selftest, collect(selftest, sim_node("mig-left-on", "gpu-miscalculates")))
    assert others.summary == "no error was seen on 7 GPUs; skipped GPU 3 (in MIG mode)"
    assert (in_mig.status, in_mig.summary.partition(",")[0]) == ("skip", "MIG mode is on for GPU 3")
    chosen = result(selftest, with_environment(sim_node("slow-gpu"), monkeypatch, CUDA_VISIBLE_DEVICES="0,1,2,4,5,6"))
    assert chosen.summary == "no error was seen on 6 GPUs; skipped GPU 3, GPU 7 (not in CUDA_VISIBLE_DEVICES)"


@slow
def test_a_gpu_that_nothing_accounts_for_is_unknown(sim_node):
    hidden_from_cuda = redescribe(sim_node(), lambda described: described["gpus"].pop())
    for sim in (sim_node("gpu-missing"), hidden_from_cuda):
        assert result(selftest, sim).summary == "CUDA sees 7 of 8 GPUs"


def test_a_busy_node_is_not_loaded(sim_node):
    assert "the node is in use" in result(selftest, sim_node("gpu-leftover")).summary


@slow
def test_a_soak_is_sampled(sim_node):
    node = collect(selftest, sim_node(profile="gb200"), duration="1h")
    assert measured(selftest, node, duration="1h")["GPU 0"]["burn_peak_watts"] == 1182


@slow
def test_a_burn_is_sampled_on_a_gpu_operators_host(sim_node):
    sim = sim_node(profile="gb200")
    move_driver_to_the_operator(sim)
    assert measured(burn, collect(burn, sim, duration=1), duration=1)["GPU 0"]["burn_peak_watts"] == 1182


def test_a_burn_with_no_samples_says_so(tmp_path):
    ran = payload.run(tmp_path, description(1), "arithmetic", "--soak=60")
    node = view({"gpu-burn:60s": ran}, now=1e9)
    assert only(judge(burn, node, duration=60)).summary.endswith("nvidia-smi gave no samples")


@slow
def test_a_soak_that_cannot_start_does_not_wait_for_its_samples(sim_node):
    sim = redescribe(sim_node(), lambda described: described["libraries"].clear())
    smi = sim.bin / "nvidia-smi"
    smi.write_text(smi.read_text().replace('case "$*" in', 'case "$*" in *" -l "*) exec sleep 600 ;;', 1))
    assert result(selftest, sim, duration="1h").short_code == "no-libcuda"


@pytest.mark.parametrize(("reasons", "codes"), [("4", []), ("24", ["throttles"]), ("88", ["throttles"])])
def test_throttling_warns_but_the_power_cap_does_not(tmp_path, reasons, codes):
    ran = payload.run(tmp_path, description(1), "arithmetic", "--soak=60")
    samples = "".join(f"0, 80, 699.10, 1500, 0x{reasons if n > 5 else '4':0>16}\n" for n in range(10))
    found = judge(burn, view({"gpu-burn:60s": Evidence("", ran.stdout, samples)}), duration=60)
    assert [r.short_code for r in found if r.status != "pass"] == codes


@slow
@pytest.mark.parametrize(
    ("check", "fault"), [(bandwidth, "slow-host-copy"), (burn, "slow-gpu"), (burn, "gpu-miscalculates")]
)
def test_it_takes_the_place_of_a_missing_tool(sim_node, check, fault):
    found = result(check, sim_node(fault, profile="gb200"), **ABSENT)
    assert (found.status, found.subject) == ("fail", "GPU 3")


@slow
@pytest.mark.parametrize("check", [bandwidth, burn, all_reduce], ids=lambda check: check.name)
def test_the_tool_comes_first_and_the_result_says_which_ran(sim_node, check):
    sim = sim_node(profile="gb200")
    by_tool, by_payload = result(check, sim, engine="auto"), result(check, sim, **ABSENT)
    assert statuses([by_tool, by_payload]) == {"pass"}
    assert ("built-in" in by_tool.summary, "built-in" in by_payload.summary) == (False, True)


def test_figures_of_two_engines_are_no_peers():
    figures = [Figure("gpu.burn", "speed", value, "", engine=engine) for value, engine in (*[(9, "a")] * 3, (1, "b"))]
    (exhibit,) = compare_figures([Peer("node", "dgx-h100", figure) for figure in figures])
    assert [(row["engine"], row["status"]) for row in exhibit.rows][-1] == ("b", "pass")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("described", "status", "words"),
    [
        (description(2), "pass", "on 2 GPUs finished"),
        (description(1), "skip", "needs two GPUs"),
        (description(2, libraries=["libcuda.so.1"]), "skip", "libnccl was not found; install NCCL"),
        (description(2, own={1: {"wrong_sums": [0]}}), "fail", "wrong values"),
        (
            description(2, own={0: {"calls": {"ncclAllReduce": "hang"}}, 1: {"calls": {"ncclAllReduce": 1}}}),
            "fail",
            "gave an error",
        ),
        (description(2, calls={"ncclCommInitRank": 4}), "unknown", "NCCL could not start"),
        (description(2, calls={"ncclCommInitRank": 2}), "unknown", "NCCL could not start"),
        (description(2, calls={"ncclCommInitRank": 1}), "fail", "gave an error"),
        (description(2, calls={"ncclGetUniqueId": 2}), "unknown", "NCCL could not start"),
        (description(2, every={"blind": ["verify"]}), "unknown", "planted"),
    ],
)
def test_an_all_reduce_through_libnccl(tmp_path, described, status, words):
    evidence = payload.run(tmp_path, described, "all-reduce")
    found = but_for_peers(judge(all_reduce, view({"nccl-tests": evidence}), engine="built-in"))
    assert (found.status, words in found.summary) == (status, True)


@slow
def test_an_all_reduce_with_no_peer_and_no_floor_says_that_its_speed_was_not_judged(tmp_path):
    usual, slower = (
        view({"nccl-tests": payload.run(tmp_path, description(2, all_reduce=speed), "all-reduce")}, name=name)
        for name, speed in (("usual", 480), ("slower", 360))
    )
    floor = {"gpus": 2, "selftest_floors": {"all_reduce": 430}}
    with_floor = replace(slower, profile=replace(slower.profile, expects={**slower.profile.expects, **floor}))

    def told(*nodes):
        return [(r.status, r.short_code) for r in judge(all_reduce, *nodes, engine="built-in") if r.node == "slower"]

    assert told(slower) == [("pass", None), ("skip", "no-peers")]
    assert (told(slower, usual), told(with_floor)) == ([("fail", "below-peers")], [("fail", "below-floor")])


def test_with_neither_the_tool_nor_libnccl_a_required_all_reduce_is_unknown(tmp_path):
    evidence = payload.run(tmp_path, description(2, libraries=["libcuda.so.1"]), "all-reduce")
    found = only(judge(all_reduce, view({"nccl-tests": evidence}), engine="auto", must_run=True))
    assert (found.status, found.summary.partition(";")[0]) == ("unknown", "all_reduce_perf was not found, nor libnccl")
