"""Time synchronisation, from chrony where it runs and otherwise from timedatectl."""

import re
from dataclasses import dataclass

from rackvet.api import (
    Action,
    Blind,
    CommonCause,
    Duration,
    Evidence,
    NodeView,
    Outcomes,
    Probe,
    check,
    ok,
    on_node,
    skip,
    warn,
)

FIRST_SYNC_SECONDS = 900
NO_TIME_SERVER = CommonCause(
    "the clocks of many nodes are not synchronised",
    Action.FIX_CONFIG,
    "The likely cause is the time server, or the route to it. Check it from a node with `chronyc sources` or "
    "`timedatectl timesync-status`.",
    min_nodes=3,
    min_share=0.5,
)


@dataclass(frozen=True)
class TimeSync:
    synchronised: bool
    offset: float | None = None  # seconds ahead of the time server


def parse_time_sync(evidence: Evidence) -> TimeSync:
    text = evidence.stdout
    leap = re.search(r"^Leap status +: (Normal|Insert second|Delete second|Not synchronised) *$", text, re.MULTILINE)
    offset = re.search(r"^System time +: (\d+\.\d+) seconds (fast|slow)", text, re.MULTILINE)
    if leap and offset:
        return TimeSync(leap[1] != "Not synchronised", float(offset[1]) * (1 if offset[2] == "fast" else -1))
    if flag := re.search(r"^ *(?:(?:System clock|NTP) synchronized: |NTPSynchronized=)(yes|no) *$", text, re.MULTILINE):
        return TimeSync(flag[1] == "yes")
    advice = "Try `chronyc tracking` and `timedatectl` on the node; the whole output of one of them is needed."
    raise Blind("neither chronyc nor timedatectl said whether the clock is synchronised", advice)


TIME_SYNC = Probe("time-sync", "chronyc -n tracking 2>/dev/null || timedatectl status", parse_time_sync)


@check("host.clock", probes=[TIME_SYNC])
def clock(node: NodeView, *, max_offset: Duration = 1) -> Outcomes:
    """The clock is synchronised.

    It warns when it is not, or when chrony says that it is more than `max_offset` from its time server. A node gets
    15 minutes after booting to synchronise. Many unsynchronised nodes are one finding.
    """
    sync = node.read(TIME_SYNC)
    if sync.synchronised and abs(sync.offset or 0) <= max_offset:
        yield ok("the clock is synchronised", observed=sync.offset)
    elif node.uptime is not None and node.uptime < FIRST_SYNC_SECONDS:
        yield skip("the node has just booted, and its clock is not synchronised yet")
    elif sync.synchronised:
        yield warn(
            "the clock is off",
            action=Action.FIX_CONFIG,
            observed=f"{sync.offset:+.3f} s",
            expected=f"within {max_offset:g} s",
            advice="chrony corrects a large offset slowly. When no job is running, `chronyc makestep` does it at once.",
            command=on_node("chronyc tracking"),
        )
    else:
        yield warn(
            "the clock is not synchronised",
            action=Action.FIX_CONFIG,
            advice="It will drift until logs mislead and MUNGE or Kerberos refuses the node. Check that chrony, ntpd "
            "or systemd-timesyncd is running and can reach its server.",
            command=on_node("timedatectl status; chronyc sources"),
            common_cause=NO_TIME_SERVER,
        )
