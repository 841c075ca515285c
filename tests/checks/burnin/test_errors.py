import re
from dataclasses import replace

import pytest

from rackvet.api import LOST_LOGIN, Evidence
from rackvet_checks.burnin.errors import errors
from rackvet_checks.burnin.ready import ready
from rackvet_sim.cluster import Cluster
from tests.support.judging import PROFILES, collect, judge, only
from tests.support.required import capture
from tests.support.smi import report

HUNG = Evidence("", exit_status=None, timed_out=True)


def around(cluster, *faults):
    """A view from before and after these faults struck."""
    before = collect(ready, cluster.render("dgx01"))
    for fault in faults:
        cluster.plant("dgx01", fault)
    return replace(before, _evidence={**collect(errors, cluster.render("dgx01"))._evidence, **before._evidence})


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    return around(Cluster.create(tmp_path_factory.mktemp("cluster"), 1))


def changed(node, **outputs):
    given = {f"{name.replace('_', '-')}:after": output for name, output in outputs.items()}
    evidence = {key: Evidence("", it) if isinstance(it, str) else it for key, it in given.items()}
    return replace(node, _evidence={**node._evidence, **evidence}, _parsed={})


def test_old_errors_do_not_count(tmp_path):
    cluster = Cluster.create(tmp_path, 1)
    cluster.plant("dgx01", "pcie-errors")
    cluster.plant("dgx01", "xid-application")
    assert only(judge(errors, around(cluster))).status == "pass"


def test_each_kind_of_new_error_fails(tmp_path):
    faults = ("xid-79", "pcie-errors", "dimm-errors", "sxid-fatal", "ib-down")
    results = judge(errors, around(Cluster.create(tmp_path, 1), *faults))
    assert {result.status.value for result in results} == {"fail"}
    said = " ".join(result.summary for result in results)
    assert [kind for kind in ("Xid 79", "AER", "memory", "SXid", "GPU was lost", "its link") if kind not in said] == []


def test_a_node_that_stopped_answering_fails_unless_all_did(healthy):
    login = {LOST_LOGIN.key: Evidence("", "timed out", exit_status=255)}
    lost = replace(healthy, _evidence=healthy._evidence | login, _parsed={})
    result = only(judge(errors, lost))
    assert (result.status, result.summary) == ("fail", "the node stopped answering under load")
    assert {result.status.value for result in judge(errors, lost, replace(lost, name="dgx02"))} == {"unknown"}


def test_a_reboot_or_a_hung_driver_fails(healthy):
    assert (
        only(judge(errors, changed(healthy, boot_id="11111111-2222-4333-8444-555555555555\n"))).summary
        == "the node rebooted under load"
    )
    assert only(judge(errors, changed(healthy, nvidia_smi=HUNG))).summary == "the GPU driver hung under load"


@pytest.mark.parametrize(
    ("probe", "counter", "summary"),
    [
        ("nvidia-smi", r"(<dram_correctable>)\d+", "new corrected ECC errors under load"),
        ("nvlink-errors", r"(CRC Errors: )\d+", "new NVLink errors under load"),
        ("ib-sysfs", r"(mlx5_0/ports/1/counters/symbol_error:)\d+", "new link errors under load"),
    ],
)
def test_a_counter_that_rose_fails_unless_the_site_allows_that_much(healthy, probe, counter, summary):
    output = re.sub(counter, r"\g<1>900", healthy._evidence[probe].stdout, count=1)
    node = changed(healthy, **{probe: output})
    result = only(judge(errors, node))
    assert (result.status, result.summary, bool(result.subject)) == ("fail", summary, True)
    assert only(judge(errors, node, max_corrected=900)).status == "pass"


def test_an_uncorrected_error_is_never_allowed(healthy):
    node = changed(healthy, nvidia_smi=report({"ecc_errors/volatile/dram_uncorrectable": "1"}))
    assert only(judge(errors, node, max_corrected=900)).summary == "new uncorrected ECC errors under load"


@pytest.mark.parametrize("probe", ["kernel_log", "nvidia_smi", "nvlink_errors", "ib_sysfs"])
@pytest.mark.parametrize("output", ["", Evidence("", stderr="x: not found", exit_status=127)])
def test_a_reading_that_is_missing_is_unknown(healthy, probe, output):
    assert only(judge(errors, changed(healthy, **{probe: output}))).status == "unknown"


def test_a_gpu_with_no_nvlinks_in_view_blinds_neither_check(healthy):
    silent = {"nvidia-smi": capture("h200/nvidia-smi-q-x.xml"), "nvlink-errors": "", "nvlink-status": ""}
    evidence = {f"{name}{when}": Evidence("", text) for name, text in silent.items() for when in ("", ":after")}
    node = replace(healthy, profile=PROFILES["generic"], _evidence=healthy._evidence | evidence, _parsed={})
    assert [only(judge(check, node)).status for check in (ready, errors)] == ["pass", "pass"]


@pytest.mark.parametrize(
    "line",
    [
        "NVRM: GPU 0000:1b:00.0: RmInitAdapter failed! (0x24:0x72:1500)",
        "mlx5_core 0000:a1:00.0: poll_health:803:(pid 0): Fatal error 1 detected",
    ],
)
def test_a_drivers_fault_with_no_xid_fails(healthy, line):
    log = f"[    0.000000] Linux version 5.15.0\n[99999999.000000] {line}\n"
    result = only(judge(errors, changed(healthy, kernel_log=log)))
    assert (result.status, result.short_code) == ("fail", "logged")
