"""What nccl-tests prints, and what NCCL's own log says of the network."""

import math
import re
from dataclasses import dataclass, field

from rackvet.api import Blind, Evidence

_COLLECTIVE = re.compile(r"# Collective test starting: (\w+)_perf")
_RANK = re.compile(r"#\s+Rank +\d+ .*? on +(\S+) device")
# A row starts with size, count, type and perhaps redop. Its figures are perhaps root, and then groups of four: time,
# algbw, busbw and wrong. A figure that outgrows its column loses its decimals, and then turns to an exponent.
_ROW_START = re.compile(r" *(\d+) +\d+ +[a-z]\w*(?: +[a-z]+)?")
_FIGURES = re.compile(r"(?: +(?:-?\d+(?:\.\d+)?(?:e[+-]\d+)?|N/A|inf|-?nan)(?![\d.-]))*")
_START = re.compile(r"(?:# )?nThread ")
_OUT_OF_BOUNDS = re.compile(r"#? *Out of bounds values *: (\d+) (?:OK|FAILED)")
_AVERAGE = re.compile(r"#? *Avg bus bandwidth *: (\d[\d.]*(?:e[+-]\d+)?|inf|-?nan)")
_FAILURE = re.compile(r"(?:(\S{1,255}): )?Test (?:NCCL|CUDA) failure \S+ '(.*?)(?: / )?(?:'|$)")
_TIMEOUT = re.compile(r"(?:(\S{1,255}): )?(Test timeout \(\d+s\))")
MPI_TAG = r"\[\d+,\d+\]<std(?:out|err)>:"  # of mpirun --tag-output, also between the pieces of a row
_CUDA_FAILURE = re.compile(r":\d+:\d+ \[(\d+)\] .{0,200}?NCCL WARN C(?:uda|UDA) failure")
_CHANNEL = re.compile(
    r"NCCL INFO [^\n]{0,120}? via NET/([\w .+-]{1,60})/\d+(?:\(\d+\))?(/GDRDMA)?[\w/()]*(?=[ \t\r]*\n)"
)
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
    wrong: int | None = None  # None until the run has given its verdict, or a row has wrong values
    has_ended: bool = False
    # Of all sizes, so no measure of the hardware. Nothing is judged by it, since a paste may end within its digits.
    average: float | None = field(default=None, compare=False)
    failures: list[tuple[str, str]] = field(default_factory=list)  # the host that reported it, and the error
    failed_gpus: set[int] = field(default_factory=set)  # on which, by NCCL's log, a CUDA call failed
    open_row: int | None = None  # the size in a row whose figures are still to come

    @property
    def finished(self) -> bool:
        return bool(self.rows) and self.wrong is not None and self.has_ended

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
    *lines, unfinished = re.sub(MPI_TAG, "", evidence.stdout).split("\n")  # which may have lost digits
    for line in [*lines, unfinished] if _AVERAGE.match(unfinished) else lines:
        if named := _COLLECTIVE.match(line):
            collective = named[1]
            runs.append(NcclRun(collective))
        elif _START.match(line):
            if not collective:
                runs.append(NcclRun())
            collective = None
        else:
            run = runs[-1] if runs else NcclRun()
            _add_line(run, line)
            if not runs and (run.rows or run.failures or run.wrong):  # an excerpt, or an error before the heading
                runs.append(run)
    if not runs:
        raise Blind("the output holds no run of nccl-tests", "It has to be the whole output of: all_reduce_perf")
    return runs


def _add_line(run: NcclRun, line: str) -> None:
    if "failure" in line:
        run.failures += _FAILURE.findall(line[:2000])[:1]
        run.failed_gpus.update(map(int, _CUDA_FAILURE.findall(line[:2000])))
    if "Test timeout" in line:
        run.failures += _TIMEOUT.findall(line[:2000])[:1]
    if start := _ROW_START.match(line):
        run.open_row, line = int(start[1]), line[start.end() :]
    if run.open_row is not None:
        _add_figures(run, run.open_row, line)
    if rank := _RANK.match(line):
        run.hosts.append(rank[1])
    elif verdict := _OUT_OF_BOUNDS.match(line):
        run.wrong = int(verdict[1])
    elif average := _AVERAGE.match(line):
        run.average, run.has_ended = float(average[1]), True


def _add_figures(run: NcclRun, size: int, text: str) -> None:
    """A row is printed in pieces, so other output can push its figures to a later line."""
    found = _FIGURES.match(text)
    figures = found[0].split() if found else []
    if len(figures) >= 4:
        _, algbw, busbw, wrong = figures[len(figures) % 2 :][:4]
        run.rows.append(Row(size, float(algbw), float(busbw), checked=wrong != "N/A"))
        run.open_row = None
    if len(figures) in (8, 9) and (count := sum(int(cell) for cell in (figures[-5], figures[-1]) if cell.isdecimal())):
        run.wrong = (run.wrong or 0) + count  # in case the run never gets to its verdict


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
