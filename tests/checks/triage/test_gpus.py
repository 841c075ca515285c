import pytest

from benchmarks.triage_accuracy import NOW
from rackvet.api import Evidence
from rackvet_checks.triage.gpu_sample import FIELDS, parse_activity, parse_gpu_sample
from tests.support.required import capture
from tests.support.triage import GARBAGE, HUNG, MISSING, Case, incident, job_of, kinds, problems, suspects


@pytest.mark.slow
def test_a_healthy_job_has_no_finding():
    report = Case().report()
    assert (report["verdict"], report["findings"], report["suspects"], report["exclude"]) == ("pass", [], [], None)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("straggler", "clock stays below"),
        ("gpu-hot", "because of heat"),
        ("power-brake", "power brake"),
        ("power-capped", "low power limit"),
        ("pcie-narrow", "PCIe link is narrower"),
    ],
)
def test_a_slow_gpu_is_the_only_suspect(fault, reason):
    report = Case(incident(fault)).report()
    assert suspects(report) == [("dgx02", "GPU 3")]
    assert reason in report["suspects"][0]["reason"]
    assert "straggler" in kinds(report)
    marked = {(p["node"], p["subject"]) for metric in report["metrics"] for p in metric["points"] if p["outlier"]}
    assert marked == {("dgx02", "GPU 3")}


def test_the_slower_of_two_comes_first():
    report = Case(incident("gpu-hot", 1, strength=0.5), incident("power-brake", 4, strength=1)).report()
    assert suspects(report) == [("dgx04", "GPU 3"), ("dgx01", "GPU 3")]


def test_a_few_bad_readings_are_no_evidence():
    assert Case().gpu("dgx02", 5, readings=3, reasons="0x48", clock=345, busy=0, power=80).report()["findings"] == []


def test_the_idle_gpu_is_the_odd_one_while_the_others_spin():
    report = Case(incident("job-hang")).gpu("dgx03", 5, busy=0, power=75).report()
    assert suspects(report) == [("dgx03", "GPU 5")]


def test_a_gpu_whose_rank_has_gone_is_a_suspect():
    report = Case(incident("job-hang")).gpu("dgx03", 5, busy=0, used=0).report(job_of())
    assert suspects(report) == [("dgx03", "GPU 5")]


def test_gpus_outside_the_job_are_neither_peers_nor_suspects():
    case = Case().gpu("dgx02", 7, reasons="0x48", clock=345)
    assert suspects(case.report(job_of())) == [("dgx02", "GPU 7")]
    report = case.report(job_of(gpus=range(4)))
    assert report["findings"] == []
    assert len(report["metrics"][0]["points"]) == 16


def test_what_runs_after_the_job_has_ended_is_not_its_evidence():
    report = Case(incident("straggler")).report(job_of(state="COMPLETED", ended=600))
    assert (report["suspects"], kinds(report)) == ([], ["not-running"])


@pytest.mark.parametrize(
    "shape",
    [
        {"stages": ((1, 0.9), (1, 0.9), (1, 0.9), (0.4, 0.9)), "idles_between_batches": True},
        {"stages": ((1, 0.9), (0.9, 0.8), (0.8, 0.7), (0.4, 0.5)), "gpus_a_stage": 1},
        {"checkpoint": range(NOW - 5, NOW + 30)},
        {"checkpoint": range(NOW - 5, NOW + 30), "stages": ((1, 0.9), (0.9, 0.7)), "gpus_a_stage": 1},
    ],
    ids=["a light node", "a light GPU on each node", "a checkpoint", "a checkpoint of stages"],
)
def test_uneven_work_names_no_suspect(shape):
    assert Case(**shape).report()["suspects"] == []


def test_a_node_that_was_sampled_late_is_not_compared():
    report = Case().gpu("dgx02", 3, busy=0, power=80).late("dgx02", 30).report()
    assert (report["suspects"], problems(report, "triage.gpus")) == ([], [("dgx02", "unknown")])


def test_one_reading_or_a_gpu_without_figures_is_no_pass():
    once = Case().edit("dgx02", "gpu-sample", r"(?s)\nat .*", "\nend\n")
    for case in (once, Case().gpu("dgx02", 3, used="[Unknown Error]", clock="[Unknown Error]")):
        assert problems(case.report(), "triage.gpus") == [("dgx02", "unknown")]


@pytest.mark.parametrize("evidence", [HUNG, MISSING, GARBAGE, "at 5.00\nNo devices were found\nend\n"])
def test_no_sample_is_no_pass(evidence):
    report = Case().put("dgx02", "gpu-sample", evidence).report()
    assert (report["suspects"], problems(report, "triage.gpus")) == ([], [("dgx02", "unknown")])


def test_a_wedged_driver_is_one_finding():
    dropped = Evidence("", exit_status=None, timed_out=True, not_run="not run, because the gpu-sample probe hung")
    report = Case(incident("smi-hang")).put("dgx02", "gpu-sample", HUNG).put("dgx02", "nvidia-smi", dropped).report()
    assert [(s["node"], s["reason"], s["evidence"]) for s in report["suspects"]] == [("dgx02", "nvidia-smi hangs", [])]


def test_dcgm_is_optional():
    case = Case(incident("straggler"))
    for node in case.records:
        case.put(node, "dcgm-dmon", MISSING)
    assert suspects(case.report()) == [("dgx02", "GPU 3")]


def test_the_dmon_capture():
    figures = parse_activity(Evidence("", capture("dcgmi-other/dmon-t4.txt")))[0]
    peaks = {name: (len(values), round(max(values), 1)) for name, values in figures.items()}
    assert peaks == {"tensor_activity": (15, 88.5), "dram_activity": (15, 30.6)}


@pytest.mark.parametrize(("name", "utilisation"), [("h200-590-all-fields", 100), ("h100-590-mig-all-fields", None)])
def test_the_queried_fields_of_a_capture(name, utilisation):
    header, row = capture(f"nvidia-smi-csv/{name}.csv").splitlines()[:2]
    cells = {key.partition(" [")[0]: cell for key, cell in zip(header.split(", "), row.split(", "), strict=True)}
    wanted = (cells[field.replace("throttle", "event").replace(".sm", ".current.sm")] for field in FIELDS.split(","))
    bare = (cell.rpartition(" ")[0] if cell.endswith((" %", " MiB", " MHz", " W")) else cell for cell in wanted)
    (series,) = parse_gpu_sample(Evidence("", f"at 7.5\n{', '.join(bare)}\nend\n"))
    assert (series.readings[0].utilisation, series.readings[0].power_limit) == (utilisation, 700)
