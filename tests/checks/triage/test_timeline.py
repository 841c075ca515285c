import re
import time

import pytest

from benchmarks.triage_accuracy import NOW
from rackvet.api import Evidence
from rackvet_checks.triage.events import parse_clocks
from tests.support.triage import GARBAGE, HUNG, MISSING, Case, incident, job_of, problems, roles, suspects

LOST = "NVRM: Xid (PCI:0000:5c:00): 79, GPU has fallen off the bus."
ECC = "NVRM: Xid (PCI:0000:14:00): 48, An uncorrectable double bit error (DBE) has been detected on GPU"
DEAD_LINK = "NVRM: Xid (PCI:0000:14:00): 74, NVLink: fatal error detected on link 6"
PAGE_FAULT = "NVRM: Xid (PCI:0000:2c:00): 31, pid=5120, name=python3, Ch 00000010, MMU Fault"
OOM = "Memory cgroup out of memory: Killed process 51877 (python3) total-vm:90211844kB"
MLX5 = "mlx5_core 0000:5b:00.0"


def ended():
    return Case(has_ended=True)


@pytest.mark.slow
@pytest.mark.parametrize("skewed", ["dgx01", "dgx03"])
@pytest.mark.parametrize("seconds", [90, -90])
def test_a_wrong_clock_does_not_change_which_fault_came_first(skewed, seconds):
    report = ended().log("dgx03", 300, LOST).log("dgx01", 290, ECC).clock_ahead(skewed, seconds).report()
    assert roles(report) == [("dgx03", "first"), ("dgx01", "fault")]
    assert [node for node, _ in suspects(report)] == ["dgx03", "dgx01"]
    assert [(row["node"], row["ahead"]) for row in report["clock_offsets"] if row["clock"] == "node"] == [
        (skewed, seconds)
    ]


@pytest.mark.parametrize(("skewed", "seconds"), [("dgx03", 1.5), ("dgx04", -1.5)])
def test_a_clock_that_is_off_by_more_than_a_login_took_does_not_swap_close_events(skewed, seconds):
    case = ended().log("dgx03", 300, LOST).log("dgx04", 299.5, ECC).clock_ahead(skewed, seconds)
    assert roles(case.report()) == [("dgx03", "first"), ("dgx04", "fault")]


def test_an_answer_that_was_heard_late_does_not_swap_close_events():
    case = ended().log("dgx03", 300, LOST).log("dgx01", 299.5, ECC).late("dgx03", 1.5)
    assert roles(case.report()) == [("dgx03", "first"), ("dgx01", "fault")]


def test_fallout_is_set_apart_even_if_it_was_logged_a_moment_earlier():
    report = ended().log("dgx01", 302, DEAD_LINK).log("dgx03", 300, LOST).log("dgx04", 200, PAGE_FAULT).report()
    assert roles(report) == [("dgx01", "fallout"), ("dgx03", "first"), ("dgx04", "fallout")]
    assert suspects(report) == [("dgx03", "GPU 3")]


@pytest.mark.parametrize(
    ("line", "kind", "subject"),
    [
        (OOM, "oom", None),
        ("nvidia-nvswitch1: SXid (PCI:0000:08:00.0): 20034, Fatal, Link 12", "sxid", "NVSwitch 0000:08:00.0"),
        ("nvidia 0000:5c:00.0: PCIe Bus Error: severity=Uncorrected (Fatal), type=x", "aer", "PCIe 0000:5c:00.0"),
        (f"{MLX5}: Port module event[error]: module 0, Cable error, High Temperature", "mlx5", "mlx5_5"),
        (f"{MLX5}: poll_health:717:(pid 0): device's health compromised - reached miss count", "mlx5", "mlx5_5"),
        (f"{MLX5} ibp91s0: Link down", "mlx5", "mlx5_5"),
        (f"{MLX5}: print_health_info:491:(pid 0): PCI slot is unavailable", "mlx5", "mlx5_5"),
        ("NVRM: GPU 0000:5c:00.0: RmInitAdapter failed! (0x24:0x72:1500)", "xid", "GPU 3"),
        ("NVRM: Xid (PCI:0000:5c:00): 45, pid=1, name=a, Ch 00000001 caused by previous Xid 149", "xid", "GPU 3"),
    ],
)
def test_each_kind_of_fault(line, kind, subject):
    report = ended().log("dgx02", 300, line).report()
    assert ([row["kind"] for row in report["timeline"]], suspects(report)) == ([kind], [("dgx02", subject)])


def test_a_failed_start_is_context_for_a_job_that_runs_on_that_gpu():
    report = Case().log("dgx02", 300, "NVRM: GPU 0000:5c:00.0: RmInitAdapter failed! (0x24:0x72:1500)").report()
    assert (roles(report), report["findings"]) == ([("dgx02", "context")], [])


@pytest.mark.slow
@pytest.mark.parametrize("where", [r"\A", r"(?=^end$)", r"(?<=\n)(?=\d)"])
def test_a_warning_in_the_output_of_triages_own_probes_changes_nothing(where):
    plain, warned = (ended().log("dgx02", 300, LOST).clock_ahead("dgx02", 90) for _ in range(2))
    for probe in ("gpu-sample", "host-sample", "clocks", "dcgm-dmon"):
        text = re.sub(where, "at least one library is deprecated\n", warned.output("dgx02", probe), flags=re.MULTILINE)
        warned.put("dgx02", probe, text)
    for key in ("results", "timeline", "clock_offsets"):
        assert warned.report()[key] == plain.report()[key]


def test_a_fault_of_the_application_is_first_but_names_no_suspect():
    report = ended().log("dgx02", 300, PAGE_FAULT).report()
    assert (roles(report), report["suspects"], report["verdict"]) == ([("dgx02", "first")], [], "warn")


def test_a_fault_that_most_nodes_had_is_no_one_nodes():
    report = ended().log("dgx01", 300, OOM).log("dgx02", 299, OOM).log("dgx04", 298, OOM).report()
    assert (report["suspects"], problems(report, "triage.timeline")) == ([], [(None, "warn")])


def test_what_a_running_job_survived_is_context():
    report = Case().log("dgx02", 300, OOM).log("dgx03", 200, f"{MLX5} ibp91s0: Link down").report()
    assert (roles(report), report["findings"]) == ([("dgx02", "context"), ("dgx03", "context")], [])


def test_an_oom_kill_in_a_job_that_stands_still_counts_only_if_a_rank_is_gone():
    case = Case(incident("job-hang")).log("dgx02", 300, OOM)
    assert case.report()["suspects"] == []
    assert suspects(case.gpu("dgx02", 6, busy=0, used=0).report()) == [("dgx02", None)]


def test_only_the_jobs_time_counts():
    case = ended().log("dgx01", 3400, ECC).log("dgx02", 1020, LOST).log("dgx03", 100, OOM)
    assert roles(case.report(job_of(state="FAILED", ended=1000))) == [("dgx02", "first")]


def test_the_errors_that_follow_a_dead_node_are_fallout():
    report = Case(incident("node-down")).log("dgx04", 250, DEAD_LINK).report()
    assert suspects(report) == [("dgx02", None)]
    assert {role for _, role in roles(report)} == {"fallout"}


def test_a_reboot_and_the_bmcs_reason_on_its_own_clock():
    def bmc_time(ago, between):
        return time.strftime(f"%m/%d/%Y{between}%H:%M:%S", time.gmtime(NOW - ago + 5000))

    log = f"begin\n   1 | {bmc_time(700, ' | ')} | Processor CPU0 | Thermal Trip | Asserted\n{bmc_time(0, ' ')}\nend\n"
    report = ended().booted("dgx02", 400).put("dgx02", "ipmi-sel", log).log("dgx03", 600, ECC).report()
    assert [(row["kind"], row["role"]) for row in report["timeline"]] == [
        ("bmc", "first"),
        ("xid", "fault"),
        ("reboot", "fault"),
    ]
    assert suspects(report)[0] == ("dgx02", "Processor CPU0")


def test_a_node_that_came_back_after_the_jobs_end():
    case = ended().booted("dgx02", 400)
    assert suspects(case.report(job_of(state="NODE_FAIL", ended=1000))) == [("dgx02", None)]
    assert problems(case.report(job_of(state="FAILED", ended=1000)), "triage.timeline") == [("dgx02", "unknown")]


@pytest.mark.parametrize("evidence", [HUNG, MISSING, GARBAGE, f"[Thu Jul  4 10:00:00 2024] {LOST}\n"])
def test_no_log_or_no_times_is_no_pass(evidence):
    assert problems(Case().put("dgx02", "kernel-log", evidence).report(), "triage.timeline") == [("dgx02", "unknown")]


def test_the_drift_of_the_logs_stamps_comes_from_the_journal():
    output = (
        "clock 5000000.5\n1000000.5 0\n__MONOTONIC_TIMESTAMP=1000020000000\n_SOURCE_MONOTONIC_TIMESTAMP=1000000000000\n"
    )
    clocks = parse_clocks(Evidence("", output))
    assert (clocks.booted, clocks.log_drift) == (4_000_000, pytest.approx(2e-5))


def test_the_first_fault_keeps_its_rank_when_its_gpu_has_a_second_failure():
    case = Case(incident("job-hang")).log("dgx03", 300, ECC).gpu("dgx03", 0, busy=0, used=0)
    assert suspects(case.log("dgx01", 200, ECC).report(job_of())) == [("dgx03", "GPU 0"), ("dgx01", "GPU 0")]


def test_an_xid_on_another_jobs_gpu_is_context():
    report = Case(incident("job-hang")).log("dgx02", 300, ECC).report(job_of(gpus=range(4, 8)))
    assert (roles(report), report["suspects"]) == ([("dgx02", "context")], [])


def test_a_boot_before_the_job_began_is_context():
    report = Case(incident("job-hang")).booted("dgx02", 2000).report()
    assert (roles(report), report["suspects"]) == ([("dgx02", "context")], [])


@pytest.mark.parametrize("line", [OOM, f"{MLX5} ibp91s0: Link down"])
def test_what_the_job_outlived_is_not_the_first_fault(line):
    case = ended().log("dgx01", 2900, line)
    assert case.report(job_of(state="FAILED", ended=200))["suspects"] == []
    assert roles(case.report(job_of(state="TIMEOUT", ended=200))) == [("dgx01", "first")]
    assert roles(case.log("dgx03", 300, LOST).report()) == [("dgx01", "context"), ("dgx03", "first")]


def test_a_hardware_fault_of_most_nodes_fails_the_cluster_unless_they_are_far_apart():
    together = Case(has_ended=True, nodes=3).log("dgx01", 300, ECC).log("dgx02", 290, ECC).report()
    assert (together["suspects"], problems(together, "triage.timeline")) == ([], [(None, "fail")])
    apart = Case(has_ended=True, nodes=3).log("dgx01", 3000, ECC).log("dgx02", 290, ECC).report()
    assert suspects(apart) == [("dgx01", "GPU 0"), ("dgx02", "GPU 0")]


def test_a_dead_node_says_more_than_an_earlier_oom_kill():
    report = Case(incident("node-down"), has_ended=True).log("dgx04", 600, OOM).report()
    assert suspects(report) == [("dgx02", None), ("dgx04", None)]
