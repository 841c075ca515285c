"""Gives rackvet input far past each limit of docs/limits.md. It has to say so in under 2 s and 200 MB.

Run it with `make bench ARGS=limits`.
"""

import json
import tempfile
import zipfile
from pathlib import Path

from benchmarks.measure import measure
from rackvet.store.bundle import MAX_MEMBER, MAX_UNPACKED
from rackvet_sim.redfish import Reply
from tests.support.commands import PROGRAM
from tests.support.redfish import TreeServer

SYSTEMS = "/redfish/v1/Systems"
ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
DOUBLING = "".join(f"  v{n + 1}: ['{{{{ v{n} }}}}', '{{{{ v{n} }}}}']\n" for n in range(60))


def refusals():
    """What was given, and the cost of the run that refused it."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "config.yml").write_text("scheduler: none\n")
        environment = {"RACKVET_CONFIG": str(folder / "config.yml"), "RACKVET_STATE_DIR": str(folder / "state")}
        for what, arguments, status, words in (case for cases in KINDS for case in cases(folder)):
            cost = measure(PROGRAM, *arguments, status=status, environment=environment)
            assert words in cost.output, cost.output
            yield what, cost


def _written(path, text):
    path.write_text(text)
    return path


def _runbooks(folder):
    for what, text, words in (
        ("A runbook of 100 MB", "#" * 10**8, "limit of 256 KB"),
        ("A runbook nested 100,000 deep", "[" * 100_000, "limit of 32 levels"),
        ("A runbook of 100,000 values", f"[{'1,' * 100_000}]", "limit of 20,000 values"),
        ("A runbook whose aliases double 60 times", ALIASES, "limit of 20,000 values"),
        ("Variables that double 60 times", f"vars:\n  v0: [x]\n{DOUBLING}checks: [use: gpu.count]", "limit of 1 MB"),
    ):
        yield what, ["run", _written(folder / "book.yml", text), "--local", "--dry-run"], 2, words


def _nodes(folder):
    audit = ["run", "audit", "--dry-run"]
    yield "A node set of a billion", [*audit, "-w", "n[1-1000000000]"], 2, "limit of 65,536"
    ranged, aliased = _written(folder / "hosts.ini", "n[1:1000000000]"), _written(folder / "hosts.yml", ALIASES)
    yield "An inventory range of a billion", [*audit, "-i", ranged], 2, "limit of 65,536"
    yield "An inventory whose aliases double 60 times", [*audit, "-i", aliased], 2, "limit of 250,000"


def _probes(folder):
    runbook = _written(folder / "book.yml", "checks: [{id: flood, run: 'yes', expect: {contains: 'y'}}]")
    yield "A probe that prints for ever", ["run", runbook, "--local"], 3, "more than its limit"


def _bmcs(folder):
    for what, answer, words in (
        ("A Redfish collection with no last page", {"Members": [], "Members@odata.nextLink": SYSTEMS}, "20 pages"),
        ("A Redfish answer of 256 MB", Reply(200, b" " * 2**28), "larger than 16 MB"),
    ):
        with TreeServer(folder, {"/redfish/v1": {"Systems": {"@odata.id": SYSTEMS}}, SYSTEMS: answer}) as bmc:
            settings = _written(folder / "bmc.yml", json.dumps({"host_vars": bmc.host_vars("dgx01")}))
            yield what, ["run", "audit", "--local", "--only", "bmc.reachable", "--config", settings], 3, words


def _bundles(folder):
    for what, declared, words in (
        ("A bundle with a member of 256 MB", [2 * MAX_MEMBER], "past the limit"),
        ("That bundle, declaring 1 MB", [2**20], "damaged"),
        ("A bundle that declares 8 GB in all", [MAX_MEMBER] * (2 * MAX_UNPACKED // MAX_MEMBER), "past the limit"),
    ):
        with zipfile.ZipFile(folder / "bundle.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr("rackvet-bundle.json", b" " * 2 * MAX_MEMBER)
            for number in range(1, len(declared)):
                archive.writestr(f"evidence/{number}.json", "")
            for member, size in zip(archive.infolist(), declared, strict=True):
                member.file_size = size
        yield what, ["report", folder / "bundle.zip"], 2, words


KINDS = (_runbooks, _nodes, _probes, _bmcs, _bundles)
