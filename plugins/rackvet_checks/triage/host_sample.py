"""The counters of the ports and the host, read at the start, the middle and the end of the sample."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from rackvet.api import Blind, Evidence, Probe
from rackvet_checks.sources.ib_sysfs import ADAPTER_FUNCTIONS, Port
from rackvet_checks.triage.gpu_sample import PATIENCE

ERRORS = ("symbol_error", "port_rcv_errors", "local_link_integrity_errors")
FLAPS = ("link_downed", "link_error_recovery")
_TICKS_A_SECOND = 100


@dataclass(frozen=True)
class Snapshot:
    time: float
    files: Mapping[str, str]
    blocked: frozenset[tuple[str, str, str]]  # in state D: process id, context switches so far, and name


@dataclass(frozen=True)
class Counters:
    snapshots: Sequence[Snapshot]

    @property
    def seconds(self) -> float:
        return self.snapshots[-1].time - self.snapshots[0].time

    def rises(self, path: str) -> list[int]:
        """One for each half of the sample. A counter that was reset rose by 0; one that is absent has no rises."""
        values = [snapshot.files.get(path, "") for snapshot in self.snapshots]
        if not all(value.isdecimal() for value in values):
            return []
        return [max(int(after) - int(before), 0) for before, after in pairwise(values)]

    def port_rises(self, port: Port, *counters: str) -> list[int]:
        folder = f"sys/class/infiniband/{port.device}/ports/{port.number}/counters"
        found = filter(None, (self.rises(f"{folder}/{counter}") for counter in counters))
        return [sum(half) for half in zip(*found, strict=True)]

    def port_gbps(self, port: Port) -> float | None:
        """The mean of the two directions. These counters count words of 4 bytes."""
        rises = self.port_rises(port, "port_xmit_data", "port_rcv_data")
        return sum(rises) * 32 / 2 / self.seconds / 1e9 if rises else None

    @property
    def ethernet_gbps(self) -> float:
        """The lesser direction: collectives send as much as they receive, and storage does not."""
        paths = self.snapshots[0].files
        totals = (sum(sum(self.rises(p)) for p in paths if p.endswith(f"{way}_bytes")) for way in ("rx", "tx"))
        return min(totals) * 8 / self.seconds / 1e9

    @property
    def load(self) -> float:
        """As a percentage of the CPUs, whose number follows from the ticks that they spent."""
        cpus = max(sum(self._cpu_ticks) / _TICKS_A_SECOND / self.seconds, 1)
        return 100 * float(self.snapshots[-1].files["proc/loadavg"].split()[0]) / cpus

    @property
    def io_wait(self) -> float:
        ticks = self._cpu_ticks
        return 100 * ticks[4] / max(sum(ticks), 1)

    @property
    def _cpu_ticks(self) -> list[int]:
        before, after = (self.snapshots[n].files["proc/stat"].split()[1:9] for n in (0, -1))
        return [max(int(new) - int(old), 0) for old, new in zip(before, after, strict=True)]

    @property
    def memory_pressure(self) -> float | None:
        """The percentage of time in which a task waited for memory, in the calmer half of the sample."""
        lines = [snapshot.files.get("proc/pressure/memory") for snapshot in self.snapshots]
        waited = [int(line.rpartition("total=")[2]) / 1e6 for line in lines if line]
        if len(waited) < len(lines):
            return None
        return min(100 * (after - before) / (self.seconds / 2) for before, after in pairwise(waited))

    @property
    def stuck(self) -> list[str]:
        """Processes in state D that never ran during the sample. One that merely does much I/O runs in between."""
        always = frozenset.intersection(*(snapshot.blocked for snapshot in self.snapshots))
        return [f"{name} ({pid})" for pid, _, name in sorted(always)]


def parse_counters(evidence: Evidence) -> Counters:
    _, *parts = re.split(r"^reading ", evidence.stdout, flags=re.MULTILINE)
    if len(parts) != 3 or not evidence.stdout.endswith("\nend\n"):
        raise Blind("the sample of the host's counters is empty or cut short")
    snapshots = []
    for part in parts:
        time, _, body = part.partition("\n")
        files = dict(re.findall(r"^((?:sys|proc)/[^:\n]*):(.*)", body, re.MULTILINE))
        if not {"proc/loadavg", "proc/stat"} <= files.keys():
            raise Blind("/proc/loadavg and /proc/stat could not be read")
        blocked = re.findall(r"^blocked (\d+) (\d+) (.*)", body, re.MULTILINE)
        snapshots.append(Snapshot(float(time), files, frozenset(blocked)))
    if not snapshots[0].time < snapshots[1].time < snapshots[2].time:
        raise Blind("the node's clock was set back during the sample", "Run the triage again.")
    return Counters(snapshots)


# An XDR adapter's smiN twin carries no traffic. Kernel threads, the children of process 2, may sleep in state D by
# design.
_READING = f"""\
for adapter in "$SYSROOT"/sys/class/infiniband/*; do
  case ${{adapter##*/}} in smi*) continue ;; esac
  locate "$adapter" && ! is_smi "$adapter" && ! is_nvlink_bridge "$adapter" || continue
  for port in "$adapter"/ports/*; do
    for counter in port_xmit_data port_rcv_data {" ".join(ERRORS + FLAPS)}; do
      set -- "$@" "${{port#"$SYSROOT"/}}/counters/$counter"
    done
  done
done
cd "$SYSROOT/" || exit
reading() {{
  date '+reading %s.%N'
  grep -Hs -m 1 . "$@" sys/class/net/e*/statistics/[rt]x_bytes proc/loadavg proc/stat proc/pressure/memory
  grep -hsE '^(Name|State|Pid|PPid|voluntary_ctxt_switches):' proc/[0-9]*/status | awk '
    {{ field[$1] = $2 }}
    /^voluntary/ && field["State:"] == "D" && field["PPid:"] != 2 {{
      print "blocked", field["Pid:"], $2, field["Name:"]
    }}'
}}
"""


def counter_sample(sample: float) -> Probe[Counters]:
    half = f'sleep {sample / 2:g} & reading "$@"; wait\n'
    command = f'{ADAPTER_FUNCTIONS}{_READING}{half}{half}reading "$@"\necho end\n'
    return Probe("host-sample", command, parse_counters, timeout=sample + PATIENCE)
