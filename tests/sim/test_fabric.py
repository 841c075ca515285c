"""The fabric runbook against the demo cluster, as a user runs it."""

import json
import subprocess

import pytest

from rackvet_sim import demo
from tests.support.commands import PROGRAM

pytestmark = pytest.mark.slow


def test_the_demo_fabric_from_healthy_to_a_dead_leaf():
    with demo.running(3, "dgx-h100", []) as running:

        def findings(*command):
            done = subprocess.run([PROGRAM, *command, "--format", "json"], env=running.environment, capture_output=True)
            report = json.loads(done.stdout)
            return sorted((found["code"], found["nodes"]) for found in report["findings"]), report

        def change(how, *faults):
            for node, _, fault in (fault.partition(":") for fault in faults):
                for name in running.cluster.names if node == "all" else [node]:
                    how(name, fault)

        assert findings("run", "fabric")[0] == []
        faults = ["dgx02:cables-swapped", "dgx03:optic-dim"]
        faults += [f"all:{fault}" for fault in ("uplink-lost", "uplink-narrow", "uplink-errors", "topology-stale")]
        change(running.cluster.plant, *faults)
        expected = [
            ("fabric.cabling/few-uplinks", "dgx[01-03]"),
            ("fabric.cabling/swapped", "dgx02"),
            ("fabric.errors/receive-errors", ""),
            ("fabric.links/narrow", ""),
            ("ib.optics/receive-power", "dgx03"),
            ("slurm.topology/mismatch", ""),
        ]
        assert findings("run", "fabric")[0] == expected
        assert findings("replay", "last")[0] == expected

        change(running.cluster.mend, *faults)
        change(running.cluster.plant, "all:leaf-dead")
        found, report = findings("run", "fabric")
        assert found == [("fabric.cabling/leaf-down", "dgx[01-03]")]
        assert sorted(gone["code"] for gone in report["cleared"]) == [code for code, _ in expected]
        found, report = findings("run", "audit", "--only", "ib.*")
        assert (found, report["findings"][0]["group"]["name"]) == ([("ib.ports/leaf-down", "dgx[01-03]")], "leaf1-4")
