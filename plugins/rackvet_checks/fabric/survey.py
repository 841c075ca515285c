"""What the fabric's checks share: choosing who sweeps, and handing out the results."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from rackvet.api import (
    Action,
    Blind,
    CommonCause,
    Evidence,
    Exhibit,
    Fact,
    NodeView,
    Outcomes,
    Peer,
    Probe,
    Result,
    Round,
    Status,
    skip,
)
from rackvet_checks.common.blind import as_unknown
from rackvet_checks.fabric.network import Member, Network, end_of
from rackvet_checks.fabric.sweep import SWEEP, End, through
from rackvet_checks.sources.ib_sysfs import IB_SYSFS, Port, cluster_ports, compute_ports

MOST_FAILURES = 5  # a mute switch would otherwise have every one of its nodes try
MOST_FILE_BYTES = 32 * 2**20

TOOLS = Probe("ib-diags", "command -v ibnetdiscover || :", lambda evidence: bool(evidence.stdout.strip()))
PROBES = (SWEEP, IB_SYSFS, TOOLS)
_NO_TOOLS = Blind("ibnetdiscover was not found", "Install infiniband-diags on one node at least.", code="tool-missing")
_PARTIAL = Blind(
    "the sweep is partial: part of the fabric did not answer",
    "Run `sudo iblinkinfo` on a node: the device behind a port that is Active but `not available` is mute. A switch "
    "or a node that is starting does this for a minute, so run the check again first.",
    code="partial",
)
_ISOLATED = Blind(
    "the sweep found no switch",
    "The port has no link, or the fabric is hidden from it, as from a virtual machine. Sweep from another port.",
    code="no-switch",
)


class Job(NamedTuple):
    """A finding with the ends that it is about. With `task`, it is also work for a technician."""

    result: Result
    ends: Sequence[End] = ()
    task: str = ""


@dataclass
class Survey:
    network: Network
    sweepers: list[tuple[str, Port]] = field(default_factory=list)  # one for each subnet
    trouble: Blind | None = None  # why the compute fabric was not seen whole, in which case nothing counts as missing
    unseen: dict[str, Blind] = field(default_factory=dict)  # by node: why one of its linked ports is in no sweep

    @property
    def file(self) -> str | None:
        """The node that stands for a saved sweep."""
        return next((node for node, member in self.network.members.items() if member.saved), None)

    @property
    def now(self) -> float:
        return max(member.now or 0 for member in self.network.members.values())

    def hand_out(
        self, jobs: Sequence[Job], verdict: Callable[[str], Result], unsure: Blind | None = None
    ) -> Iterator[Any]:
        """Each result goes to the node at one end, or else to the cluster. Then every node gets its verdict."""
        network, file = self.network, self.file
        for result, ends, _ in jobs:
            host = network.host(ends[0]) if ends and not result.group else None
            node = host if host in network.members else host and file
            yield result.on(node) if node else replace(result, common_cause=None)
        yield Exhibit("cable_work", list({job.task: self._work(job) for job in jobs if job.task}.values()))
        for node in network.members:
            if blind := self.unseen.get(node) or self.trouble or unsure:
                cause = None if file else CommonCause(str(blind), Action.FIX_CONFIG, blind.advice, min_nodes=1)
                yield as_unknown(blind, common_cause=cause).on(node)
            else:
                yield verdict(node).on(node)

    def _work(self, job: Job) -> dict[str, Any]:
        network = self.network
        hosts: list[str | None] = [*filter(None, map(network.host, job.ends))] or [None]
        switches = dict.fromkeys(network.name(end.guid) for end in job.ends if network.is_switch(end.guid))
        status = "fail" if job.result.status is Status.FAIL else "warn"
        return {"status": status, "task": job.task, "places": [[h, s] for h in dict.fromkeys(hosts) for s in switches]}


def take_part(node: NodeView, own: Any = None) -> Outcomes:
    """A node's whole share of a fabric check: it says what ports it has."""
    if node.has(SWEEP):
        yield Fact(Member(saved=node.read(SWEEP), own=own))
    elif ports := cluster_ports(node.read(IB_SYSFS)):
        compute = frozenset(port.name for port in compute_ports(node))
        counted = bool(node.profile["compute_ports"])
        yield Fact(Member(ports, compute, counted, bool(node.get(TOOLS)), node.now, node.uptime, own=own))
    else:
        yield skip("the node has no InfiniBand port")


def ask(node: str, probe: Probe[Any]) -> Generator[Round, Any, Any]:
    """The parsed output, or the Blind. The probe runs once, however many checks ask."""
    answers = yield Round({node: probe}, shared=True)
    return answers[node]


def aimed(probe: Probe[Any], port: Port) -> Probe[Any]:
    return through(probe, port.smi_device, 1) if port.smi_device else through(probe, port.device, port.number)


def take_survey(peers: Sequence[Peer[Member]], *, storage: bool = False) -> Generator[Round, Any, Survey]:
    """Sweeps from a port that no sweep has seen yet, until there is none. Every check makes the same choices."""
    network = Network({peer.node: peer.fact for peer in peers})
    survey = Survey(network)
    for sweep in (peer.fact.saved for peer in peers if peer.fact.saved):
        network.add(sweep)
        if sweep.is_partial:
            survey.trouble = _PARTIAL
        elif not any(map(network.is_switch, sweep.devices)):
            survey.trouble = _ISOLATED
    linked = [(node, port) for node, member in network.members.items() for port in member.ports if port.linked]
    failed: dict[str, Blind] = {}
    for node, port in sorted(linked, key=_fitness(network)):
        member = network.members[node]
        is_wanted = storage or port.name in member.compute
        can_sweep = member.has_tools and port.can_query and node not in failed and len(failed) < MOST_FAILURES
        if not (is_wanted and can_sweep) or end_of(port) in network.links:
            continue
        answer = yield from ask(node, aimed(SWEEP, port))
        if isinstance(answer, Blind):
            failed[node] = answer
        elif not (switches := {guid for guid, device in answer.devices.items() if device.is_switch}):
            failed[node] = _PARTIAL if answer.is_partial or network.cables else _ISOLATED
        elif switches & network.devices.keys():  # the first sweep of this subnet missed the port
            failed[node] = _PARTIAL
            network.add(answer)
        else:
            network.add(answer)
            survey.sweepers.append((node, port))
            if answer.is_partial and port.name in member.compute:
                survey.trouble = _PARTIAL

    _note_the_unseen(survey, linked, failed, storage=storage)
    return survey


def _note_the_unseen(
    survey: Survey, linked: Sequence[tuple[str, Port]], failed: Mapping[str, Blind], *, storage: bool
) -> None:
    network = survey.network
    has_tools = any(member.has_tools for member in network.members.values())
    why = survey.trouble or next(iter(failed.values()), _ISOLATED if has_tools else _NO_TOOLS)
    seen = {network.adapters[end][:2] for end in network.links if end in network.adapters}
    for node, port in linked:
        is_compute = port.name in network.members[node].compute
        if (node, port.name) not in seen and (is_compute or storage):
            survey.unseen[node] = why
            survey.trouble = why if is_compute else survey.trouble
    if not network.cables:
        survey.trouble = why


def _fitness(network: Network) -> Callable[[tuple[str, Port]], tuple[bool, bool, bool]]:
    """Compute ports first, and among them those of nodes whose compute ports are all active."""
    ailing = {n for n, m in network.members.items() if any(p.name in m.compute and not p.active for p in m.ports)}
    return lambda one: (one[1].name not in network.members[one[0]].compute, not one[1].active, one[0] in ailing)


def site_file(name: str, what: str, parse: Callable[[Evidence], Any]) -> Probe[Any]:
    """A file of the site's. `rackvet inspect` can be given it, and `from_controller` aims it at a path."""
    probe = from_controller(Probe(name, "", parse, max_bytes=MOST_FILE_BYTES), what)
    return replace(probe, variant="", when=lambda node: False)


def from_controller(probe: Probe[Any], path: str) -> Probe[Any]:
    """For a round, so that one copy of the file is kept as evidence."""
    command = f"read {path}"

    def fetch(_: object) -> Evidence:
        try:
            with Path(path).expanduser().open("rb") as file:
                content = file.read(MOST_FILE_BYTES + 1)
        except OSError as error:
            return Evidence(command, exit_status=None, not_run=f"{path}: {error.strerror}")
        if len(content) > MOST_FILE_BYTES:
            return Evidence(command, truncated=True)
        return Evidence(command, content.decode("utf-8-sig", errors="replace"))

    return replace(probe, command=command, variant="file", when=None, fetch=fetch)
