"""What only a whole rack, or a whole job, shows of the NVLink domains."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from rackvet.api import Action, Group, Peer, Result, Status, fold_nodes, ok, warn
from rackvet_checks.common.racks import MANY_TRAYS, Domain, Tray, by_rack, nodes_of, rack_group
from rackvet_checks.common.reporter import Reporter
from rackvet_checks.nvlink.fabric_state import SHOW_FABRIC

NO_NVLINK = "NCCL drops to the slower network, with no warning, in a job that includes it."
_DECLARE = "If the split is meant, declare it in nvlink_partitions."
_REPORT = Reporter(Action.CHECK_FABRIC)


@dataclass(frozen=True)
class Member:
    tray: Tray
    domains: frozenset[Domain]  # of its GPUs
    problems: Sequence[Result]
    ready_in_imex: int  # trays, whether or not the run has them
    job: str | None

    @property
    def fails(self) -> bool:
        return any(problem.status is Status.FAIL for problem in self.problems)


Trays = Sequence[Peer[Member]]


def judge_racks(
    peers: Trays, rack_trays: int, nvlink_partitions: Mapping[str, Sequence[str]], count_trays: bool
) -> Iterator[Result]:
    partition_of = {node.lower(): name for name, nodes in nvlink_partitions.items() for node in nodes}
    job = peers[0].fact.job
    strays: list[Result] = []
    for rack, trays in by_rack(peers):
        partitions = defaultdict(list)
        for peer in (peer for peer in trays if peer.fact.domains):
            partitions[partition_of.get(peer.node.lower())].append(peer)
        for name, members in partitions.items():
            strays += _outside_the_clique(rack, members, is_declared=name is not None)
        yield from _merged_partitions(rack, partitions)
        yield from _rack_down(rack, trays)
        if count_trays and not job:
            yield from _short_rack(rack, trays, rack_trays)
    yield from strays
    if job:
        blamed = nodes_of(strays)
        yield from _job_span(job, [peer for peer in peers if peer.node not in blamed], rack_trays)


def _camps(trays: Trays) -> dict[str, str]:
    """The trays of each domain, in words."""
    camps = defaultdict(list)
    for peer in (peer for peer in trays if peer.fact.tray.domain):
        camps[str(peer.fact.tray.domain)].append(peer.node)
    return {domain: fold_nodes(nodes) for domain, nodes in camps.items()}


def _outside_the_clique(rack: str, trays: Trays, *, is_declared: bool) -> Iterator[Result]:
    (usual, most), *others = Counter(peer.fact.tray.domain for peer in trays).most_common()
    if others and others[0][1] == most:
        yield _REPORT.fail(
            "split",
            f"rack {rack} is split into NVLink cliques, with no majority",
            f"Jobs across the split cannot use NVLink. Check the partitions on the switch trays. {_DECLARE}",
            observed=_camps(trays),
            explains=("nvlink.imex",),
        ).within(rack_group(rack, trays))
        return
    for peer in trays:
        # A declared partition may hold only some of a tray's GPUs.
        if usual not in peer.fact.domains or (len(peer.fact.domains) > 1 and not is_declared):
            yield _REPORT.fail(
                "outside-clique",
                f"the tray is outside the NVLink clique of its {'partition' if is_declared else 'rack'}",
                f"{NO_NVLINK} Check the partitions on the switch trays, then reboot this tray. {_DECLARE}",
                observed=", ".join(sorted(str(domain) for domain in peer.fact.domains if domain != usual)),
                expected=str(usual),
                command=SHOW_FABRIC,
                explains=("nvlink.fabric", "nvlink.imex"),
            ).on(peer.node)


def _merged_partitions(rack: str, partitions: Mapping[str | None, list[Peer[Member]]]) -> Iterator[Result]:
    sharing = defaultdict(list)
    for name, trays in partitions.items():
        if len(domains := {peer.fact.tray.domain for peer in trays}) == 1:
            sharing[domains.pop()].append(name)
    if merged := [name for names in sharing.values() if len(names) > 1 for name in names]:
        yield warn(
            f"partitions of rack {rack} that were declared apart share one NVLink clique",
            code="partitions-merged",
            action=Action.FIX_CONFIG,
            subject="partitions",
            observed=", ".join(name or "the undeclared trays" for name in merged),
            advice="Their GPUs can reach each other. Create the partitions again, or correct nvlink_partitions.",
        ).within(rack_group(rack, (peer for name in merged for peer in partitions[name])))


def _rack_down(rack: str, trays: Trays) -> Iterator[Result]:
    failing = [peer for peer in trays if peer.fact.fails]
    if len(failing) >= MANY_TRAYS and 2 * len(failing) > len(trays):
        yield _REPORT.fail(
            "rack-down",
            f"the NVLink fabric is down or unhealthy on most trays of rack {rack}",
            "Compute trays do not fail together. Keep jobs off the rack, and check Fabric Manager and "
            "`nv show system health` on its switch trays.",
            observed=f"{len(failing)} of {len(trays)} trays",
            explains=("nvlink.*", "dcgm.diag"),
        ).within(rack_group(rack, failing))


def _short_rack(rack: str, trays: Trays, rack_trays: int) -> Iterator[Result]:
    """A run of half a rack or less was narrowed on purpose, and IMEX vouches for trays that a run leaves out."""
    seen = max(len(trays), *(peer.fact.ready_in_imex for peer in trays))
    if seen < rack_trays < 2 * len(trays):
        yield _REPORT.warn(
            "short-rack",
            f"rack {rack} has only {seen} of {rack_trays} trays",
            "A job that needs the whole rack cannot run in it. The other trays are down, pulled, or not part "
            "of this run. If the racks are built smaller, set rack_trays.",
            subject="trays",  # it may last for weeks, and is not the same problem as a split
            observed=seen,
            expected=rack_trays,
            explains=("nvlink.imex",),
        ).within(rack_group(rack, trays))


def _job_span(job: str, trays: Trays, rack_trays: int) -> Iterator[Result]:
    camps, needed = _camps(trays), math.ceil(len(trays) / rack_trays)
    group = Group("job", job, tuple(peer.node for peer in trays))
    if len(camps) > needed:
        yield warn(
            f"job {job} spans {len(camps)} NVLink domains, though it would fit in {needed}",
            code="job-spans-domains",
            action=Action.FIX_CONFIG,
            observed=camps,
            expected=needed,
            advice="Between domains its traffic takes the network, at a fraction of NVLink's speed. Give the scheduler "
            "one topology block for each domain; `rackvet run fabric` compares the two.",
        ).within(group)
    elif len(camps) > 1:
        yield ok(f"job {job} spans {len(camps)} NVLink domains, the fewest for its size", observed=camps).within(group)
