"""Measures the whole audit against its targets, and prints Markdown tables. docs/performance.md has the method.

Run all rows with `make bench`, or one at another size with `make bench ARGS='cpu --nodes 32'`.
"""

import argparse
import os
import signal
import sys
import time
from dataclasses import replace

from playwright.sync_api import sync_playwright

from benchmarks import peers
from benchmarks.html_report import open_and_search
from benchmarks.lab import every_tenth_hung, record_audit, recorded_site, simulated_site
from benchmarks.limits import refusals
from benchmarks.measure import machine, measure, print_table
from rackvet.collect.transport import SILENCE_SECONDS
from rackvet.store.codec import pack_record
from rackvet.store.database import Database
from rackvet.store.runs import load_run, save_run
from rackvet_sim.redfish import RedfishServer
from tests.support import browser
from tests.support.commands import PROGRAM

NO_BMC = ("--skip", "bmc.*")


class Bench:
    """Each row takes its largest number of nodes, and notes what it measured and how that meets its targets."""

    def __init__(self):
        self.script, self.answer = record_audit()
        self.costs = []
        self.targets = []
        self._healthy = {}

    def cpu(self, nodes=256):
        with recorded_site(nodes, self.answer) as site:
            # In turns, and the median of each, since a shared machine's speed drifts.
            turns = [(peers.floor(site, self.script), audit(site, *NO_BMC)) for _ in range(3)]
            floor, ours = (sorted(costs)[1] for costs in zip(*turns, strict=True))
            self._note("bare paramiko (the floor)", nodes, floor)
            self._healthy[nodes] = self._note("rackvet", nodes, ours)
            clush = self._note("clush", nodes, peers.clush(site, self.script))
        with simulated_site(few := max(1, nodes // 16)) as site:
            playbook = self._note("Ansible playbook", few, peers.playbook(site, self.script))
        what = f"Controller CPU a node, at {nodes:,} nodes"
        over, under = ours.cpu / floor.cpu, playbook.cpu / few / (ours.cpu / nodes)
        self._target(what, "at most 3 times the floor", f"{over:.2f} times", over <= 3)
        self._target(what, "at least 40 times less than the playbook", f"{under:.0f} times less", under >= 40)
        self.targets.append((what, "none against clush", f"{clush.cpu / ours.cpu:.1f} times less", ""))

    def growth(self, nodes=1024):
        small, large = self._healthy_audit(few := nodes // 8), self._healthy_audit(nodes)
        ratio = large.cpu / nodes / (small.cpu / few)
        self._target(
            f"CPU a node at {nodes:,} nodes against {few}", "at most 1.2 times", f"{ratio:.2f} times", ratio <= 1.2
        )
        self._target(
            f"Peak memory at {nodes:,} nodes", "at most 300 MB", f"{large.megabytes:.0f} MB", large.megabytes <= 300
        )

    def bmc(self, nodes=128):
        without = self._healthy_audit(nodes)
        with recorded_site(nodes, self.answer) as site, RedfishServer(site.cluster) as bmcs:
            site.write_inventory(bmcs.host_vars)
            cost = self._note("rackvet, with Redfish BMCs", nodes, audit(site))
        added = f"{(cost.cpu - without.cpu) / nodes * 1000:.0f} ms more"
        self.targets.append((f"CPU a node for the BMC checks, at {nodes:,} nodes", "none", added, ""))

    def replay(self, nodes=4096):
        with simulated_site(2, faults=["xid-79"]) as site, sync_playwright() as playwright:
            site.rackvet("run", "audit", *NO_BMC, status=1)
            store_copies(Database(site.folder / "state"), nodes)
            cost = site.rackvet("replay", "last", "-o", page := site.folder / "report.html", status=1)
            assert f"on {nodes} nodes" in cost.output.replace(",", ""), cost.output
            tab = browser.launch(playwright).new_page()
            began = time.monotonic()
            open_and_search(tab, page)
            opening = time.monotonic() - began
        self._note("rackvet replay, to HTML", nodes, cost)
        what, measured = (
            f"`replay` and the HTML report at {nodes:,} nodes",
            f"{cost.wall:.0f} s, {cost.megabytes:.0f} MB",
        )
        self._target(what, "under 60 s and 1 GB", measured, cost.wall < 60 and cost.megabytes < 1000)
        self._target("That page, opened, searched and drilled into", "within 3 s", f"{opening:.1f} s", opening < 3)

    def hangs(self, nodes=256):
        healthy = self._healthy_audit(nodes)
        with recorded_site(nodes, self.answer) as site, every_tenth_hung(site) as hung:
            cost = self._note(f"rackvet, {len(hung)} nodes hung", nodes, audit(site, *NO_BMC, unfit=hung))
        longer, deadline = cost.wall - healthy.wall, self.script.seconds + SILENCE_SECONDS
        self._target(
            f"{nodes:,} nodes of which 10% hang or never answer",
            f"at most one node deadline ({deadline:.0f} s) longer than all healthy",
            f"{longer:.0f} s longer",
            longer <= deadline,
        )

    def limits(self, nodes=None):
        costs = dict(refusals())
        self.costs += [
            (what, "", f"{c.cpu:.2f}", "", f"{c.wall:.2f}", f"{c.megabytes:.0f}") for what, c in costs.items()
        ]
        wall, megabytes = max(c.wall for c in costs.values()), max(c.megabytes for c in costs.values())
        measured, is_met = f"{wall:.1f} s, {megabytes:.0f} MB", wall < 2 and megabytes < 200
        self._target(f"The worst of {len(costs)} refusals past a limit", "under 2 s and 200 MB", measured, is_met)

    def start(self, nodes=None):
        wall = min(measure(PROGRAM, "--help").wall for _ in range(5))
        self.targets.append(("`rackvet --help`, the best of 5", "none", f"{wall:.2f} s", ""))

    def _healthy_audit(self, nodes):
        if nodes not in self._healthy:
            with recorded_site(nodes, self.answer) as site:
                self._healthy[nodes] = self._note("rackvet", nodes, audit(site, *NO_BMC))
        return self._healthy[nodes]

    def _note(self, what, nodes, cost):
        figures = (f"{cost.cpu:.1f}", f"{cost.cpu / nodes * 1000:,.1f}", f"{cost.wall:.1f}", f"{cost.megabytes:.0f}")
        self.costs.append((what, f"{nodes:,}", *figures))
        print(*self.costs[-1], sep=", ", file=sys.stderr)
        return cost

    def _target(self, what, target, measured, is_met):
        self.targets.append((what, target, measured, "met" if is_met else "**missed**"))


def audit(site, *options, unfit=()):
    """The cost of a run, once the history shows that it told the unfit nodes from the others."""
    cost = site.rackvet("run", "audit", *options, status=1 if unfit else 0)
    statuses = load_run(Database(site.folder / "state"), "last").run.statuses
    assert statuses == {name: "fail" if name in unfit else "pass" for name in site.cluster.names}, cost.output
    return cost


def store_copies(database, size):
    """A run of many nodes from the last one, of a sick and a healthy node. One in a hundred is the sick one."""
    last = load_run(database, "last")
    sick, healthy = last.run.profiles
    sources = {f"dgx{number:04}": healthy if number % 100 != 7 else sick for number in range(1, size + 1)}
    packed = {name: pack_record(last.record(name), last.plan.commands) for name in (sick, healthy)}
    run = replace(
        last.run,
        id="copies",
        profiles={node: last.run.profiles[source] for node, source in sources.items()},
        results=tuple(replace(r, node=node) for r in last.run.results for node in sources if sources[node] == r.node),
    )
    save_run(database, run, last.plan, {node: packed[source] for node, source in sources.items()}, {}, 86400)


def main():
    rows = ["cpu", "growth", "bmc", "replay", "hangs", "limits", "start"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row", nargs="?", choices=rows)
    parser.add_argument("--nodes", type=int, help="in place of the row's largest size; 16 or more")
    chosen = parser.parse_args()

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    began, bench = time.monotonic(), Bench()
    for row in [chosen.row] if chosen.row else rows:
        getattr(bench, row)(*filter(None, [chosen.nodes]))
    print(f"{machine()}. {len(bench.script.probes)} probes and {len(bench.answer) / 1000:.0f} kB of output a node.\n")
    print(f"This took {time.monotonic() - began:.0f} s; the load average is now {os.getloadavg()[1]:.1f}.\n")
    print_table(("What", "Target", "Measured", ""), bench.targets)
    print_table(("Run", "Nodes", "CPU s", "CPU ms a node", "Wall s", "Peak MB"), bench.costs)


if __name__ == "__main__":
    main()
