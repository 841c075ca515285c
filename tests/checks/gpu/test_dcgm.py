import json

import pytest
from pydantic import ValidationError

from rackvet.api import Evidence
from rackvet_checks.gpu.dcgm import diag, diag_probe
from rackvet_checks.gpu.dcgm_rules import table
from tests.support.judging import collect, judge, measured, only, statuses, step, view
from tests.support.required import CHECKOUT, capture, program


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
        one("PCIe", None, {"gpu_id": "1", "status": "Pass"}, failed(3, gpu_id="2")),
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
    codes = [code for rule in table()["rules"] if "only_if" not in rule for code in rule.get("codes", [])]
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


def case(name):
    return (CHECKOUT / f"tests/data/cases/{name}.json").read_text()


def coded(results):
    return [(result.status, result.short_code, result.subject) for result in results]


CASES = {
    "dcgm4-persistence-off-on-gpu3": [("warn", "persistence-off", "GPU 3")],
    "dcgm4-no-context-on-gpu2": [("fail", "cuda-failed", "GPU 2")],
    "dcgm4-power-capped": [("warn", "wrong-setting", f"GPU {n}") for n in range(8)],
    "dcgm450-busy-memory": [("unknown", "memory-busy", "GPU 2")],
    "dcgm4-libcuda-missing": [("fail", "driver-files", None)],
    "dcgm-x8-by-design": [("warn", "narrow-link", "GPU 0")],
}


@pytest.mark.parametrize("name", CASES)
def test_the_cases_of_dcgm_4_with_and_without_a_stray_line(name):
    lines = json.dumps(json.loads(case(name)), indent=1).splitlines()
    assert coded(run(case(name), status=226)) == CASES[name]
    for at in (0, 9, len(lines)):
        assert coded(run("\n".join([*lines[:at], "Warning: odd", *lines[at:], ""]))) == CASES[name]


def test_a_narrow_link_fails_where_the_profile_asks_for_x16():
    assert coded(run(case("dcgm-x8-by-design"), profile="dgx-h100")) == [("fail", "pcie", "GPU 0")]


def row(index, status, code=None, text="text", severity=1):
    warnings = [{"warning": text, "error_id": code, "error_severity": severity}] if code else []
    return {"entity_id": index, "entity_group": "GPU", "status": status, "warnings": warnings}


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([row(0, "Fail"), row(1, "Pass")], [("fail", "test-failed", "GPU 0")]),
        ([row(0, "Fail"), row(1, "Skip", 48)], [("fail", "test-failed", "GPU 0")]),
        ([row(n, "Fail", 58, "GPU 1 differs") for n in range(3)], [("fail", "faulty-memory", "GPU 1")]),
        ([row(0, "Fail", 86, "GPU 1 could not write here")], [("fail", "nvlink", "GPU 0")]),
        ([row(0, "Skip", 80)], [("fail", "beyond-repair", "GPU 0")]),
        ([row(0, "Fail", 38, severity=2)], [("fail", "test-failed", "GPU 0")]),
        ([row(0, "Fail", 17)], [("fail", "nvlink", "GPU 0")]),
        ([row(0, "Fail", 27)], [("unknown", "no-verdict", "GPU 0")]),
        *(([row(0, "Skip", code)], [("pass", None, None)]) for code in (48, 60, 68, 78, 90, 117)),
    ],
)
def test_an_error_counts_by_its_code_and_its_gpu(rows, expected):
    report = document(one("software", row(0, "Pass")), one("memory", *rows), root="DCGM Diagnostic")
    assert coded(run(report, status=226)) == expected


def test_the_docstring_names_every_rule():
    assert [r["name"] for r in table()["rules"] if r["status"] != "skip" and f"[{r['name']}]" not in diag.doc] == []


def test_the_pcie_speeds_are_measured():
    node = view({"dcgm-diag:level-2": capture("dcgmi-diag/v4.5.2-r2-fail-and-pass-gb10.json")})
    speeds = {"dcgm_to_host_gbytes_per_second": 58.62, "dcgm_from_host_gbytes_per_second": 58.88}
    assert measured(diag, node, level=2) == {"GPU 0": speeds}


HOT = "GPU 1 Temperature 91 of GPU 1 exceeded user-specified maximum allowed temperature 88"


@pytest.mark.parametrize(
    ("message", "codes"),
    [
        (HOT, ["throttled"]),
        ("GPU 1 Clocks event for GPU 1 because of clocks event starting 8.0 seconds into the test.", ["throttled"]),
        ("GPU 1 Cannot open library libcuda.so.1: 'not found'", ["driver-files"]),
        ("GPU 1 Test was aborted early due to user signal", ["no-verdict"]),
        (f"{HOT}, GPU 1 Detected XID 79 for GPU 1", ["throttled", "test-failed"]),
    ],
)
def test_an_error_with_no_code_goes_by_its_words(message, codes):
    cells = [message[at : at + 45] for at in range(0, len(message), 45)]
    rows = [("Diagnostic", "Fail - GPU: 1"), *(("" if n else "Warning", cell) for n, cell in enumerate(cells))]
    as_table = "".join(f"| {name:<25} | {cell:<46} |\n" for name, cell in rows)
    as_json = document(one("Diagnostic", {"gpu_ids": "1", "status": "Fail", "warnings": message}))
    for output in (as_table, as_json):
        assert sorted((r.code, r.subject) for r in run(output)) == sorted(
            (f"dcgm.diag/{code}", "GPU 1") for code in codes
        )


@pytest.mark.parametrize("line", ["/bin/bash: libtinfo.so.6: no version information available", "[dgx01:7] Warning"])
def test_a_foreign_line_within_the_json_changes_nothing(line):
    assert statuses(run(json.dumps(PASSING, indent=1).replace("\n", f"\n{line}\n", 1))) == {"pass"}
