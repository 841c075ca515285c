"""How many CPUs the kernel sees."""

from dataclasses import dataclass

from rackvet.api import (
    Action,
    Blind,
    Evidence,
    Fact,
    Measure,
    NodeView,
    Outcomes,
    PeerValue,
    Probe,
    check,
    compare_with_peers,
    ok,
    on_node,
)
from rackvet_checks.common.reporter import Reporter
from rackvet_checks.sources.alike import once_for_equal_output
from rackvet_checks.sources.rows import rows_before_end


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


@once_for_equal_output
def parse_cpus(evidence: Evidence) -> Cpus:
    rows = rows_before_end(evidence, r"([\w/]+):(.*)", "the CPUs could not be read from /sys")
    fields = {path: text.strip() for path, text in rows}
    packages = {value for path, value in fields.items() if path.endswith("/physical_package_id")}
    smt_off = fields.get("smt/control") in ("off", "forceoff")
    return Cpus(len(packages), _size(fields["online"]), _size(fields["present"]), smt_off)


CPUS = Probe(
    "cpus",
    """\
cd "$SYSROOT/sys/devices/system/cpu" || exit
grep -sH . online present smt/control cpu[0-9]*/topology/physical_package_id
echo end
""",
    parse_cpus,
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
