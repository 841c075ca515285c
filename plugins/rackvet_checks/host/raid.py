"""Linux software RAID, from /proc/mdstat."""

import re
from dataclasses import dataclass

from rackvet.api import Action, Blind, Component, Evidence, Form, NodeView, Outcomes, Probe, check, ok, on_node, skip
from rackvet_checks.common.reporter import Reporter
from rackvet_checks.sources.alike import once_for_equal_output

NO_DRIVER = "no md driver"
SURVIVES = {"raid4": 1, "raid5": 1, "raid6": 2}  # lost members; a mirror that loses too many is marked broken


@dataclass(frozen=True)
class Array:
    name: str
    stopped: bool
    missing: int
    faulty: tuple[str, ...]
    rebuilding: bool


@once_for_equal_output
def parse_mdstat(evidence: Evidence) -> list[Array]:
    if NO_DRIVER in evidence.stdout.splitlines():
        return []
    # A foreign line between an array and its details would hide them.
    text = "\n".join(
        re.findall(r"^(?:Personalities :|md\S+ : |[ \t]|unused devices:).*", evidence.stdout, re.MULTILINE)
    )
    if not re.fullmatch(r"\s*Personalities :.*\nunused devices:[^\n]*\s*", text, re.DOTALL):
        raise Blind("this is not the whole of /proc/mdstat", "It has to be the whole output of `cat /proc/mdstat`.")
    arrays = []
    for name, state, members, details in re.findall(r"^(md\S+) : (\w+)(.*)((?:\n[ \t]+\S.*)*)", text, re.MULTILINE):
        if state == "inactive" and re.search(r"super external:(imsm|ddf)", details):
            continue  # a container of metadata, which is never active
        level = next(iter(re.findall(r" (raid\d+|linear) ", members)), "")
        faulty = tuple(re.findall(r"(\S+)\[\d+\]\S*\(F\)", members))
        counts = re.search(r"\[(\d+)/(\d+)\]", details)
        if not counts and state == "active" and level not in ("raid0", "linear"):
            raise Blind(f"the state of {name} in /proc/mdstat was not recognised")
        wanted, working = map(int, counts.groups()) if counts else (1, int(not faulty))
        stopped = state != "active" or wanted - working > SURVIVES.get(level, wanted - 1)
        arrays.append(Array(name, stopped, wanted - working, faulty, "recovery" in details))
    return arrays


MDSTAT = Probe(
    "mdstat",
    f'cd "$SYSROOT/proc" && if [ -e mdstat ]; then cat mdstat; else echo {NO_DRIVER}; fi',
    parse_mdstat,
    forms=(Form("cat /proc/mdstat", "Personalities :", typed="cat /proc/mdstat$"),),
)


@check("host.raid", probes=[MDSTAT])
def raid(node: NodeView) -> Outcomes:
    """Every software RAID array is active and has all of its members.

    An array that is inactive, or has lost more members than it can bear, fails [stopped]. One that is degraded
    [degraded], is rebuilding [rebuilding] or lists a faulty member [faulty-member] still works, and warns. A scheduled
    check or a resync is no fault.
    """
    arrays = node.read(MDSTAT)
    swap = "Have the failed drive replaced, and add the new one with `mdadm --manage --add`."
    for array in arrays:
        part, faulty = Component("array", array.name), f"faulty: {', '.join(array.faulty)}" if array.faulty else None
        report = Reporter(Action.REPLACE_HARDWARE, component=part, observed=faulty, command=on_node("cat /proc/mdstat"))
        if array.stopped:
            advice = "Find the missing member in the kernel log. A RAID 0 array cannot be rebuilt, only recreated."
            yield report.fail("stopped", "a RAID array is not running", advice, action=Action.INSPECT_HARDWARE)
        elif array.missing and array.rebuilding:
            advice = "It is slower, and has less redundancy, until the recovery in /proc/mdstat ends."
            yield report.warn("rebuilding", "a RAID array is rebuilding", advice, action=Action.WATCH)
        elif array.missing:
            advice = f"It works, but may not survive the loss of another drive. {swap}"
            yield report.warn("degraded", "a RAID array is degraded", advice)
        elif array.faulty:
            yield report.warn("faulty-member", "a RAID array has a faulty member", swap)
    yield ok("every RAID array is whole", observed=len(arrays)) if arrays else skip("the node has no software RAID")
