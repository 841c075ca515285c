import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rackvet.api import Evidence
from rackvet.engine.judge import Shown, conclude, judge_node
from rackvet_checks.load.burn import burn
from rackvet_checks.load.burn_output import parse_burn
from rackvet_checks.load.samples import parse_samples
from tests.support.judging import collect, judge, measured, only, statuses, step, view
from tests.support.required import CHECKOUT, capture, captures_in

HEALTHY = "gpu-burn/a100-8gpu-ok.log"


def judged(output):
    return judge(burn, view({"gpu-burn:600s": output}))


def output(last_work="9000", last_errors="0 ", verdict="OK"):
    """Of three GPUs, of which the last may differ."""
    records = [(1000, 1000, "0 "), (2000, 2000, "0 "), (9000, last_work, last_errors)]
    progress = "".join(
        f"\r50.0%  proc'd: {n} (500 Gflop/s) - {n} (500 Gflop/s) - {own} (500 Gflop/s)   errors: 0 - 0 - {e}  temps: "
        for n, own, e in records
    )
    return f"{progress}\ndone\n\nTested 3 GPUs:\n\tGPU 0: OK\n\tGPU 1: OK\n\tGPU 2: {verdict}\n"


def test_the_capture():
    assert captures_in("gpu-burn") == {HEALTHY}
    gpus = parse_burn(capture(HEALTHY)).gpus
    assert [(gpu.trouble, 16800 < gpu.gflops < 17200) for gpu in gpus] == [(None, True)] * 8
    assert statuses(judged(capture(HEALTHY))) == {"pass"}


@settings(max_examples=25)
@given(st.integers(2, 200) | st.integers(2, 57000))
def test_cut_output_never_passes_or_fails(missing):
    assert statuses(judged(capture(HEALTHY)[:-missing])) == {"unknown"}


@pytest.mark.parametrize(
    ("text", "trouble"),
    [
        (output(verdict="FAULTY"), "computed wrong results"),
        (output(last_errors="7  (WARNING!)").partition("done")[0], "computed wrong results"),
        (output("-1", "0  (DIED!)"), "crashed"),
        (output("2000"), "stalled"),
    ],
)
def test_the_troubled_gpu_is_named(text, trouble):
    result = only(judged(text))
    assert (result.status, result.subject, result.summary) == ("fail", "GPU 2", f"the GPU {trouble} under load")


def test_a_hang_fails_and_a_short_run_proves_nothing():
    assert statuses(judged(output())) == {"pass"}
    assert statuses(judged(Evidence("", output().partition("done")[0], exit_status=None, timed_out=True))) == {"fail"}
    assert "too short" in only(judged(output().replace("2000", "1000").replace("9000", "1000"))).summary


def test_a_missing_reading_keeps_its_place():
    assert parse_samples("0, 61, [N/A], 1980\nwarning\n0, 62, 698.20, 1755\n0, 6") == {
        0: [[61, 62], [None, 698], [1980, 1755]]
    }


def test_a_chatty_burn_is_thinned_on_the_node_and_keeps_its_error_and_samples(sim_node):
    sim = sim_node()
    healthy = output().partition("\r50")[0] + "\r" + output().split("\r")[1]
    (sim.folder / "long").write_text(healthy * 5000 + output(last_errors="7  (WARNING!)"))
    (sim.bin / "gpu_burn").write_text("#!/bin/sh\ncat ../long\n")
    node, shown = collect(burn, sim, duration="1h"), Shown()
    the_step = step(burn, duration="1h")
    assert only(conclude(the_step, {sim.name: judge_node(the_step, node)}, shown)).subject == "GPU 2"
    assert len(node.evidence(the_step.probes[0]).stdout) < 1000
    assert [(row["interval"], len(row["values"])) for row in shown.exhibits["soak"]] == [(60, 60)] * 8 * 3


@pytest.mark.parametrize(("verdict", "status"), [("Pass", "pass"), ("Fail", "fail"), ("Skip", "unknown")])
def test_dcgm_stands_in_for_a_missing_gpu_burn(sim_node, verdict, status):
    sim = sim_node()
    test = {"name": "diagnostic", "results": [{"entity_group": "GPU", "entity_id": 0, "status": verdict}]}
    report = json.dumps({"DCGM Diagnostic": {"test_categories": [{"category": "Hardware", "tests": [test]}]}})
    (sim.bin / "dcgmi").write_text(f"#!/bin/sh\ncase $* in *test_duration=600*) echo '{report}' ;; esac\n")
    assert statuses(judge(burn, collect(burn, sim, tool="/no/gpu_burn"), tool="/no/gpu_burn")) == {status}


def test_with_neither_tool_the_node_does_not_pass():
    result = only(judged(Evidence("", stderr="gpu_burn: not found\n", exit_status=127)))
    assert (result.status, "gpu_burn was not found; build" in result.summary) == ("unknown", True)


def test_dcgms_refusal_is_told_without_the_samples():
    result = only(judged(Evidence("", "with DCGM\n", "no host engine\n0, 33, 70.00, 1925\n", exit_status=255)))
    assert (result.status, result.summary) == ("unknown", "DCGM gave no verdict: no host engine")


CASES = CHECKOUT / "tests/data/cases"


def coded(results):
    return [(result.status, result.short_code, result.subject) for result in results]


def test_gpus_that_could_not_start_fail_whatever_the_last_lines_say():
    results = judged((CASES / "gpu-burn-could-not-start.txt").read_text())
    assert coded(results) == [("fail", "no-work", "GPU 0"), ("fail", "no-work", "GPU 1")]
    assert "CUDA_ERROR_UNKNOWN" in results[0].observed
    assert coded(judged("Couldn't init CUDA: unknown error\n")) == [("fail", "breaks-off", None)]


def test_idle_gpus_fail_even_as_the_majority():
    text = re.sub(r"proc'd: \d+ (\S+ \S+) - \d+", r"proc'd: 0 \1 - 0", output())
    assert coded(judged(text)) == [("fail", "no-work", "GPU 0"), ("fail", "no-work", "GPU 1")]


def test_a_dead_workers_flood_is_thinned_on_the_node_and_its_gpu_fails(sim_node):
    params = {"tool": str(CASES / "gpu-burn-dead-worker")}
    node = collect(burn, sim_node(), **params)
    assert coded(judge(burn, node, **params)) == [("fail", "crashes", "GPU 3")]
    assert len(node.evidence(step(burn, **params).probes[0]).stdout) < 20_000


def test_stored_output_that_the_flood_cut_short_still_names_the_gpu():
    cut = Evidence("", output("-1", "0  (DIED!)"), "read[2] error 0" * 9, exit_status=141, truncated=True)
    assert coded(judged(cut)) == [("fail", "crashes", "GPU 2")]


def test_the_snap_is_run_by_the_name_of_its_link(sim_node):
    sim = sim_node()
    (sim.bin / "gpu_burn").rename(sim.bin / "real")
    (sim.folder / "snap").write_text('#!/bin/sh\n[ "${0##*/}" = gpu-burn ] && exec real "$@"\n')
    (sim.folder / "snap").chmod(0o755)
    (sim.bin / "gpu-burn").symlink_to(sim.folder / "snap")
    node = collect(burn, sim)
    assert only(judge(burn, node)).summary == "8 GPUs ran gpu-burn with no error"
    assert measured(burn, node)["GPU 3"].keys() == {"gpu_burn_gflops", "burn_peak_celsius", "burn_peak_watts"}


LISTED = "GPU 0: NVIDIA H200 (UUID: GPU-1)\n"
NO_START = "Couldn't init a GPU test: Error in load module (gpu_burn-drv.cpp:239): "


@pytest.mark.parametrize(
    ("text", "code", "subject"),
    [
        (f"{LISTED}{NO_START}uncorrectable ECC error encountered\n", "no-work", "GPU 0"),
        (f"{LISTED * 2}Couldn't init CUDA: Error: unknown error\n", "breaks-off", None),
        (f"{LISTED * 2}No CUDA devices\n", "breaks-off", None),
        (f"{LISTED * 2}\n\nNo clients are alive!  Aborting\n", "breaks-off", None),
        ("Tested 2 GPUs:\n\tGPU 0: OK\n\tGPU 1: FAULTY\n", "wrong-results", "GPU 1"),
        (f"{LISTED}Couldn't init CUDA: Error: CUDA driver is a stub library\n", "cannot-run", None),
        (
            f"{LISTED}Couldn't init CUDA: Error: forward compatibility was attempted on non supported HW\n",
            "cannot-run",
            None,
        ),
        (f"{LISTED}Couldn't init a GPU test: Error: device kernel image is invalid\n", "cannot-run", None),
        (f"{NO_START}\n{output('-1', '0  (DIED!)') * 30}", "cannot-run", None),
    ],
    ids=range(9),
)
def test_a_gpus_error_at_the_start_is_told_from_a_broken_install(text, code, subject):
    result = only(judged(text))
    assert (result.code, result.subject) == (f"gpu.burn/{code}", subject)
    assert result.status == ("unknown" if code == "cannot-run" else "fail")


@pytest.mark.parametrize(("stops_at", "troubles"), [(60, [None, "stalls"]), (90, [None, "stalls"]), (98, [None, None])])
def test_a_gpu_that_freezes_late_has_stalled(stops_at, troubles):
    progress = "".join(
        f"\r{n}.0%  proc'd: {n} (500 Gflop/s) - {min(n, stops_at)} (500 Gflop/s)   errors: 0 - 0   temps: "
        for n in range(101)
    )
    gpus = parse_burn(f"{progress}\nTested 2 GPUs:\n\tGPU 0: OK\n\tGPU 1: OK\n").gpus
    assert [gpu.trouble for gpu in gpus] == troubles


def steady(models, rates, stops_at=100):
    listed = "".join(f"GPU {n}: {model} (UUID: GPU-{n})\n" for n, model in enumerate(models))
    work = ["- ".join(f"{min(n, stops_at) * rate} ({rate} Gflop/s) " for rate in rates) for n in range(101)]
    errors = "- ".join("0 " for _ in rates)
    progress = "".join(f"\r{n}.0%  proc'd: {done}  errors: {errors}  temps: " for n, done in enumerate(work))
    return f"{listed}{progress}\nTested {len(rates)} GPUs:\n" + "".join(f"\tGPU {n}: OK\n" for n in range(len(rates)))


def test_a_gpu_that_freezes_needs_no_peer_to_show_it():
    assert only(judged(steady(["H200"], [500], stops_at=30))).code == "gpu.burn/stalls"


@pytest.mark.parametrize(("last", "status"), [("DGX Display", "pass"), ("A100", "fail")])
def test_a_card_of_another_model_is_not_held_to_the_pace_of_the_rest(last, status):
    assert statuses(judged(steady(["A100", "A100", "A100", last], [900, 900, 900, 20]))) == {status}
