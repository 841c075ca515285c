"""Measures the whole audit, and prints Markdown tables. docs/performance.md has the method.

Run all rows with `make bench`, or some at another size with `make bench ARGS='cpu unknown --nodes 64'`.
"""

import argparse
import os
import signal
import sys
import time
from contextlib import contextmanager
from dataclasses import replace

from playwright.sync_api import sync_playwright

from benchmarks import peers
from benchmarks.html_report import open_and_search
from benchmarks.lab import blind_answer, every_tenth_hung, record_audit, recorded_site, repeat_nightly, simulated_site
from benchmarks.limits import refusals
from benchmarks.measure import machine, measure, print_table
from rackvet.store.codec import pack_record
from rackvet.store.runs import load_run, save_run
from rackvet_sim.redfish import RedfishServer
from tests.support import browser
from tests.support.commands import PROGRAM

NO_BMC = ("--skip", "bmc.*")
TURNS = 5
_EXIT_CODES = {"pass": 0, "fail": 1, "unknown": 3}


class Bench:
    """Each row takes its largest number of nodes, and notes its runs and the figures that follow from them."""

    def __init__(self):
        self.script, self.answer = record_audit()
        self.costs = []
        self.figures = []
        self._healthy = {}

    def cpu(self, nodes=256):
        self._further_node("healthy", nodes, self.answer, "pass")

    def unknown(self, nodes=256):
        self._further_node("most checks unknown", nodes, blind_answer(self.script), "unknown")

    def others(self, nodes=256):
        ours = self._healthy_audit(nodes).cpu / nodes
        with recorded_site(nodes, self.answer) as site:
            clush = self._note("clush", nodes, peers.clush(site, self.script)).cpu / nodes
        with simulated_site(few := max(1, nodes // 16)) as site:
            playbook = self._note("Ansible playbook", few, peers.playbook(site, self.script)).cpu / few
        self._figure("CPU a node against clush", f"{clush / ours:.1f} times less")
        self._figure("CPU a node against the playbook", f"{playbook / ours:.0f} times less")

    def growth(self, nodes=1024):
        small, large = self._healthy_audit(few := nodes // 8), self._healthy_audit(nodes)
        ratio = large.cpu / nodes / (small.cpu / few)
        self._figure(f"CPU a node at {nodes:,} nodes against {few}", f"{ratio:.2f} times")
        self._figure(f"Peak memory at {nodes:,} nodes", f"{large.megabytes:.0f} MB")

    def bmc(self, nodes=128):
        with recorded_site(nodes, self.answer) as site, RedfishServer(site.cluster) as bmcs:
            without = self._note("rackvet, the first audit", nodes, audit(site, *NO_BMC))
            site.database.path.unlink()
            site.write_inventory(bmcs.host_vars)
            cost = self._note("rackvet, the first audit with Redfish BMCs", nodes, audit(site))
        added = f"{(cost.cpu - without.cpu) / nodes * 1000:.0f} ms more"
        self._figure(f"CPU a node for the BMC checks, at {nodes:,} nodes", added)

    def replay(self, nodes=4096):
        with simulated_site(2, faults=["xid-79"]) as site, sync_playwright() as playwright:
            site.rackvet("run", "audit", *NO_BMC, status=1)
            store_copies(site.database, nodes)
            cost = site.rackvet("replay", "last", "-o", page := site.folder / "report.html", status=1)
            assert f"on {nodes} nodes" in cost.output.replace(",", ""), cost.output
            tab = browser.launch(playwright).new_page()
            began = time.monotonic()
            open_and_search(tab, page)
            opening = time.monotonic() - began
        self._note("rackvet replay, to HTML", nodes, cost)
        measured = f"{cost.cpu:.0f} CPU s, {cost.megabytes:.0f} MB"
        self._figure(f"`replay` and the HTML report at {nodes:,} nodes", measured)
        self._figure("That page, opened, searched and drilled into", f"{opening:.1f} s")

    def hangs(self, nodes=256):
        with recorded_site(nodes, self.answer) as site:
            healthy = self._note("rackvet, the first audit", nodes, audit(site, *NO_BMC))
            with every_tenth_hung(site) as hung:
                cost = self._note(f"rackvet, {len(hung)} nodes hung", nodes, audit(site, *NO_BMC, unfit=hung))
        self._figure(f"{nodes:,} nodes of which 10% hang or never answer", f"{cost.wall - healthy.wall:.0f} s longer")

    def limits(self, nodes=None):
        costs = dict(refusals())
        self.costs += [(what, "", f"{cost.cpu:.2f}", "", f"{cost.megabytes:.0f}") for what, cost in costs.items()]
        cpu, megabytes = max(c.cpu for c in costs.values()), max(c.megabytes for c in costs.values())
        self._figure(f"The worst of {len(costs)} refusals past a limit", f"{cpu:.1f} CPU s, {megabytes:.0f} MB")

    def start(self, nodes=None):
        cpu = min(measure(PROGRAM, "--help").cpu for _ in range(5))
        self._figure("`rackvet --help`, the best of 5", f"{cpu:.2f} CPU s")

    def _further_node(self, case, nodes, answer, status):
        """The difference between a large fleet and a small one leaves out the start-up of both programs."""
        few = nodes // 8
        with audited_site(few, answer, status) as small, audited_site(nodes, answer, status) as large:
            # In turns, and the median of each, since a shared machine's speed drifts.
            turns = [
                [peers.floor(site, self.script) for site in (small, large)]
                + [audit(site, *NO_BMC, status=status) for site in (small, large)]
                for _ in range(TURNS)
            ]
        medians = [sorted(costs)[TURNS // 2] for costs in zip(*turns, strict=True)]
        floor, ours = (
            (self._note(what, nodes, large).cpu - self._note(what, few, small).cpu) / (nodes - few) * 1000
            for what, (small, large) in {f"bare paramiko, {case}": medians[:2], f"rackvet, {case}": medians[2:]}.items()
        )
        self._figure(
            f"CPU for a further node, {case}", f"{ours / floor:.1f} times the floor: {ours:.1f} ms against {floor:.1f}"
        )

    def _healthy_audit(self, nodes):
        if nodes not in self._healthy:
            with audited_site(nodes, self.answer) as site:
                self._healthy[nodes] = self._note("rackvet, healthy", nodes, audit(site, *NO_BMC))
        return self._healthy[nodes]

    def _note(self, what, nodes, cost):
        figures = (f"{cost.cpu:.1f}", f"{cost.cpu / nodes * 1000:,.1f}", f"{cost.megabytes:.0f}")
        self.costs.append((what, f"{nodes:,}", *figures))
        print(*self.costs[-1], sep=", ", file=sys.stderr)
        return cost

    def _figure(self, what, measured):
        self.figures.append((what, measured))


@contextmanager
def audited_site(size, answer, status="pass"):
    """With three weeks of nightly audits behind it, so that the checks have memories and trends to judge."""
    with recorded_site(size, answer) as site:
        audit(site, *NO_BMC, status=status)
        repeat_nightly(site.database)
        yield site


def audit(site, *options, status="pass", unfit=()):
    """The cost of a run, once the history shows that the unfit nodes failed and all others got `status`."""
    cost = site.rackvet("run", "audit", *options, status=_EXIT_CODES["fail" if unfit else status])
    statuses = load_run(site.database, "last").run.statuses
    assert statuses == {name: "fail" if name in unfit else status for name in site.cluster.names}, cost.output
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
    rows = ["cpu", "unknown", "others", "growth", "bmc", "replay", "hangs", "limits", "start"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"some of {', '.join(rows)}; by default all")
    parser.add_argument("--nodes", type=int, help="in place of the row's largest size; 16 or more")
    chosen = parser.parse_args()
    if wrong := set(chosen.rows) - set(rows):
        parser.error(f"there is no row {min(wrong)}")

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    began, bench = time.monotonic(), Bench()
    for row in chosen.rows or rows:
        getattr(bench, row)(*filter(None, [chosen.nodes]))
    print(f"{machine()}. {len(bench.script.probes)} probes and {len(bench.answer) / 1000:.0f} kB of output a node.\n")
    print(f"This took {time.monotonic() - began:.0f} s; the load average is now {os.getloadavg()[1]:.1f}.\n")
    print_table(("What", "Measured"), bench.figures)
    print_table(("Run", "Nodes", "CPU s", "CPU ms a node", "Peak MB"), bench.costs)


if __name__ == "__main__":
    main()
