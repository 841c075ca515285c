"""What nccl-tests prints, and what NCCL's own log says of the network."""

import math
import re
from dataclasses import dataclass, field

from rackvet.api import Blind, Evidence

_COLLECTIVE = re.compile(r"# Collective test starting: (\w+)_perf")
_RANK = re.compile(r"#\s+Rank +\d+ .*? on +(\S+) device")
# The columns before these vary: size, count, type and perhaps redop and root. Then time, algbw, busbw, wrong; twice.
_HALF = r" +[\d.e+]+ +(\d+\.\d+) +(\d+\.\d+) +(N/A|[\d.e+-]+)"
_ROW = re.compile(rf" *(\d+) +\d+ +[a-z]\w*(?: +[a-z]+)?(?: +-?\d+)?{_HALF}{_HALF}(?: |$)")
_OUT_OF_BOUNDS = re.compile(r"# Out of bounds values *: (\d+) (?:OK|FAILED)")
_FAILURE = re.compile(r"(\S+): Test (?:NCCL|CUDA) failure \S+ '(.*?)(?: / )?'")
_CHANNEL = re.compile(r"NCCL INFO [^\n]{0,120}? via NET/(\w+)/\d+(?:\(\d+\))?(/GDRDMA)?[\w/()]*(?=[ \t\r]*\n)")
_WARNING = re.compile(r"NCCL WARN (.{1,200})")


@dataclass(frozen=True)
class Row:
    size: int  # bytes
    algbw: float  # GB/s, out of place
    busbw: float
    checked: bool  # whether the values were validated


@dataclass
class NcclRun:
    """One run of one collective."""

    collective: str | None = None
    hosts: list[str] = field(default_factory=list)  # one for each rank
    rows: list[Row] = field(default_factory=list)
    wrong: int | None = None  # None until the run has given its verdict
    average: float | None = None  # of all sizes, so no measure of the hardware
    failures: list[tuple[str, str]] = field(default_factory=list)  # the host that reported it, and the error

    @property
    def finished(self) -> bool:
        return bool(self.rows) and self.wrong is not None and self.average is not None

    @property
    def largest(self) -> Row:
        return max(self.rows, key=lambda row: row.size)

    @property
    def name(self) -> str:
        """Older builds do not print it, but an all-reduce has its own ratio of bus to algorithm bandwidth."""
        if self.collective or not (self.rows and self.hosts):
            return self.collective or "collective"
        expected = self.largest.algbw * 2 * (1 - 1 / len(self.hosts))
        return "all_reduce" if math.isclose(self.largest.busbw, expected, rel_tol=0.02) else "collective"


def parse_nccl_tests(evidence: Evidence) -> list[NcclRun]:
    """At least one run. One that failed or hung is not `finished`, and may have no error text."""
    runs: list[NcclRun] = []
    collective = None
    for line in evidence.stdout.rpartition("\n")[0].splitlines():  # an unfinished line may have lost digits
        if named := _COLLECTIVE.match(line):
            collective = named[1]
            runs.append(NcclRun(collective))
        elif line.startswith("# nThread"):
            if not collective:
                runs.append(NcclRun())
            collective = None
        elif failure := "failure" in line and _FAILURE.match(line):
            runs = runs or [NcclRun()]
            runs[-1].failures.append((failure[1], failure[2]))
        elif runs:
            _add_line(runs[-1], line)
    if not runs:
        raise Blind("the output holds no run of nccl-tests", "It has to be the whole output of: all_reduce_perf")
    return runs


def _add_line(run: NcclRun, line: str) -> None:
    if row := _ROW.match(line):
        run.rows.append(Row(int(row[1]), float(row[2]), float(row[3]), checked=row[4] != "N/A"))
    elif rank := _RANK.match(line):
        run.hosts.append(rank[1])
    elif verdict := _OUT_OF_BOUNDS.match(line):
        run.wrong = int(verdict[1])
    elif average := re.match(r"# Avg bus bandwidth *: (\d[\d.]*)", line):
        run.average = float(average[1])


@dataclass(frozen=True)
class NcclLog:
    networks: frozenset[str]  # IB, IBext, Socket...; none in a run on one node
    channels: int  # between nodes
    gdrdma_channels: int
    warnings: tuple[str, ...]

    @property
    def uses_gdrdma(self) -> bool | None:
        """None if the log shows no channel between nodes."""
        return self.gdrdma_channels == self.channels if self.channels else None


def parse_nccl_log(text: str) -> NcclLog:
    """Of NCCL_DEBUG=INFO. A channel's line that other output has cut into is left out."""
    channels = _CHANNEL.findall(text)
    direct = sum(bool(gdrdma) for _, gdrdma in channels)
    warnings = tuple(dict.fromkeys(_WARNING.findall(text)))
    return NcclLog(frozenset(network for network, _ in channels), len(channels), direct, warnings)
