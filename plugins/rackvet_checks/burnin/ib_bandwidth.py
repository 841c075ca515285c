"""The bandwidth of every compute port, measured between nodes."""

import shlex
from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rackvet.api import (
    Action,
    Blind,
    CommonCause,
    Component,
    Exhibit,
    Fact,
    Measure,
    NodeView,
    Outcomes,
    Peer,
    Result,
    Round,
    Rounds,
    ToolMissing,
    check,
    ok,
    on_node,
    skip,
    unknown,
)
from rackvet_checks.burnin.members import Lacking, groups_of, lacking, port_rate, ports_to_test, slow_path, unanswered
from rackvet_checks.burnin.pairing import MOST_RETESTS, End, Pair, Rail, ring_rounds
from rackvet_checks.burnin.perftest import FIRST_TCP_PORT, FLAGS, Build, Outcome, build_probe, round_probe
from rackvet_checks.common.reporter import Reporter
from rackvet_checks.infiniband.gpudirect_rdma import HOST
from rackvet_checks.load.figures import Figure, Spread, figure_row
from rackvet_checks.load.running import Floor, Tool
from rackvet_checks.sources.ib_sysfs import IB_SYSFS, Port
from rackvet_checks.sources.pci import PCI_DEVICES

FLOOR_SHARE = 0.9  # of the port's rate
SLOW_ADVICE = (
    "It is slow with partners that are fast with others. Read the link's bit error rate with mlxlink, and the "
    "adapter's PCIe link with `lspci -vv`. Clean and reseat the optics, then swap the cable, then the switch port."
)
PATH_ADVICE = (
    "The trouble is on the way between their switches: other traffic, or a bad link. Follow the way with `ibtracert`, "
    "and run `ibqueryerrors`."
)
SETUP_ADVICE = (
    f"The nodes have to reach each other on TCP ports from {FIRST_TCP_PORT} up, one a rail, and the login needs an "
    "unlimited `ulimit -l`. `rackvet explain last {node} ib.bandwidth --full` shows what both ends printed."
)
ALL_SLOW = CommonCause(
    "no pair of nodes is fast on some rail; likely cause: its switches, or a setting that all nodes share",
    Action.CHECK_FABRIC,
    "Check the rail's switches, and ACS and the IOMMU on the nodes. If this speed is normal here, lower `floor`.",
    min_nodes=3,
    min_share=1.0,
    code="rail-slow",
)


@dataclass(frozen=True)
class Adapter:
    port: Component
    flags: tuple[str, ...]
    gpu_flags: tuple[str, ...]  # to use its GPU's memory, if it can


@dataclass(frozen=True)
class Member:
    address: str
    adapters: tuple[Adapter, ...]  # by rail
    floor: float


def _adapter(node: NodeView, port: Port, build: Build) -> Adapter:
    devices = node.get(PCI_DEVICES) or []
    above = next((set(device.bridges) for device in devices if device.address == port.address), set())
    gpu = max((d for d in devices if d.is_gpu), key=lambda d: len(above.intersection(d.bridges)), default=None)
    host = node.get(HOST)
    gpu_flags: tuple[str, ...] = ()
    if build.cuda and gpu and above.intersection(gpu.bridges) and host and (host.peermem or build.dma_buf):
        gpu_flags = (f"--use_cuda_bus_id={gpu.address}", *(() if host.peermem else ("--use_cuda_dmabuf",)))
    return Adapter(port.component, ("-d", port.device, "-i", str(port.number)), gpu_flags)


class Group:
    """Nodes that are alike, and so are paired with each other."""

    def __init__(self, members: Mapping[str, Member]) -> None:
        self.members = dict(members)
        adapters = [member.adapters for member in members.values()]
        self.rails = [Rail(list(members)) for _ in adapters[0]]
        self.on_gpu = all(adapter.gpu_flags for own in adapters for adapter in own)
        self.floor = min(member.floor for member in members.values())
        self.memory = "GPU" if self.on_gpu else "host"
        self.errors: dict[tuple[str, int], Outcome] = {}  # by node and rail: the last test that gave no figure
        self.blind: dict[str, Blind] = {}
        self._ring = ring_rounds(list(members))
        self._retests = 0

    def next_pairs(self) -> list[tuple[int, Pair]]:
        while self._ring:
            if pairs := [pair for pair in self._ring.pop(0) if self.blind.keys().isdisjoint(pair)]:
                return [(rail, pair) for rail in range(len(self.rails)) for pair in pairs]
        if not self._retests:  # from here on the bar stays, so that no verdict is taken back
            figures = [test.gbps for rail in self.rails for tests in rail.tests.values() for test in tests if test.gbps]
            for rail in self.rails:
                rail.least = max(self.floor, Spread.of(figures).least if figures else 0)
        self._retests += 1
        if self._retests > MOST_RETESTS:
            return []
        return [(number, pair) for number, rail in enumerate(self.rails) for pair in rail.retests()]

    def flags(self, node: str, rail: int) -> list[str]:
        adapter = self.members[node].adapters[rail]
        return [*adapter.flags, "-p", str(FIRST_TCP_PORT + rail), *(adapter.gpu_flags if self.on_gpu else ())]

    def take(self, rail: int, pair: Pair, answers: Mapping[str, dict[int, Outcome] | Blind]) -> None:
        """A test with a node that could not take part says nothing of its partner."""
        outcomes = {}
        for node in pair:
            if isinstance(answer := answers[node], Blind):
                self.blind[node] = answer
                for each in self.rails:
                    each.drop(node)
            else:
                outcomes[node] = answer.get(rail, Outcome(None, "ib_write_bw was not started"))
        if len(outcomes) == 2:
            sent = outcomes[pair.sender]
            self.rails[rail].add(pair, sent.gbps or 0)
            for node in pair if sent.gbps is None else ():
                self.errors[node, rail] = sent if sent.link_broke or outcomes[node].gbps else outcomes[node]


def _play(groups: Sequence[Group], command: Sequence[str]) -> Generator[Round, Any, None]:
    while tests := [(group, rail, pair) for group in groups for rail, pair in group.next_pairs()]:
        commands: dict[str, dict[int, list[str]]] = defaultdict(dict)
        for group, rail, (sender, receiver) in tests:
            commands[receiver][rail] = [*command, *group.flags(receiver, rail)]
            commands[sender][rail] = [*command, *group.flags(sender, rail), group.members[receiver].address]
        answers = yield Round({node: round_probe(by_rail) for node, by_rail in commands.items()})
        for group, rail, pair in tests:
            group.take(rail, pair, answers)


def _judge_port(group: Group, node: str, number: int) -> Iterator[Result]:
    rail, adapter = group.rails[number], group.members[node].adapters[number]
    port = adapter.port
    ends = [end for end in (End(node, True), End(node, False)) if not rail.is_cleared(end)]
    if not ends:
        return
    bad = [end for end in ends if rail.is_bad(end)]
    tests = [test for end in bad or ends for test in rail.tests[end]]
    error = group.errors.get((node, number))
    observed = ", ".join(dict.fromkeys(f"{test.gbps:.0f} Gb/s with {test.partner}" for test in tests[-4:]))
    report = Reporter(
        Action.CHECK_FABRIC, component=port, observed=observed, expected=f"at least {rail.least:.0f} Gb/s"
    )
    if not tests:
        advice = "Mend what stopped the others, and run it again."
        yield unknown("no partner was left to test with", code="no-partner", component=port, advice=advice)
    elif error and not error.link_broke and not any(test.gbps for test in tests):
        yield report.unknown(
            "cannot-run", "ib_write_bw could not run", SETUP_ADVICE, observed=error.error, expected=None
        )
    elif bad:
        way = "" if len(ends) == 2 else " to send" if bad[0].sends else " to receive"
        code, trouble = ("slow", f"is slow{way}") if any(t.gbps for t in tests) else ("breaks-off", "fails under load")
        command = on_node(f"sudo mlxlink -d {shlex.quote(adapter.flags[1])} -c -m")
        yield report.fail(code, f"port {port.name} {trouble}", SLOW_ADVICE, command=command)
    elif len(rail.ends) > 4 and not any(map(rail.is_cleared, rail.ends)):
        yield report.unknown("rail-slow", "no pair is fast on this rail", ALL_SLOW.advice, common_cause=ALL_SLOW)
    else:
        summary = "a pair is slow, and with no known-good partner rackvet cannot tell which end"
        advice = "Test again with known-good nodes, so that there are three or more: --var partners=NODESET."
        yield report.unknown("undecided", summary, advice)


def _verdicts(group: Group) -> Iterator[Result | Exhibit | Measure]:
    figures: list[tuple[str, Figure, bool, float]] = []
    metric = f"RDMA write bandwidth from {group.memory} memory"
    for node, member in group.members.items():
        if blind := group.blind.get(node):
            yield unanswered(node, blind)
            continue
        speeds = [min(rail.best(End(node, True)), rail.best(End(node, False))) for rail in group.rails]
        for number, (adapter, gbps) in enumerate(zip(member.adapters, speeds, strict=True)):
            problems = list(_judge_port(group, node, number))
            yield from (problem.on(node) for problem in problems)
            if gbps:
                figure = Figure(
                    "ib.bandwidth", metric, gbps, "Gb/s", adapter.port.name, group.floor or None, engine="perftest"
                )
                figures.append((node, figure, not problems, group.rails[number].least))
                yield Measure(adapter.port, {"ib_write_bw_gbps": gbps, "ib_write_bw_memory": group.memory}).on(node)
        summary = f"{len(speeds)} ports send and receive at full speed"
        yield ok(summary, observed=f"{min(speeds):.0f} Gb/s or more, from {group.memory} memory").on(node)
    for number, rail in enumerate(group.rails):
        for pair, tries in rail.bad_paths():
            if len(tries) > 1:
                port = group.members[pair.sender].adapters[number].port
                way = f"{pair.sender} to {pair.receiver}, {port.name}"
                yield slow_path("two good ports are slow with each other", way, f"{max(tries):.0f} Gb/s", PATH_ADVICE)
    if figures:
        spread = Spread.of([figure.value for _, figure, *_ in figures])
        rows = [figure_row(node, figure, spread, passed=good, least=least) for node, figure, good, least in figures]
        yield Exhibit("figures", rows)


def in_pairs(peers: Sequence[Peer[Member | Lacking]], tool: str, arguments: Sequence[str]) -> Rounds:
    alike: list[dict[str, Member]] = yield from groups_of("ib.bandwidth", peers, lambda member: len(member.adapters))
    groups = [Group(members) for members in alike]
    yield from _play(groups, [tool, *FLAGS, *arguments])
    for group in groups:
        yield from _verdicts(group)


@check("ib.bandwidth", probes=[IB_SYSFS, build_probe, PCI_DEVICES, HOST], rounds=in_pairs)
def bandwidth(
    node: NodeView,
    *,
    tool: Tool = "ib_write_bw",
    arguments: Sequence[str] = (),
    floor: Floor = None,
    roce: bool = False,
    must_run: bool = False,
) -> Outcomes:
    """Every compute port sends and receives at full speed.

    Runs `tool` between idle nodes of one model, rail by rail and all pairs at once, from GPU memory if every node's
    build can. `arguments` are added to both ends' commands. Set `roce` where the compute fabric is Ethernet.

    A pair under `floor` (Gb/s; by default the profile's `ib_write_floor`, or 90% of the port's rate) or well under the
    others is tested again with known-good partners, so only the port fails that is slow [slow] or carries nothing
    [breaks-off]. Good ports that are slow only with each other warn [slow-path]. It is unknown with no good partner
    [undecided] or none at all left [no-partner], with no fast pair on a rail [rail-slow], and if the test cannot be set
    up [cannot-run]. A missing tool is skipped, unless `must_run` is set and the node has a partner.
    """
    if not (ports := ports_to_test(node, roce)):
        yield skip("the node has no compute ports")
        return
    try:
        build = node.read(build_probe(tool))
    except ToolMissing as missing:
        yield lacking(f"{missing}; install perftest, or build github.com/linux-rdma/perftest with CUDA", must_run)
        return
    adapters = tuple(_adapter(node, port, build) for port in ports)
    yield Fact(Member(build.address or node.name, adapters, _usual_floor(node, ports) if floor is None else floor))


def _usual_floor(node: NodeView, ports: Sequence[Port]) -> float:
    """A profile's floor above the rate was inherited from a model with faster ports."""
    rate, floor = port_rate(node, ports), node.profile["ib_write_floor"]
    return float(floor) if floor is not None and floor < rate else FLOOR_SHARE * rate
