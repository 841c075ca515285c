"""DCGM 4.x. Its diagnostics finish at once."""

import json
from typing import Any

from rackvet_sim.node import FAULTY_GPU, JOB_PID, Fault, SimNode

FAULTS = [Fault("dcgm-fail", "DCGM finds a corrupt InfoROM on a GPU", "dcgm.diag")]

VERSION = "4.2.3"
TESTS = (  # the first level that runs it, category and name
    (1, "Deployment", "software"),
    (2, "Hardware", "memory"),
    (2, "Integration", "pcie"),
    (3, "Hardware", "diagnostic"),
    (3, "Stress", "memory_bandwidth"),
    (3, "Stress", "targeted_stress"),
    (3, "Stress", "targeted_power"),
    (4, "Hardware", "pulse_test"),
    (4, "Stress", "memtest"),
)
ERRORS = {  # by fault: code, category, severity and text
    "dcgm-fail": (9, 15, 4, f"Inforom: the InfoROM of GPU {FAULTY_GPU} does not match its checksum."),
    "persistence-off": (29, 8, 5, f"Persistence Mode: it is disabled on GPU {FAULTY_GPU}."),
    "gpu-missing": (120, 15, 2, f"GPU {FAULTY_GPU} is no longer on the bus."),
    "fabric-manager-down": (108, 12, 1, f"Fabric Manager: GPU {FAULTY_GPU} has not been set up."),
}
ISOLATE = 2


def _test(node: SimNode, name: str) -> dict[str, Any]:
    """As DCGM does, one GPU's error fails the rows of all, even if it is only a warning."""
    keys = ("error_id", "error_category", "error_severity", "warning")
    errors = [error for fault, error in ERRORS.items() if node.has(fault) and name == "software"]
    status = "Fail" if errors else "Pass"
    results: list[dict[str, Any]] = [
        {"entity_group": "GPU", "entity_group_id": 1, "entity_id": gpu.index, "status": status} for gpu in node.gpus
    ]
    if errors:
        results[FAULTY_GPU]["warnings"] = [dict(zip(keys, error, strict=True)) for error in errors]
    return {"name": name, "results": results, "test_summary": {"status": status}}


def _report(node: SimNode, level: int) -> str:
    categories: dict[str, list[Any]] = {}
    for first_level, category, name in TESTS:
        if first_level <= level:
            categories.setdefault(category, []).append(_test(node, name))
    gpus = [{"device_id": node.model.gpu_pci_id, "entity_id": g.index, "serial_num": g.serial} for g in node.gpus]
    report = {
        "DCGM Diagnostic": {"test_categories": [{"category": c, "tests": tests} for c, tests in categories.items()]},
        "entity_groups": [{"entities": gpus, "entity_group": "GPU", "entity_group_id": 1}],
        "metadata": {"Driver Version Detected": node.driver, "version": VERSION},
    }
    return json.dumps(report, indent="\t", separators=(",", " : "), sort_keys=True) + "\n"


def install(node: SimNode) -> None:
    node.answer("dcgmi", "--version", f"\ndcgmi  version: {VERSION}\n")
    node.answer("dcgmi", "diag --help", "USAGE: dcgmi diag -r <diag> -j\n")
    if node.has("smi-hang"):
        node.hang("dcgmi", "diag *")
    elif node.has("driver-mismatch"):
        node.answer("dcgmi", "diag *", "Error: the embedded host engine could not start NVML.\n", status=248)
    else:
        severities = [error[2] for fault, error in ERRORS.items() if node.has(fault)]
        status = 205 if ISOLATE in severities else 226 if severities else 0
        for level in range(1, 5):
            node.answer("dcgmi", f"diag -r {level} -j", _report(node, level), status=status)
        users = "40211, python\n" if node.has("gpu-leftover") else f"{JOB_PID}, python3\n" * bool(node.job)
        node.answer("nvidia-smi", "--query-compute-apps=pid,process_name --format=csv,noheader", users)
