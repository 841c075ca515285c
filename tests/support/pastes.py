"""Our own samples of pasted output, and `rackvet inspect` on many texts in one call."""

from tests.support.commands import rackvet
from tests.support.required import CHECKOUT

DATA = CHECKOUT / "tests" / "data"
TABLE, IBSTAT, DCGM, LINKS, ROWS = (
    (DATA / "cases" / f"{name}.txt").read_text()
    for name in ("nvidia-smi-table", "ibstat-healthy", "dcgm-table-gpu2-fails", "nvlink-shortened", "nccl-rows-only")
)
QUERY = (DATA / "h200" / "nvidia-smi-q.txt").read_text()
XID = "[  912.100000] NVRM: Xid (PCI:0000:5c:00): 79, GPU has fallen off the bus.\n"


def inspected(*arguments):
    done = rackvet("inspect", *arguments, "--format", "json")
    assert not done.err
    assert done.code == {"fail": 1, "unknown": 3}.get(done.json["verdict"], 0)
    return done.json


def pasted(folder, text, *options):
    (folder / "paste").write_bytes(text.encode())
    return inspected(folder / "paste", *options)


def problems(report, node=None):
    results = (result for result in report["results"] if node in (None, result["node"]))
    return {(r["status"], r["code"], r["subject"]) for r in results if r["status"] not in ("pass", "skip")}


def passes(report):
    return {result["check"] for result in report["results"] if result["status"] == "pass"}
