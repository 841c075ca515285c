"""The subnet managers. Ports stay Active after their manager dies, so only an answered query shows one."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from rackvet.api import (
    Action,
    Blind,
    Component,
    Evidence,
    Fact,
    NodeView,
    Outcomes,
    Peer,
    Probe,
    Result,
    ToolMissing,
    check,
    ok,
    on_node,
    skip,
)
from rackvet_checks.common.blind import as_unknown
from rackvet_checks.common.reporter import Reporter
from rackvet_checks.sources.ib_sysfs import ADAPTER_FUNCTIONS, IB_SYSFS, Port, cluster_ports, compute_ports
from rackvet_checks.sources.rows import rows_before_end

DEVICES = ("mlx5_[0-9]", "mlx5_[0-9][0-9]", "smi[0-9]", "smi[0-9][0-9]")  # as sudoers matches them
_REPLY = re.compile(r"sm guid 0x([0-9a-f]+), activity count \d+ priority \d+ state (\d) SMINFO_[A-Z]+")
_MASTER, _STANDBY = "3", "2"
_REPORT = Reporter(Action.CHECK_FABRIC)
_SILENCE_ADVICE = (
    "Running jobs go on, but a link that drops will not come back; do not drain or reboot nodes. Check OpenSM or UFM "
    "on its host or switch, and the links to it. A failover takes about a minute, and a manager protected by an M_Key "
    "ignores these queries."
)

Replies = dict[tuple[str, int], str]  # by device and port


def parse_replies(evidence: Evidence) -> Replies:
    rows = rows_before_end(evidence, r"(\S+) (\d+) (.*)", "the subnet manager queries did not finish")
    return {(device, int(number)): reply for device, number, reply in rows}


def _query(tool: str, arguments: str = "") -> Probe[Replies]:
    """Asks through all linked ports at once, as silence costs seconds. Silence gets a second try, a refusal root."""
    command = f"""\
ask() {{
  reply=$({tool} -C "$1" -P "$2"{arguments} 2>&1) || case $reply in
    *"failed: query"* | *"timed out"*) reply=$({tool} -C "$1" -P "$2"{arguments} 2>&1) ;;
    *) reply=$(as_root {tool} -C "$1" -P "$2"{arguments} 2>&1) ;;
  esac
  printf '%s %s %s\\n' "$1" "$2" "$(set -f; echo $reply)"
}}
for adapter in "$SYSROOT"/sys/class/infiniband/*; do
  locate "$adapter" && ! is_nvlink_bridge "$adapter" || continue
  for port in "$adapter"/ports/*; do
    is_smi "$adapter" && [ "${{port##*/}}" != 1 ] && continue
    read -r layer <"$port/link_layer" && read -r state <"$port/state" || continue
    case $layer$state in InfiniBand[2-5]*) ask "${{adapter##*/}}" "${{port##*/}}" & ;; esac
  done
done
wait
echo end
"""
    root = tuple(f"{tool} -C {device} -P 1{arguments}" for device in DEVICES)
    return Probe(tool, ADAPTER_FUNCTIONS + command, parse_replies, root=root)


SMINFO = _query("sminfo")
SAQUERY = _query("saquery", " SMIR")


def _reply_for(port: Port, replies: Replies) -> str:
    """Older tools reach the manager of an XDR port only through its smiN twin."""
    own = replies.get((port.device, port.number), "")
    return own if _REPLY.search(own) else replies.get((port.smi_device or "", 1), own)


def master_in(reply: str) -> str | None:
    """The master's GUID, or None if the query went out and no master answered."""
    if match := _REPLY.search(reply):
        return f"{int(match[1], 16):#018x}" if match[2] == _MASTER else None
    if "iberror: failed: query" in reply:
        return None
    raise _unasked("sminfo", reply)


def has_standby(reply: str) -> bool:
    states = re.findall(r"SMState\.+(\d)", reply)
    if _MASTER not in states:
        raise _unasked("saquery", reply)
    return _STANDBY in states


def _unasked(tool: str, reply: str) -> Blind:
    if reply.endswith("not found"):
        return ToolMissing(f"{tool} was not found", "Install infiniband-diags on the node.")
    if "sudo refused" in reply or "Failed to open" in reply:
        advice = f"Check that ib_umad is loaded. Then log in as root, or allow {tool} in sudoers with NOPASSWD."
        return Blind(f"{tool} may not open the port", advice, code="cannot-open")
    return Blind(f"{tool} gave no reply that could be read", f"Run `{tool} -C DEVICE -P PORT` on the node as root.")


@dataclass(frozen=True)
class Answer:
    port: Component
    device: str
    is_active: bool
    place: tuple[str, ...]  # the same on nodes that are built alike, and so cabled to the same subnet
    master: str | None
    lacks_standby: bool


def judge_subnets(peers: Sequence[Peer[Answer]], max_masters: int) -> Iterator[Result]:
    places = defaultdict(list)
    for peer in peers:
        places[peer.profile, peer.fact.place].append(peer)
    yield from _silence(peers, dead=any(not any(peer.fact.master for peer in place) for place in places.values()))

    split = [place for place in places.values() if len({peer.fact.master for peer in place} - {None}) > max_masters]
    if split:
        sides = defaultdict(set)
        for peer in (peer for place in split for peer in place if peer.fact.master):
            sides[peer.fact.master].add(peer.node)
        yield _REPORT.fail(
            "several-masters",
            "nodes on one fabric answer to different master subnet managers",
            "The fabric is probably split, so jobs that span both sides will fail; a cable in the wrong fabric "
            "looks the same. Compare `ibswitches` on a node of each side. For separate fabrics, raise max_masters.",
            subject="masters",
            observed={master: _some(nodes) for master, nodes in sorted(sides.items())},
        )
    if alone := sorted({peer.fact.master for peer in peers if peer.fact.master and peer.fact.lacks_standby}):
        advice = "If this master dies, no link that drops will come back. Start a second one at a lower priority."
        yield _REPORT.warn("no-standby", "a subnet manager has no standby", advice, subject="standby", observed=alone)


def _silence(peers: Sequence[Peer[Answer]], *, dead: bool) -> Iterator[Result]:
    """`dead`: through some port, no node at all heard a master."""
    silent = [peer for peer in peers if not peer.fact.master]
    nodes = {peer.node for peer in silent}
    observed = {"nodes": _some(nodes), "ports": sorted({peer.fact.port.name for peer in silent})}
    explains = () if all(peer.fact.is_active for peer in silent) else ("ib.ports",)
    report = Reporter(Action.CHECK_FABRIC, subject="master", observed=observed, explains=explains)
    if len(nodes) == 1 and any(peer.fact.master and peer.node not in nodes for peer in peers):
        for peer in (peer for peer in silent if peer.fact.is_active):  # ib.ports reports the others
            yield _REPORT.warn(
                "port-unanswered",
                "a port gets no answer from the subnet manager, though other nodes do",
                "Run the check again, since a failover takes a minute. If it stays, trace this port's cable.",
                component=peer.fact.port,
                command=on_node(f"ibstat {shlex.quote(peer.fact.device)}"),
            ).on(peer.node)
    elif nodes and dead:
        yield report.fail("no-master", "no master subnet manager answers", _SILENCE_ADVICE)
    elif nodes:
        yield report.warn("unreachable", "some nodes cannot reach the subnet manager", _SILENCE_ADVICE)


def _some(nodes: set[str]) -> str:
    return ", ".join(sorted(nodes)[:3]) + (f" and {len(nodes) - 3} more" if len(nodes) > 3 else "")


def _standby_probe(require_standby: bool) -> Probe[Replies] | None:
    return SAQUERY if require_standby else None


@check("ib.subnet_manager", probes=[SMINFO, IB_SYSFS, _standby_probe], fleet=judge_subnets)
def subnet_manager(
    node: NodeView, *, require_standby: bool = False, max_masters: Annotated[int, Field(ge=1)] = 1
) -> Outcomes:
    """Each InfiniBand fabric has one master subnet manager that answers.

    Every linked port is asked, so compute, storage and per-rail subnets may each have their own master. No master
    [no-master] is one failure for the cluster, not one for each node. So are more than `max_masters` masters seen
    through the same port of nodes that are built alike [several-masters]; raise it if the nodes sit on separate
    fabrics. Silence on one node [port-unanswered] or on some [unreachable] warns, and with `require_standby` so does a
    master without a standby [no-standby]. A port that the login may not open is unknown [cannot-open].
    """
    every = cluster_ports(node.read(IB_SYSFS))
    compute = compute_ports(node)
    asked = [port for port in every if port.can_query and (port.active or (port.linked and port in compute))]
    if not asked:
        yield skip("no InfiniBand port has a link and may send queries")
        return
    layout = sorted(_slot(port) for port in every)
    masters = set()
    for port in asked:
        replies = node.read(SMINFO)
        try:
            master = master_in(_reply_for(port, replies))
            managers = node.read(SAQUERY) if require_standby and master else None
            lacks_standby = managers is not None and not has_standby(managers.get((port.device, port.number), ""))
        except Blind as blind:
            yield as_unknown(blind, component=port.component)
            continue
        masters.add(master)
        yield Fact(Answer(port.component, port.device, port.active, (_slot(port), *layout), master, lacks_standby))
    if None in masters:
        yield skip("a port heard no master, which is judged for the fabric as a whole")
    else:
        yield ok("a master subnet manager answers on every linked port", observed=sorted(map(str, masters)))


def _slot(port: Port) -> str:
    return f"{port.address or port.device}/{port.number}"
