"""gpu.selftest on what its real payload prints, with stand-in GPUs."""

import json
import os
import random
import re
from dataclasses import replace
from pathlib import Path

import pytest

from rackvet.api import Evidence
from rackvet_checks.load.selftest import selftest
from tests.support import payload
from tests.support.judging import judge, measured, only, statuses, view
from tests.support.payload import TOTAL, description
from tests.support.required import wait_until
from tests.support.smi import report

STAGES = ("arithmetic", "memory", "copies")
DRIVER_CALLS = re.findall(r'^    "(cu\w+)":', (payload.FOLDER / "driver.py").read_text(), re.MULTILINE)
slow = pytest.mark.slow


@pytest.fixture
def results(tmp_path):
    def of(described, *arguments, env=None, profile="generic", duration=0):
        evidence = payload.run(tmp_path, described, *STAGES, f"--soak={duration}", *arguments, env=env)
        key = f"gpu-selftest:{duration}s" if duration else "gpu-selftest"
        return judge(selftest, view({key: evidence}, profile=profile), duration=duration)

    return of


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    return payload.run(tmp_path_factory.mktemp("node"), description(), *STAGES)


def node(evidence, name="node", **more):
    return view({"gpu-selftest": evidence}, name=name, **more)


def changed(evidence, pattern, by):
    text, count = re.subn(pattern, by, evidence.stdout)
    assert count
    return replace(evidence, stdout=text)


def told(result):
    return result.status.value, result.short_code, result.subject


def test_healthy_gpus_pass_and_are_measured(healthy):
    result = only(judge(selftest, node(healthy)))
    assert (result.summary, result.observed) == ("no error was seen on 3 GPUs", "36 SMs and 234 GiB")
    rates = {"bf16": 570, "fp16": 570, "tf32": 285, "int8": 1140}
    copies = {"memory_read": 3100, "memory_write": 2950, "from_host": 54, "to_host": 54, "to_gpu": 390}
    assert measured(selftest, node(healthy))["GPU 2"] == {
        **{f"selftest_{name}_tera_ops_per_second": value for name, value in rates.items()},
        **{f"selftest_{name}_gbytes_per_second": value for name, value in copies.items()},
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "code", "observed"),
    [
        ({"wrong_sms": [{"unit": "fp64", "sm": 7}]}, "wrong-results", "SM 7, in fp64; it repeats, in 6 of 6 runs"),
        ({"wrong_sms": [{"unit": "int8", "sm": 0, "launch": 3}]}, "wrong-results", "SM 0, in int8; it did not repeat"),
        ({"wrong_units": ["special"]}, "differs", "every SM, in special; it repeats"),
        ({"wrong_words": [0x4000010]}, "wrong-words", "2 wrong reads, at offsets such as 0x4000010; it repeats"),
        ({"wrong_from_host": [16]}, "wrong-copy", "1 words"),
        ({"wrong_to_peers": [16]}, "wrong-copy", "GPU 1 to GPU 0, GPU 1 to GPU 2"),
        ({"bf16": 513}, "below-peers", "513 Top/s"),
        ({"read": 2790}, "below-peers", "2,790 GB/s"),
        ({"to_host": 27}, "below-peers", "27 GB/s"),
        ({"peer": 351}, "below-peers", "351 GB/s"),
        ({"calls": {"cuCtxSynchronize": 214}}, "gpu-error", "cuCtxSynchronize: CUDA_ERROR_ECC_UNCORRECTABLE"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_each_fault_is_one_result_on_its_gpu(results, fault, code, observed):
    result = only(results(description(4 if "peer" in fault else 3, own={1: fault})))
    assert (told(result), result.observed[: len(observed)]) == (("fail", code, "GPU 1"), observed)


def test_only_a_miscalculation_that_repeats_calls_for_a_new_gpu(results):
    always, once = {"unit": "bf16", "sm": 1}, {"unit": "bf16", "sm": 1, "launch": 1}
    found = results(description(2, own={0: {"wrong_sms": [always]}, 1: {"wrong_sms": [once]}}))
    assert [result.action.value for result in found] == ["replace-hardware", "inspect-hardware"]


def test_noise_of_two_per_cent_is_no_finding(healthy):
    noise = random.Random(1)

    def vary(found):
        return f"{found[1]}{float(found[2]) * noise.uniform(0.98, 1.02):.1f}"

    nodes = [node(changed(healthy, r'((?:gb_s|tera_ops)": )([\d.]+)', vary), f"n{n}") for n in range(40)]
    assert statuses(judge(selftest, *nodes)) == {"pass"}


def test_a_node_whose_gpus_all_agree_on_a_wrong_result_shows_beside_others(healthy):
    odd = changed(healthy, r'("fp32", "digests": )\[.*?\]', r'\1["bad", "bad", "bad"]')
    found = judge(selftest, node(healthy, "a"), node(odd, "b"), node(healthy, "c"))
    assert {(r.node, r.short_code) for r in found if r.status != "pass"} == {("b", "differs")}
    assert {told(r)[:2] for r in judge(selftest, node(healthy, "a"), node(odd, "b"))} == {("unknown", "no-majority")}
    for pattern, other in (("12080", "13000"), ("H100 80GB HBM3", "B200")):
        assert statuses(judge(selftest, node(healthy, "a"), node(changed(odd, pattern, other), "b"))) == {"pass"}


def test_two_gpus_that_disagree_fail_their_node_and_neither_is_named(results):
    assert told(only(results(description(2, own={0: {"wrong_units": ["tf32"]}})))) == ("fail", "differs", None)


def test_a_floor_is_this_tests_own(healthy):
    def codes(evidence, profile):
        return [r.short_code for r in judge(selftest, node(evidence, profile=profile)) if r.status != "pass"]

    assert codes(changed(healthy, r'host_gb_s": 54', 'host_gb_s": 40'), "dgx-h100") == []  # under nvbandwidth's 48
    assert codes(healthy, "dgx-h200") == []  # its kernels may reach far less than those that were measured
    assert codes(changed(healthy, 'read_gb_s": 3100', 'read_gb_s": 2200'), "dgx-h200") == ["below-floor"] * 3


def scaled(evidence, line, figure, share):
    """With one figure changed, in each line of the output that has the keys and values of `line`."""

    def scale(printed):
        record = json.loads(printed[0])
        return json.dumps(record | {figure: record[figure] * share} if line.items() <= record.items() else record)

    return changed(evidence, r"\{.*", scale)


@pytest.mark.parametrize(
    ("line", "figure"),
    [
        *(({"gpu": 1, "unit": unit}, "tera_ops") for unit in ("bf16", "fp16", "tf32", "int8")),
        *(({"gpu": 1, "stage": "memory"}, f"{way}_gb_s") for way in ("read", "write")),
        *(({"gpu": 1, "stage": "host-copy"}, f"{way}_gb_s") for way in ("to_host", "from_host")),
        ({"source": 1}, "gb_s"),
    ],
    ids=str,
)
def test_any_figure_that_is_a_tenth_slow_fails(healthy, line, figure):
    result = only(judge(selftest, node(scaled(healthy, line, figure, 0.9))))
    assert told(result) == ("fail", "below-peers", "GPU 1")


@pytest.mark.parametrize(("profile", "status"), [("generic", "warn"), ("dgx-h100", "fail")])
def test_a_gpu_without_a_bridge_only_warns_where_there_need_be_no_nvlink(healthy, profile, status):
    over_pcie = scaled(healthy, {"source": 1}, "gb_s", 50 / 390)
    found = judge(selftest, node(over_pcie, profile=profile), node(healthy, "b", profile=profile))
    assert [told(result) for result in found if result.subject == "GPU 1"] == [(status, "below-peers", "GPU 1")]


@slow
@pytest.mark.parametrize(("peer", "status"), [(390, "fail"), (0, "warn")], ids=["on a board", "in unknown slots"])
def test_of_two_gpus_a_slower_one_is_named(results, peer, status):
    described = description(2, every={"peer": peer}, own={1: {"from_host": 48.6}})
    assert told(only(results(described))) == (status, "below-peers", "GPU 1")


@pytest.mark.parametrize(("width", "share", "status"), [("16x", 0.9, "fail"), ("8x", 0.5, "pass")])
def test_a_cards_host_copy_is_held_against_those_in_such_slots(healthy, width, share, status):
    cards = scaled(scaled(healthy, {"stage": "peer-copy"}, "gb_s", 0), {"gpu": 1, "near": True}, "to_host_gb_s", share)
    for index in range(3):
        cards = changed(cards, f"0000:{index + 10:02X}:00", f"0000:{0x14 + 0x18 * index:02X}:00")
    slots = report({"pci/pci_gpu_link_info/link_widths/max_link_width": width}, gpus=3, on=(1,))
    assert statuses(judge(selftest, view({"gpu-selftest": cards, "nvidia-smi": slots}))) == {status}


@slow
@pytest.mark.parametrize(("speed", "status"), [(40, "warn"), (27, "fail")])
def test_a_host_copy_has_more_room_where_a_hypervisor_hides_the_sockets(results, tmp_path, speed, status):
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/cpuinfo").write_text("flags\t\t: fpu hypervisor lahf_lm\n")
    assert told(only(results(description(own={1: {"from_host": speed}})))) == (status, "below-peers", "GPU 1")


@slow
def test_a_slow_moment_makes_no_gpu_slow(results):
    """By the stand-in's clock, the moments are as long as three runs of fp16, and as a turn of host copies."""
    moments = {0: {"slow_spell": (0.012, 0.024)}, 1: {"slow_spell": (0.33, 0.44)}}
    assert statuses(results(description(own=moments))) == {"pass"}


def test_a_gpu_that_shares_the_hosts_memory_needs_little_of_it(results):
    assert statuses(results(description(1, every={"integrated": 1, "free_bytes": TOTAL // 4}))) == {"pass"}


@slow
def test_a_hung_gpu_is_named_and_the_others_still_report(results):
    found = results(description(4, own={0: {"calls": {"cuMemGetInfo_v2": "hang"}}, 2: {"read": 2000}}), "--patience=5")
    assert [told(result) for result in found] == [("fail", "hangs", "GPU 0"), ("fail", "below-peers", "GPU 2")]
    assert found[0].summary == "the GPU hung in the memory test"


@slow
@pytest.mark.parametrize(
    ("call", "summary"),
    [("cuInit", "the GPU driver hung as a test was set up"), ("cuMemcpyDtoDAsync_v2", "a copy between GPUs hung")],
)
def test_a_hang_that_is_no_one_gpus_fails_the_node(results, call, summary):
    result = only(results(description(calls={call: "hang"}), "--patience=4"))
    assert (told(result), result.summary) == (("fail", "hangs", None), summary)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("described", "code"),
    [
        (description(1, libraries=[]), "no-libcuda"),
        (description(1, cuda=10020), "old-driver"),
        (description(1, calls={"cuModuleLoadData": 222}), "old-driver"),
        (description(1, calls={"cuMemGetInfo_v2": "absent"}), "old-driver"),
        (description(1, calls={"cuInit": 802}), "cannot-run"),
        (description(1, calls={"cuInit": 999}), "cannot-run"),
        (description(1, calls={"cuLaunchKernel": "crash"}), "cannot-run"),
        (description(2, calls={"cuCtxSynchronize": 700}), "cannot-run"),
        (description(0), "cannot-run"),
        (description(2, own={1: {"capability": 7, "calls": {"cuModuleLoadData": 218}}}), "cannot-run"),
        (description(1, every={"free_bytes": TOTAL // 2}), "little-memory"),
        (description(1, every={"free_bytes": 2**28}), "little-memory"),
        (description(1, every={"blind": ["shared"]}), "cannot-see"),
        (description(1, every={"blind": ["verify"]}), "cannot-see"),
        (description(1, every={"working_sms": 11}), "sms-left-out"),
    ],
)
def test_what_keeps_it_from_telling_is_unknown_with_the_fix(results, described, code):
    result = only(results(described))
    assert (told(result), bool(result.advice)) == (("unknown", code, None), True)
    assert f"[{code}]" in selftest.doc


def test_gpus_that_are_too_old_are_skipped(results):
    assert statuses(results(description(1, every={"capability": 7, "calls": {"cuModuleLoadData": 218}}))) == {"skip"}


@slow
@pytest.mark.parametrize("call", [call for call in DRIVER_CALLS if call != "cuGetErrorName"])
def test_no_failed_call_passes(results, call):
    result = only(results(description(2, calls={call: 304}), duration=1))
    assert (result.status, call in result.summary) == ("unknown", True)


@pytest.mark.parametrize(
    ("evidence", "code"),
    [
        (Evidence("", "with the built-in test\n", "sh: 3: python3: not found\n", 127), "no-python"),
        (Evidence("", "", "SyntaxError: future feature annotations is not defined\n", 1), "cannot-run"),
        (Evidence("", "garbage"), "cannot-run"),
        (Evidence("", '{"stage": "begin", "visible": null}\n{"stage": "memory"}'), "not-recognised"),
    ],
)
def test_a_payload_that_did_not_run(evidence, code):
    assert told(only(judge(selftest, node(evidence)))) == ("unknown", code, None)


def test_no_line_of_its_output_can_be_missing(healthy):
    lines = healthy.stdout.splitlines(keepends=True)
    for gone in range(1, len(lines)):
        assert statuses(judge(selftest, node("".join(lines[:gone] + lines[gone + 1 :])))) == {"unknown"}, lines[gone]


def test_a_soak_checks_every_unit_while_it_is_hot(results):
    assert "soaked for 60 min" in only(results(description(1), duration=3600)).observed
    late = {"wrong_sms": [{"unit": "fp16", "sm": 5, "launch": 5}]}
    result = only(results(description(2, own={1: late}), duration=3600))
    assert (result.subject, result.observed) == ("GPU 1", "SM 5, in fp16; it did not repeat in 6 runs")


def test_a_soak_that_is_asked_for_has_to_be_there(healthy):
    assert only(judge(selftest, view({"gpu-selftest:60s": healthy}), duration=60)).short_code == "unfinished"


@pytest.mark.slow
def test_gpus_with_no_way_to_each_other_fail_only_where_there_should_be_nvlink(results):
    assert statuses(results(description(every={"peer": 0}))) == {"pass"}
    assert told(only(results(description(own={2: {"peer": 0}}), profile="dgx-h100"))) == ("fail", "no-work", "GPU 2")


@pytest.mark.parametrize("is_near", [True, False])
def test_a_host_copy_is_judged_only_from_memory_near_the_gpu(results, tmp_path, is_near):
    listed = tmp_path / "sys/bus/pci/devices/0000:0b:00.0/local_cpulist"
    listed.parent.mkdir(parents=True)
    listed.write_text(f"{min(os.sched_getaffinity(0))},9000-9003\n" if is_near else "9000-9003\n")
    result = only(results(description(own={1: {"from_host": 30}})))
    assert result.short_code == "below-peers" if is_near else "skipped the host-copy speed of GPU 1" in result.summary


@slow
def test_a_killed_payload_leaves_no_process_or_file(tmp_path):
    def alive(pid):
        try:
            return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
        except OSError:
            return False

    with payload.start(tmp_path, description(calls={"cuMemGetInfo_v2": "hang"}), *STAGES) as leader:
        next(line for line in leader.stdout if "arithmetic" in line)
        workers = Path(f"/proc/{leader.pid}/task/{leader.pid}/children").read_text().split()
        leader.kill()
    assert len(workers) == 3
    wait_until(lambda: not any(map(alive, workers)), "the workers have gone")
    assert [path.name for path in tmp_path.iterdir()] == ["cuda.json"]
