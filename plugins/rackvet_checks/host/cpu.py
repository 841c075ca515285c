"""How many CPUs and how much memory the kernel sees."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rackvet.api import (
    Action,
    Blind,
    Evidence,
    Fact,
    Measure,
    NodeView,
    Outcomes,
    Peer,
    PeerValue,
    Probe,
    Result,
    check,
    compare_with_peers,
    ok,
    on_node,
)
from rackvet_checks.common.reporter import Reporter
from rackvet_checks.sources.rows import rows_before_end

USABLE_SHARE = 0.96  # firmware and the kernel keep about 2% of the memory; one DIMM of 32 is 3% more
SAME_MEMORY = 0.99  # equal machines differ by a little, with their firmware and kernel
LIST_DIMMS = on_node("sudo dmidecode -t memory")
DIMM_ADVICE = (
    "The firmware has probably disabled a DIMM. Find it with `sudo dmidecode -t memory` and the BMC's event log, and "
    "have the vendor replace it."
)


@dataclass(frozen=True)
class Cpus:
    sockets: int  # 0 where the kernel does not say, as in some sandboxes
    online: int
    present: int
    smt_off: bool


def _size(cpu_list: str) -> int:
    """The number of CPUs in a list such as 0-55,112."""
    ranges = [part.split("-") for part in cpu_list.split(",")]
    return sum(int(ends[-1]) - int(ends[0]) + 1 for ends in ranges)


def _fields(evidence: Evidence) -> list[tuple[str, str]]:
    rows = rows_before_end(evidence, r"([\w/]+): *(.*?) *", "the CPUs and memory could not be read from /sys and /proc")
    return [(row[0], row[1]) for row in rows]


def parse_cpus(evidence: Evidence) -> Cpus:
    fields = dict(_fields(evidence))
    packages = {value for path, value in fields.items() if path.endswith("/physical_package_id")}
    smt_off = fields.get("smt/control") in ("off", "forceoff")
    return Cpus(len(packages), _size(fields["online"]), _size(fields["present"]), smt_off)


def parse_memory(evidence: Evidence) -> float:
    """In GiB. NUMA nodes without CPUs are left out: on Grace systems they are the GPUs' memory."""
    fields = _fields(evidence)
    with_cpus = {path.split("/")[-2] for path, _ in fields if path.endswith("/cpulist")}
    kib = {path.split("/")[-2]: int(m[1]) for path, text in fields if (m := re.search(r"MemTotal: +(\d+) kB$", text))}
    total = kib.pop("proc")
    return (sum(kib[numa_node] for numa_node in with_cpus) if with_cpus else total) / 2**20


CPUS = Probe(
    "cpus",
    """\
cd "$SYSROOT/sys/devices/system/cpu" || exit
grep -sH . online present smt/control cpu[0-9]*/topology/physical_package_id
echo end
""",
    parse_cpus,
)
MEMORY = Probe(
    "memory",
    """\
cd "$SYSROOT/" || exit
grep -sHE 'MemTotal|^[0-9]' proc/meminfo sys/devices/system/node/node*/meminfo sys/devices/system/node/node*/cpulist
echo end
""",
    parse_memory,
)


@check("host.cpu", probes=[CPUS], fleet=compare_with_peers)
def cpu(node: NodeView) -> Outcomes:
    """Every CPU is there and online.

    Fewer sockets than the profile has is a fail [socket-missing]. Offline CPUs warn [offline], unless SMT was turned
    off on purpose, and so does a number of CPUs that differs from most nodes of the same profile.
    """
    cpus, sockets = node.read(CPUS), node.profile["cpu_sockets"]
    yield Measure(None, {"cpus": cpus.online})
    if sockets and not cpus.sockets:
        raise Blind("the kernel does not say which socket each CPU is in")
    if sockets and cpus.sockets < sockets:
        report = Reporter(Action.INSPECT_HARDWARE, command=on_node("lscpu"), explains=("host.memory",))
        advice = "Rule out `maxcpus` or `nr_cpus` in /proc/cmdline. Otherwise the firmware has disabled a CPU: read "
        advice += "the BMC's event log and call the vendor."
        yield report.shortfall("socket-missing", cpus.sockets, sockets, "CPU sockets", advice)
    elif cpus.online < cpus.present and not cpus.smt_off:
        report = Reporter(Action.INSPECT_HARDWARE, command=on_node("lscpu --extended --offline"))
        advice = "Someone took them offline, or a RAS daemon did after cache errors. If the kernel log shows no "
        advice += "machine check, bring them back with `chcpu -e`."
        yield report.warn("offline", "some CPUs are offline", advice, observed=cpus.online, expected=cpus.present)
    else:
        advice = "Compare the SMT (hyper-threading) and core settings in the BIOS, and /proc/cmdline, with a peer's."
        yield Fact(PeerValue("the number of CPUs", cpus.online, advice, command=on_node("lscpu")))
    yield ok(f"{cpus.online} CPUs online", observed=cpus.online)


def compare_memory(peers: Sequence[Peer[float]]) -> Iterator[Result]:
    """Sizes that are nearly equal count as the largest of them."""
    largest: dict[str, float] = {}
    sizes = []
    for peer in sorted(peers, key=lambda peer: -peer.fact):
        if peer.fact < SAME_MEMORY * largest.setdefault(peer.cohort, peer.fact):
            largest[peer.cohort] = peer.fact
        size = f"{largest[peer.cohort]:.0f} GiB"
        value = PeerValue("memory", size, DIMM_ADVICE, action=Action.INSPECT_HARDWARE, command=LIST_DIMMS)
        sizes.append(Peer(peer.node, peer.profile, value, peer.labels, peer.variables))
    return compare_with_peers(sizes)


@check("host.memory", probes=[MEMORY], fleet=compare_memory)
def memory(node: NodeView) -> Outcomes:
    """The node has all of its memory.

    It fails with less than 96% of the profile's `memory_gib` [too-little], which allows for what the firmware and
    kernel keep. Where the profile does not say, a size more than 1% away from most nodes of the same profile warns.
    """
    gib, installed = node.read(MEMORY), node.profile["memory_gib"]
    yield Measure(None, {"memory_gib": round(gib, 1)})
    if not installed:
        yield Fact(gib)
    elif gib < USABLE_SHARE * installed:
        report = Reporter(Action.INSPECT_HARDWARE, command=LIST_DIMMS)
        yield report.shortfall("too-little", round(gib), installed, "GiB of memory", DIMM_ADVICE)
    yield ok("memory is as expected" if installed else "memory was read, to compare with peers", observed=round(gib))
