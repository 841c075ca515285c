import json

import pytest

from rackvet.api import Evidence
from rackvet.testing import run_check
from rackvet_checks.infiniband.optics import optics
from rackvet_sim.cluster import Cluster
from tests.support.judging import collect, judge
from tests.support.required import capture

COUNTERS, MODULE = "Physical Counters and BER Info", "Module Info"


@pytest.mark.parametrize(
    ("name", "status", "codes"),
    [
        ("cx7-400g-healthy", "pass", []),
        ("cx7-400g-fec-histogram", "pass", []),
        ("derived-module-faults", "fail", ["module-fault"]),
        ("derived-na-fields", "unknown", ["no-evidence"]),
        ("cx7-pcie-eye", "unknown", ["not-recognised"]),
    ],
)
def test_real_reports(name, status, codes):
    verdict = run_check(optics, capture(f"mlxlink/{name}.json"))
    assert (verdict.status, verdict.codes) == (status, codes)


@pytest.mark.parametrize(
    ("section", "values", "status", "code"),
    [
        (MODULE, {"Temperature [C]": "76 [-10..80]"}, "warn", "temperature"),
        (MODULE, {"Temperature [C]": "71 [-5..70]"}, "fail", "temperature"),
        (MODULE, {"Rx Power Current [dBm]": "1.0,-12.5,1.0,1.0 [-9.914..6.999]"}, "fail", "receive-power"),
        (MODULE, {"Tx Power Current [dBm]": "1.0,-6.5,1.0,1.0 [-6.904..6.999]"}, "warn", "transmit-power"),
        (COUNTERS, {"Effective Physical BER": "2E-8", "Effective Physical Errors": "99999"}, "fail", "effective-ber"),
        (COUNTERS, {"Symbol BER": "3E-14", "Symbol Errors": "40"}, "warn", "symbol-ber"),
    ],
)
def test_a_fault_names_the_serial(section, values, status, code):
    report = json.loads(capture("mlxlink/cx7-400g-healthy.json"))
    report["result"]["output"][section] |= values
    verdict = run_check(optics, json.dumps(report))
    assert (verdict.status, verdict.codes, verdict.results[0].part) == (status, [code], "S00XXX000000")
    assert "S00XXX000000" in verdict.results[0].observed


@pytest.mark.parametrize(
    ("output", "status"),
    [
        (Evidence("", timed_out=True), "unknown"),
        ("garbage", "unknown"),
        ("mlx5_0 rackvet: sudo refused: mlxlink\nend\n", "unknown"),
        (Evidence("", stderr="mlxlink: not found", exit_status=127), "skip"),
    ],
)
def test_blind(output, status):
    assert run_check(optics, output).status == status


def test_the_probe_on_a_simulated_node(tmp_path):
    cluster = Cluster.create(tmp_path, 1)
    for fault in ("optic-dim", "optic-hot", "optic-noisy"):
        cluster.plant("dgx01", fault)
    found = {(r.short_code, r.subject) for r in judge(optics, collect(optics, cluster.render("dgx01")))}
    assert found == {(code, "mlx5_5") for code in ("receive-power", "temperature", "effective-ber")}
