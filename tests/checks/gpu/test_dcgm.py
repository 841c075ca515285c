import json

import pytest
from pydantic import ValidationError

from rackvet.api import Evidence
from rackvet_checks.gpu.dcgm import _table, diag, diag_probe
from tests.support.judging import collect, judge, only, statuses, step, view
from tests.support.required import capture, program


def run(output, *, status=0, level=1, profile="generic"):
    text = output if isinstance(output, str) else json.dumps(output, indent=1)
    node = view({diag_probe(level).key: Evidence("", text, exit_status=status)}, profile=profile)
    return judge(diag, node, level=level)


def outline(results):
    return [(result.status, result.action, result.subject) for result in results]


def document(*tests, category="Deployment", root="DCGM GPU Diagnostic"):
    return {root: {"test_categories": [{"category": category, "tests": list(tests)}]}}


def one(name, *results, **rest):
    return {"name": name, "results": list(results), **rest}


def failed(code, severity=2, **rest):
    return {"status": "Fail", "warnings": [{"warning": "text", "error_id": code, "error_severity": severity}], **rest}


PASSING = document(one("Inforom", {"status": "Pass"}))


def test_a_pass_names_the_skipped_tests():
    result = only(run(capture("dcgmi-diag/v3-r3-pass-skip-t4.json"), level=3))
    assert result.summary == "15 DCGM tests passed; skipped: EUD Test"


SHAPES = {
    "2.x: gpu_ids and a plain warning": (
        one("GPU Memory", {"gpu_ids": "2", "status": "Fail", "warnings": "text"}),
        [("fail", "inspect-hardware", "GPU 2")],
    ),
    "3.2: the code on the result": (
        one("GPU Memory", {"gpu_ids": "1", "status": "Fail", "warnings": "text", "error_id": 80}),
        [("fail", "replace-hardware", "GPU 1")],
    ),
    "3.3.1: code and severity on the result": (
        one("Inforom", {"status": "Fail", "warnings": "text", "error_id": 85, "error_severity": 6}),
        [("fail", "reset-gpu", None)],
    ),
    "3.3.9: text keyed warnings, a numeric id": (
        one("Inforom", {"gpu_id": 0, "status": "Fail", "warnings": [{"warnings": "text", "error_id": 9}]}),
        [("fail", "inspect-hardware", "GPU 0")],
    ),
    "3.x: null for a GPU that was not tested": (
        one("PCIe", None, {"gpu_id": "1", "status": "Pass"}, failed(46, 5, gpu_id="2")),
        [("fail", "inspect-hardware", "GPU 2")],
    ),
    "3.3.9: a CPU test": (one("CPU EUD Test", failed(95, cpu_id="1")), [("fail", "inspect-hardware", "CPU 1")]),
    "4.0: an error in the summary alone": (
        one("software", {"entity_id": 0, "status": "Pass"}, test_summary=failed(108, 1)),
        [("fail", "restart-service", None)],
    ),
    "4.5: the summary repeats an error": (
        one("memory", failed(58, entity_id=4, entity_group="GPU"), test_summary=failed(58)),
        [("fail", "inspect-hardware", "GPU 4")],
    ),
    "a pass that carries an error": (
        one("memory", failed(56, entity_id=0) | {"status": "Pass"}),
        [("fail", "check-application", "GPU 0")],
    ),
    "an unlisted code of severity CONFIG": (one("software", failed(999, 5)), [("warn", "fix-config", None)]),
    "an unlisted code of severity ISOLATE": (one("software", failed(999, 2)), [("fail", "inspect-hardware", None)]),
    "an aborted test": (one("memtest", failed(47, 5)), [("unknown", "fix-config", None)]),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_of_error_is_read(shape):
    test, expected = SHAPES[shape]
    results = run(document(test), status=226)
    assert outline(results) == expected
    assert results[0].observed.endswith("text")


@pytest.mark.parametrize(
    "test",
    [
        one("software", {"status": "Skip"}),
        one("software", {"status": "Not Run"}),
        {"name": "software"},
        one("software", {"status": "Fine"}),
    ],
)
def test_a_run_that_tested_nothing_is_unknown(test):
    assert statuses(run(document(test, root="DCGM Diagnostic"))) == {"unknown"}


def test_software_checks_alone_do_not_pass_a_load_level():
    assert only(run(PASSING, level=3)).summary == "DCGM skipped every test of level 3"


def test_a_failing_exit_status_is_never_a_pass():
    assert statuses(run(PASSING, status=205)) == {"unknown"}


def test_iterations_are_all_judged():
    second = document(one("GPU Memory", failed(52, gpu_id="6")))
    results = run({"iterations": [PASSING, second], "Overall Result": "Fail"}, status=205)
    assert outline(results) == [("fail", "inspect-hardware", "GPU 6")]


def test_a_runtime_error_before_the_iterations_is_not_lost():
    first = {"DCGM GPU Diagnostic": {"runtime_error": "engine died"}}
    text = f"{json.dumps(first)}\n{json.dumps({'iterations': [PASSING], 'Overall Result': 'Fail'})}\n"
    assert only(run(text)).summary == "DCGM gave no verdict: engine died"


def test_a_busy_engine_is_no_fault_of_the_node():
    result = only(run("Error: a diagnostic is running\n", status=217))
    assert result.status == "unknown"
    assert "no fault of the node" in result.advice


def test_a_refused_mig_layout_is_a_skip():
    assert statuses(run({"DCGM Diagnostic": {"runtime_error": "mixed MIG modes"}}, status=226)) == {"skip"}


@pytest.mark.parametrize(("profile", "status"), [("dgx-h100", "unknown"), ("generic", "skip")])
def test_without_dcgm(profile, status):
    assert statuses(run("", status=127, profile=profile)) == {status}


def test_no_code_has_two_rules():
    codes = [code for rule in _table()["rules"] for code in rule.get("codes", [])]
    assert len(codes) == len(set(codes))


@pytest.mark.parametrize("level", [0, 5, "1; reboot"])
def test_a_bad_level_is_refused(level):
    with pytest.raises(ValidationError):
        step(diag, level=level)


def test_a_hardware_fault_names_the_gpu_for_the_vendor(sim_node):
    node = sim_node("dcgm-fail")
    result, gpu = only(judge(diag, collect(diag, node))), node.gpus[3]
    assert (result.subject, result.part) == ("GPU 3", gpu.uuid)
    assert f"serial {gpu.serial}, bus id {gpu.address}" in result.advice


@pytest.mark.parametrize("level", [2, 3, 4])
def test_load_levels_run_only_on_an_idle_node(sim_node, level):
    program("flock")
    assert diag_probe(level).grace >= 30
    assert statuses(judge(diag, collect(diag, sim_node(), level=level), level=level)) == {"pass"}
    busy = only(judge(diag, collect(diag, sim_node("gpu-leftover"), level=level), level=level))
    assert (busy.status, busy.summary) == ("unknown", "not run: the node is in use: 40211, python")


def test_the_heartbeat_is_used_where_dcgmi_has_it(sim_node):
    program("flock")
    node = sim_node()
    node.tool("dcgmi", 'if [ "$2" = --help ]; then echo "  --enable-heartbeat"; else echo "$*"; fi')
    node.write()
    assert collect(diag, node, level=2).evidence(diag_probe(2)).stdout == "diag -r 2 -j --enable-heartbeat\n"
