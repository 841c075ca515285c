"""ib_write_bw: what a node's build can do, the commands of a round, and what they print."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rackvet.api import Blind, Evidence, Probe
from rackvet_checks.burnin.members import login_address
from rackvet_checks.common.gpus import GPU_USERS
from rackvet_checks.sources.nvidia_operator import running_nvidia_smi

FIRST_TCP_PORT = 18515  # one for each rail
START_SECONDS = 90  # for the slowest login of a round
RAIL_SECONDS = 30
FLAGS = ("-s", "1048576", "-q", "2", "-D", "5", "-F", "--report_gbits")
GBPS = {"Gb/sec": 1, "MB/sec": 8 * 2**20 / 1e9, "MiB/sec": 8 * 2**20 / 1e9}  # its MB is a MiB

_UNIT = re.compile(r"BW average\[(\w+/sec)\]")
_ROW = re.compile(r"^ *(\d+)\s+\d+\s+[\d.]+\s+(\d+\.\d+)\s+\d+\.\d+[ \t]*\n", re.MULTILINE)
_SECTION = re.compile(r"^== rail (\d+)\n(.*?)^== exit (\d+)$", re.MULTILINE | re.DOTALL)


def parse_write_bw(text: str) -> float | None:
    """The average at the largest size, in Gb/s."""
    unit = _UNIT.search(text)
    rows = [(int(size), float(average)) for size, average in _ROW.findall(text, unit.end())] if unit else []
    return round(max(rows)[1] * GBPS[unit[1]], 2) if unit and rows and unit[1] in GBPS else None


@dataclass(frozen=True)
class Build:
    cuda: bool
    dma_buf: bool
    address: str | None  # at which this login reached the node, if its peers may be able to as well


def parse_build(evidence: Evidence) -> Build:
    login, _, usage = evidence.stdout.partition("\n")
    if "--report_gbits" not in usage:
        raise Blind("ib_write_bw did not print its usage", "Run `ib_write_bw --help` on the node.")
    return Build("--use_cuda_bus_id" in usage, "--use_cuda_dmabuf" in usage, login_address(login))


def build_probe(tool: str) -> Probe[Build]:
    return Probe("perftest", f'echo "$SSH_CONNECTION"\n{shlex.quote(tool)} --help', parse_build, tools=(tool,))


@dataclass(frozen=True)
class Outcome:
    """Of one end of one test."""

    gbps: float | None
    error: str

    @property
    def link_broke(self) -> bool:
        """As opposed to a test that could not be set up."""
        return "Completion with error" in self.error


def parse_round(evidence: Evidence) -> dict[int, Outcome]:
    if not evidence.stdout.endswith("== end\n"):
        raise Blind("a round of ib_write_bw did not reach its end")
    outcomes = {}
    for rail, text, status in _SECTION.findall(evidence.stdout):
        errors = re.findall("Completion with error.*", text) or re.findall("(?:Couldn't|Unable to|[Ff]ailed).*", text)
        error = "ib_write_bw timed out" if status in ("124", "137") else f"ib_write_bw exited with {status}"
        outcomes[int(rail)] = Outcome(
            parse_write_bw(text) if status == "0" else None, errors[0][:120] if errors else error
        )
    return outcomes


# Every node takes the rails in the same order, and each rail has its own time to end by, so one that hangs costs the
# others nothing. A server waits for its client, and a client tries until its server listens.
_RUN_RAIL = f"""\
read -r began _ </proc/uptime
rail() {{
  ends=$((${{began%.*}} + {START_SECONDS} + ($1 + 1) * {RAIL_SECONDS}))
  echo "== rail $1"
  shift
  said= status=124
  while read -r now _ </proc/uptime && [ "${{now%.*}}" -lt "$ends" ]; do
    said=$(timeout --foreground -k 2 $((ends - ${{now%.*}})) "$@" 2>&1)
    status=$?
    case $said in *"Couldn't connect to"*) sleep 0.5 ;; *) break ;; esac
  done
  printf '%s\\n== exit %s\\n' "$said" "$status"
}}
"""


def round_probe(commands: Mapping[int, Sequence[str]]) -> Probe[dict[int, Outcome]]:
    """`commands` has one for each rail that the node tests in this round."""
    calls = "".join(f"rail {rail} {shlex.join(commands[rail])}\n" for rail in sorted(commands))
    timeout = START_SECONDS + (max(commands) + 2) * RAIL_SECONDS
    command = f"{_RUN_RAIL}{calls}echo == end\n"
    return running_nvidia_smi(
        Probe("ib-write-bw", command, parse_round, timeout=timeout, grace=5, busy_command=GPU_USERS)
    )
