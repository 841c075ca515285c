"""What the saved output of a job or of ib_write_bw says of the network."""

import json
import re
from collections import Counter, defaultdict

from rackvet.api import Action, Blind, Evidence, Form, NodeView, Outcomes, check, ok, on_node, warn
from rackvet_checks.burnin.ib_bandwidth import FLOOR_SHARE
from rackvet_checks.burnin.perftest import parse_write_bw
from rackvet_checks.common.reporter import Reporter
from rackvet_checks.load.nccl_output import parse_nccl_log
from rackvet_checks.sources.saved import saved_probe

ENOUGH_CHANNELS = 200_000  # NCCL sets its channels up at the start, and later ones repeat them
_BROKE = re.compile(r"Completion with error.{0,80}|Failed to complete run_iter\w*|Port number \d+ state is Down")
_WRITER = re.compile(r"([\w.-]{1,64}):\d+:\d+ \[\d+\] $")


class ChannelDigest:
    """Counts the channels between nodes, and those with GPUDirect RDMA, by host and network."""

    def __init__(self) -> None:
        self._counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self._seen = 0

    def feed(self, file: str, lines: str) -> None:
        end = 0
        while self._seen < ENOUGH_CHANNELS and (at := lines.find(" via NET/", end)) >= 0:
            self._seen += 1
            end = lines.find("\n", at, at + 200) + 1 or at + 200
            start = lines.rfind("NCCL INFO ", max(at - 140, 0), at)
            log = parse_nccl_log(lines[start:end] if start >= 0 else "")
            for network in log.networks:
                host = _WRITER.search(lines[max(start - 100, 0) : start])
                self._counts[host[1] if host else "", network].update(all=log.channels, direct=log.gdrdma_channels)

    def text(self) -> str:
        rows = [[host, network, count["all"], count["direct"]] for (host, network), count in self._counts.items()]
        return json.dumps({"channels": rows}) if rows else ""


def parse_channels(evidence: Evidence) -> list[tuple[str, str, int, int]]:
    rows = json.loads(evidence.stdout)["channels"]
    return [(str(host), str(network), int(count), int(direct)) for host, network, count, direct in rows]


NCCL_LOG = saved_probe(
    "nccl-log", Form("NCCL_DEBUG=INFO JOB", r".*NCCL INFO ", scattered=True, digest=ChannelDigest), parse_channels
)


@check("nccl.transport", probes=[NCCL_LOG])
def transport(node: NodeView) -> Outcomes:
    """A job's traffic between nodes went over RDMA, straight from GPU memory.

    Only `rackvet inspect` runs this, on a log written with NCCL_DEBUG=INFO. It warns of hosts whose channels use TCP
    sockets [sockets], and of those with no channel that uses GPUDirect RDMA [no-gdrdma]. Some channels without it are
    healthy, since not every GPU is near an adapter.
    """
    rows = node.read(NCCL_LOG)
    sockets = sorted({host for host, network, _, _ in rows if "Socket" in network})
    direct = {host for host, _, _, count in rows if count}
    networks = ", ".join(sorted({network for _, network, _, _ in rows}))
    counted = f"{sum(row[3] for row in rows):,} of {sum(row[2] for row in rows):,} channels over {networks} use GDRDMA"
    for code, hosts, summary, advice in (
        (
            "sockets",
            sockets,
            "NCCL used TCP sockets between nodes, not RDMA",
            "If the nodes have InfiniBand or RoCE, look at NCCL_IB_DISABLE, NCCL_IB_HCA and NCCL_NET, and at whether "
            "the container has the RDMA devices and libibverbs.",
        ),
        (
            "no-gdrdma",
            sorted({row[0] for row in rows} - direct - {*sockets} - ({""} if direct else set())),
            "NCCL did not use GPUDirect RDMA",
            "Traffic is copied through host memory, which slows the job. Check nvidia_peermem or DMA-BUF, and "
            "NCCL_NET_GDR_LEVEL. `rackvet run audit --only gpudirect.rdma` looks at the nodes.",
        ),
    ):
        if hosts:
            where = ", ".join(filter(None, hosts[:8])) + (f" and {len(hosts) - 8:,} more" if hosts[8:] else "")
            observed = f"{counted}; on {where}".removesuffix("; on ")
            yield warn(summary, code=code, action=Action.FIX_CONFIG, observed=observed, advice=advice)
    yield ok("NCCL used GPUDirect RDMA between nodes", observed=counted)


def parse_saved_write_bw(evidence: Evidence) -> tuple[float | None, str | None]:
    """The speed in Gb/s, and the error if the link broke."""
    gbps, broke = parse_write_bw(evidence.stdout), _BROKE.search(evidence.stdout)
    if not broke and "Failed to exchange data between server and clients" in evidence.stdout:
        raise Blind("the other end of ib_write_bw left before the end", "Give the output of that end too.")
    if gbps is None and not broke:
        raise Blind("ib_write_bw printed no result")
    return gbps, broke[0] if broke else None


WRITE_BW = saved_probe(
    "ib-write-bw",
    Form("ib_write_bw", r"RDMA_Write BW Test|#bytes +#iterations +BW peak|Completion with error at", r"ib_write_bw\b"),
    parse_saved_write_bw,
)


@check("ib.write_bw", probes=[WRITE_BW])
def write_bw(node: NodeView) -> Outcomes:
    """A saved run of ib_write_bw finished, at the speed of a compute port.

    Only `rackvet inspect` runs this. A transfer that ended with an error, or whose port is down, fails [broke]. An
    average at the largest size that is under the profile's ib_write_floor, or else 90% of its compute_rate, only warns
    [slow], since the run's options and port are not known. With no profile it gives the speed, and judges only that
    data moved.
    """
    gbps, error = node.read(WRITE_BW)
    floor = node.profile["ib_write_floor"] or FLOOR_SHARE * (node.profile["compute_rate"] or 0)
    speed = f"{gbps or 0:g} Gb/s"
    advice = "Read both ends' ports and their counters. `rackvet run burn-in` tests each rail in a known way."
    report = Reporter(Action.CHECK_FABRIC, command=on_node("ibstat"))
    if error:
        yield report.fail("broke", "ib_write_bw ended with an error", advice, observed=error)
    elif not gbps or gbps < floor:
        expected = f"at least {floor:g} Gb/s" if floor else None
        yield report.warn("slow", "ib_write_bw is slow", advice, observed=speed, expected=expected)
    yield ok("ib_write_bw finished" + ("" if floor else "; with no profile, no floor applies"), observed=speed)
