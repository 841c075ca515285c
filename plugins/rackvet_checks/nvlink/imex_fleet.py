"""The IMEX daemons of a rack, compared. One bad member spoils every tray's view, so blame goes to as few as it can."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from rackvet.api import Action, Peer, Result, Status, fail, on_node, warn
from rackvet_checks.common.racks import Tray, by_rack, nodes_of, rack_group
from rackvet_checks.common.reporter import Reporter
from rackvet_checks.nvlink.booting import as_just_booted
from rackvet_checks.nvlink.imex_probes import Imex, ImexDomain

JOBS_FAIL = "Jobs that use NVLink across trays fail or hang."
_REFUSALS = {"!V!": "the versions differ", "!M!": "the peer lists differ", "!A!": "authentication fails"}
_ALIGN = "Give every tray the same driver, IMEX package and files in /etc/nvidia-imex, then restart nvidia-imex."
_REACH = "Read /var/log/nvidia-imex.log, and check that the trays reach each other on IMEX's port, usually 50000."
_SHOW = on_node("nvidia-imex-ctl -N")


@dataclass(frozen=True)
class Daemon:
    tray: Tray
    address: str | None  # its entry in the peer list
    setup: Imex | None = None
    domain: ImexDomain | None = None  # as it sees it
    per_job: bool = False
    needs_channel: bool = False
    is_faulty: bool = False  # it has a finding already
    has_just_booted: bool = False

    @property
    def peers(self) -> tuple[str, ...]:
        """A list that each job writes anew says nothing of the next job."""
        return () if self.per_job or not self.setup else self.setup.peers or ()

    @property
    def members(self) -> Collection[str]:
        return self.domain.states if self.domain else ()

    @cached_property
    def complaints(self) -> dict[str, str]:
        """A daemon that a job has started may still be waiting for the others."""
        troubles = self.domain.troubles(self.address) if self.domain else {}
        return {member: word for member, word in troubles.items() if word in _REFUSALS or not self.per_job}


Daemons = Sequence[Peer[Daemon]]


def judge_domains(peers: Daemons) -> Iterator[Result]:
    for rack, trays in by_rack(peers):
        sound = [peer for peer in trays if not peer.fact.is_faulty]
        yield from _channels(rack, [peer for peer in sound if peer.fact.needs_channel])
        for find in (_odd_peer_lists, _outcasts):
            problems = list(find(rack, sound))
            yield from problems
            blamed = nodes_of(problems)
            sound = [peer for peer in sound if peer.node not in blamed]
        explained = {peer.fact.address for peer in trays} - {peer.fact.address for peer in sound}
        names = {peer.fact.address: peer.node for peer in trays}
        complaints = (complaint for peer in sound for complaint in peer.fact.complaints.items())
        if left := {names.get(member, member): word for member, word in complaints if member not in explained}:
            yield _unexplained(left).within(rack_group(rack, sound))


def no_channel() -> Result:
    return fail(
        "there is no IMEX channel",
        code="no-channel",
        action=Action.FIX_CONFIG,
        advice=f"{JOBS_FAIL} Load the driver with NVreg_CreateImexChannel0=1. If the scheduler makes a channel for "
        "each job, set imex_mode=channels-per-job.",
        command=on_node("ls -l /dev/nvidia-caps-imex-channels"),
    )


def _channels(rack: str, trays: Daemons) -> Iterator[Result]:
    """Where the site has not said, channel0 on most trays shows that channels are meant to be there between jobs."""
    channels = {peer.node: peer.fact.setup.channels for peer in trays if peer.fact.setup}
    lacking = [node for node, found in channels.items() if not found]
    if 2 * sum("channel0" in found for found in channels.values()) > len(trays):
        yield from (no_channel().on(node) for node in lacking)
    elif lacking and all(found <= {"channel0"} for found in channels.values()):
        bare = [peer for peer in trays if peer.node in lacking]
        yield replace(no_channel(), status=Status.WARN, command="").within(rack_group(rack, bare))


def _odd_peer_lists(rack: str, trays: Daemons) -> Iterator[Result]:
    """A rack may hold several domains, so a tray is compared only with those that it names or that name it."""
    listing = [peer for peer in trays if peer.fact.peers]
    report, advice = Reporter(Action.FIX_CONFIG), f"{JOBS_FAIL} {_ALIGN}"
    undecided = []
    for peer in listing:
        own = peer.fact.peers
        related = (other.fact.peers for other in listing if not set(own).isdisjoint(other.fact.peers))
        (usual, most), *others = Counter(related).most_common()
        if others and others[0][1] == most:
            undecided.append(peer)
        elif own != usual:
            changes = [f"lacks {p}" for p in usual if p not in own] + [f"adds {p}" for p in own if p not in usual]
            summary = "the list of IMEX peers differs from the other trays'"
            observed = ", ".join(changes[:6]) or "another order"
            yield report.fail("peers-differ", summary, advice, observed=observed, command=_SHOW).on(peer.node)
    if undecided:
        summary = "the trays' lists of IMEX peers differ, with no majority"
        yield report.fail("peers-differ", summary, advice).within(rack_group(rack, undecided))


def _outcasts(rack: str, trays: Daemons) -> Iterator[Result]:
    """The trays that most of their peers complain of. One witness is not enough: it may be the one that is cut off."""
    accused = []
    for peer in trays:
        address = peer.fact.address or ""
        views = [other.fact.complaints for other in trays if other is not peer and address in other.fact.members]
        words = [view[address] for view in views if address in view]
        if 2 * len(words) > len(views) + 1:
            accused.append((peer, words))
    if 2 * len(accused) > len(trays):
        advice = f"{JOBS_FAIL} {_REACH} {_ALIGN}"
        down = fail("the IMEX domain is down", code="domain-down", action=Action.CHECK_FABRIC, advice=advice)
        yield down.within(rack_group(rack, trays))
        return
    for peer, words in accused:
        cells = _REFUSALS.keys() & words
        problem = _refused("its IMEX peers refuse the tray", cells) if cells else _cut_off(words[0])
        problem = replace(problem, command=_SHOW).on(peer.node)
        yield as_just_booted(problem) if peer.fact.has_just_booted and not cells else problem


def _refused(summary: str, cells: set[str], observed: str | None = None) -> Result:
    return fail(
        f"{summary}: {' and '.join(why for cell, why in _REFUSALS.items() if cell in cells)}",
        code="versions-differ" if cells == {"!V!"} else "refused",  # a rolling upgrade passes through the first
        action=Action.FIX_CONFIG,
        observed=observed,
        advice=f"{JOBS_FAIL} It does not heal by itself. {_ALIGN}",
    )


def _cut_off(word: str) -> Result:
    summary, advice = "its IMEX peers cannot reach the tray", f"{JOBS_FAIL} {_REACH}"
    return fail(summary, code="cut-off", action=Action.CHECK_FABRIC, observed=word, advice=advice)


def _unexplained(troubles: Mapping[str, str]) -> Result:
    """Trouble with members that are not in the run, or that too few trays have."""
    if refusals := {member: word for member, word in troubles.items() if word in _REFUSALS}:
        return _refused("IMEX members refuse each other", set(refusals.values()), _listed(refusals))
    down = {member: word for member, word in troubles.items() if len(word) > 1}  # a state, and not a cell
    return warn(
        "an IMEX member is not ready" if down else "IMEX members are not connected to each other",
        code="member-down" if down else "disconnected",
        action=Action.CHECK_FABRIC,
        observed=_listed(down or troubles),
        advice=f"Only jobs that include it are affected. If it is up and not just starting: {_REACH}",
    )


def _listed(troubles: Mapping[str, str]) -> str:
    return ", ".join(f"{member} {word}" for member, word in list(troubles.items())[:18])
