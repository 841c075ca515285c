"""How much memory the kernel sees."""

import re
from collections.abc import Iterator, Sequence

from rackvet.api import (
    Action,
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


def parse_memory(evidence: Evidence) -> float:
    """In GiB. NUMA nodes without CPUs are left out: on Grace systems they are the GPUs' memory."""
    rows = rows_before_end(
        evidence, r"(?:\w+/)*(\w+)/(\w+):(.*?) *", "the memory could not be read from /sys and /proc"
    )
    with_cpus = {folder for folder, file, _ in rows if file == "cpulist"}
    kib = {folder: int(size[1]) for folder, _, text in rows if (size := re.search(r"MemTotal: +(\d+) kB$", text))}
    total = kib.pop("proc")
    return (sum(kib[numa_node] for numa_node in with_cpus) if with_cpus else total) / 2**20


MEMORY = Probe(
    "memory",
    """\
cd "$SYSROOT/" || exit
grep -sHE 'MemTotal|^[0-9]' proc/meminfo sys/devices/system/node/node*/meminfo sys/devices/system/node/node*/cpulist
echo end
""",
    parse_memory,
)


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
