import pytest

from tests.support.triage import MISSING, Case, incident, kinds, problems


@pytest.mark.parametrize(
    ("fault", "found", "figure"),
    [
        ("clock-ahead", ["compute-bound"], "of 700 W, tensor activity 5"),
        ("job-memory-bound", ["memory-bound"], "DRAM activity 7"),
        ("job-hang", ["hang"], "no traffic"),
        ("job-starved", ["starved"], "I/O wait"),
        ("job-on-ethernet", ["waiting", "ethernet"], "30 Gb/s a node"),
        ("job-memory-full", ["compute-bound", "memory-full"], "99% on"),
    ],
)
def test_the_kind_of_trouble_is_told_with_its_figures_and_blames_no_node(fault, found, figure):
    report = Case(incident(fault)).report()
    assert (kinds(report), report["suspects"]) == (found, [])
    assert figure in report["trouble"][-1]["summary"]
    assert problems(report, "triage.job") == ([] if found[-1].endswith("-bound") else [(None, "warn")])


def test_memory_bandwidth_is_told_without_dcgm_too():
    case = Case(incident("job-memory-bound"))
    for node in case.records:
        case.put(node, "dcgm-dmon", MISSING)
    assert "memory-bandwidth utilisation 80%" in case.report()["trouble"][0]["summary"]


def test_no_means_of_gpudirect():
    case = Case().edit("dgx02", "gpudirect-host", "^peermem=1\n", "").edit("dgx02", "nvidia-module", "Open ", "")
    assert "not in use on 1 of 4 nodes" in case.report()["trouble"][-1]["summary"]


@pytest.mark.parametrize(("nodes", "is_weak"), [(1, True), (2, True), (3, False)])
def test_few_peers(nodes, is_weak):
    assert ("weak-comparison" in kinds(Case(nodes=nodes).report())) == is_weak


def test_no_sample_is_no_verdict():
    case = Case()
    for node in case.records:
        case.put(node, "gpu-sample", MISSING)
    report = case.report()
    assert {result["status"] for result in report["results"] if result["check"] == "triage.job"} == {"skip"}
    assert (report["verdict"], report.get("trouble")) == ("unknown", None)
