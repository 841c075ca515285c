"""The gate's own cost: all that `rackvet gate` takes beyond the script that runs its probes. It fails at 0.5 s.

Run it with `python benchmarks/gate.py`. Both run on a simulated DGX H100, in turns, and the best of each counts.
"""

import os
import resource
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import yaml

from rackvet.collect.script import Script
from rackvet.config.settings import load_settings
from rackvet.engine.plan import open_runbook
from rackvet.engine.waves import probes_of
from rackvet.model.node import Node
from rackvet_sim.cluster import Cluster, declared

ROUNDS = 7
TARGET_SECONDS = 0.5


def timed(command, environment, script=b""):
    """CPU and wall seconds, and the output."""
    used, began = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    output = subprocess.run(command, env=environment, input=script, stdout=subprocess.PIPE, check=True).stdout
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used, time.perf_counter() - began, output


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        simulated = Cluster.create(folder, 1).render("dgx01")
        settings = folder / "config.yml"
        site = {"host_vars": {"rackvet_sysroot": str(simulated.sysroot)}, "vars": declared(), "sudo": False}
        settings.write_text(yaml.safe_dump(site))
        node = Node("dgx01", sysroot=str(simulated.sysroot))
        probes = probes_of(open_runbook("preflight", load_settings(settings), {}).steps, node)
        # Bytecode is cached, as pip leaves it.
        environment = {"PATH": simulated.environment["PATH"], "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
        commands = {
            "gate": (
                [Path(sysconfig.get_path("scripts"), "rackvet"), "gate", "--budget=1m", "--config", settings],
                b"",
            ),
            "probes": (["/bin/sh", "-s"], Script(node, probes, sudo=False).text),
            "bare Python": ([sys.executable, "-c", ""], b""),
        }
        runs = {label: [] for label in commands}
        for _ in range(ROUNDS):
            for label, (command, script) in commands.items():
                runs[label].append(timed(command, environment, script))

    if wrong := [output for *_, output in runs["gate"] if not output.startswith(b"rackvet gate: pass")]:
        sys.exit(f"the gate did not pass the healthy node: {wrong[0].decode()}")
    best = {label: [min(run[column] for run in found) for column in (0, 1)] for label, found in runs.items()}
    best["gate beyond probes"] = [gate - probes for gate, probes in zip(best["gate"], best["probes"], strict=True)]
    for label, (cpu, wall) in best.items():
        print(f"{label:<20}{cpu:6.2f} CPU s {wall:6.2f} s")
    own = best["gate beyond probes"][0]
    print(
        f"{own / best['bare Python'][0]:.0f}x a bare Python; target {TARGET_SECONDS} s; load {os.getloadavg()[0]:.1f}"
    )
    return own >= TARGET_SECONDS


if __name__ == "__main__":
    sys.exit(main())
