"""Time synchronisation, from chrony, timedatectl or ntpd; where none answers, against the controller's clock."""

import re
from dataclasses import dataclass

from rackvet.api import (
    LOGIN,
    Action,
    Blind,
    CommonCause,
    Duration,
    Evidence,
    Form,
    Measure,
    NodeView,
    Outcomes,
    Probe,
    Result,
    check,
    ok,
    on_node,
    skip,
    warn,
)

FIRST_SYNC_SECONDS = 900
ROUGH_SECONDS = 60  # a probe may wait for its turn, so the comparison with the controller is no finer
NO_SERVICE = "no time service"
NO_TIME_SERVER = CommonCause(
    "the clocks of many nodes are not synchronised",
    Action.FIX_CONFIG,
    "The likely cause is the time server, or the route to it. Check it from a node with `chronyc sources` or "
    "`timedatectl timesync-status`.",
    min_nodes=3,
    min_share=0.5,
    code="no-time-server",
)


@dataclass(frozen=True)
class TimeSync:
    synchronised: bool
    offset: float | None = None  # seconds ahead of the time server


def parse_time_sync(evidence: Evidence) -> TimeSync | None:
    """None if the node has no time service to ask."""
    text = evidence.stdout
    leap = re.search(r"^Leap status +: (Normal|Insert second|Delete second|Not synchronised) *$", text, re.MULTILINE)
    offset = re.search(r"^System time +: (\d+\.\d+) seconds (fast|slow)", text, re.MULTILINE)
    if leap and offset:
        return TimeSync(leap[1] != "Not synchronised", float(offset[1]) * (1 if offset[2] == "fast" else -1))
    if flag := re.search(r"^ *(?:(?:System clock|NTP) synchronized: |NTPSynchronized=)(yes|no) *$", text, re.MULTILINE):
        return TimeSync(flag[1] == "yes")
    leap, offset = re.search(r"\bleap_(none|add_sec|del_sec|alarm),", text), re.search(r"\boffset=([-+\d.]+),", text)
    if leap and offset:
        return TimeSync(leap[1] != "alarm", -float(offset[1]) / 1000)  # ntpd gives the server's lead, in ms
    if NO_SERVICE in text.splitlines():
        return None
    advice = "It has to be the whole output of `chronyc tracking`, `timedatectl status` or `ntpq -c rv`."
    raise Blind("the time service did not say whether the clock is synchronised", advice)


def parse_node_time(evidence: Evidence) -> int:
    (seconds,) = re.findall(r"^(\d+)\n", evidence.stdout, re.MULTILINE)
    return int(seconds)


# ntpq exits 0 even when no daemon answers.
TIME_SYNC = Probe(
    "time-sync",
    f"chronyc -n tracking || timedatectl status || ntpq -n -c rv | grep -E 'leap_|offset=' || echo {NO_SERVICE}",
    parse_time_sync,
    forms=(
        Form(
            "chronyc tracking",
            r"Reference ID +: |Local time: \w{3} \d",
            typed=r"chronyc (?:-n )?tracking$|timedatectl(?: status)?$",
        ),
    ),
)
NODE_TIME = Probe("node-time", "date +%s", parse_node_time, when=lambda node: not node.local)


@check("host.clock", probes=[TIME_SYNC, NODE_TIME])
def clock(node: NodeView, *, max_offset: Duration = 1) -> Outcomes:
    """The clock is synchronised.

    It warns when it is not [not-synchronised], or when chrony or ntpd says that it is more than `max_offset` from its
    time server [offset]. A node gets 15 minutes after booting to synchronise [just-booted]. Many unsynchronised nodes
    are one finding [no-time-server].

    A node with no time service, such as a container, is compared with the controller instead, and warns if the two are
    more than a minute and `max_offset` apart [differs-from-controller].
    """
    sync = node.read(TIME_SYNC)
    if sync is None:
        yield _against_controller(node, max_offset + ROUGH_SECONDS)
        return
    yield Measure(None, {"clock_offset_seconds": sync.offset if sync.synchronised else None})
    if sync.synchronised and abs(sync.offset or 0) <= max_offset:
        yield ok("the clock is synchronised", observed=sync.offset)
    elif node.uptime is not None and node.uptime < FIRST_SYNC_SECONDS:
        yield skip("the node has just booted, and its clock is not synchronised yet", code="just-booted")
    elif sync.synchronised:
        yield warn(
            "the clock is off",
            code="offset",
            action=Action.FIX_CONFIG,
            observed=f"{sync.offset:+.3f} s",
            expected=f"within {max_offset:g} s",
            advice="chrony corrects a large offset slowly. When no job is running, `chronyc makestep` does it at once.",
            command=on_node("chronyc tracking"),
        )
    else:
        yield warn(
            "the clock is not synchronised",
            code="not-synchronised",
            action=Action.FIX_CONFIG,
            advice="It will drift until logs mislead and MUNGE or Kerberos refuses the node. Check that chrony, ntpd "
            "or systemd-timesyncd is running and can reach its server.",
            command=on_node("timedatectl status; chronyc sources"),
            common_cause=NO_TIME_SERVER,
        )


def _against_controller(node: NodeView, limit: float) -> Result:
    if node.now is None or not node.has(NODE_TIME):
        return skip("the node has no time service, and there is no other clock to compare it with")
    login = node.evidence(LOGIN).duration if node.has(LOGIN) else 0
    ahead = node.read(NODE_TIME) - node.now
    if -limit <= ahead <= limit + login:
        return ok("the node has no time service, but its clock agrees with the controller's")
    if ahead > 0 and not login:  # a transport that does not stream cannot say when the node began to answer
        raise Blind("the clock is ahead of the controller's, or the login was slow", "Compare `date` on both.")
    return warn(
        "the clock differs from the controller's",
        code="differs-from-controller",
        action=Action.FIX_CONFIG,
        observed=f"{ahead - login:+.0f} s",
        expected=f"within {limit:g} s",
        advice="Check the controller's own clock. Then run a time service on the node, or on its host if it has one.",
        command=on_node("date"),
    )
