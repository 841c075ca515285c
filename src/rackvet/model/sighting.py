"""The little of a run that statistics need: what failed, and where the run could see."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from rackvet.model.findings import find_causes
from rackvet.model.node import Profile
from rackvet.model.nodeset import fold
from rackvet.model.parts import Component
from rackvet.model.result import Result, Status
from rackvet.model.run import Run


@dataclass(frozen=True)
class Failure:
    """One cause in one place, with its failing symptoms."""

    place: str  # a node, a group, or empty for the cluster
    check: str
    code: str
    summary: str
    failing: tuple[tuple[str, str], ...]  # each a place and a check
    nodes: tuple[str, ...] = ()  # those that it makes unfit
    parts: tuple[Component, ...] = ()
    explains: tuple[str, ...] = ()
    by_peers: bool = False


@dataclass(frozen=True)
class Sighting:
    failures: tuple[Failure, ...] = ()
    judged: Mapping[str, list[str]] = field(default_factory=dict)  # by node set, the checks that gave a verdict there
    seen: str = ""  # the nodes that failed, or on which most checks that applied could tell
    gpus: Mapping[str, int] = field(default_factory=dict)  # by node set, how many each should have
    is_simulated: bool = False


def sighting_of(run: Run, profiles: Mapping[str, Profile]) -> Sighting:
    """A triage names suspects for one job, which is no verdict on the fleet."""
    if run.is_triage:
        return Sighting()
    judged: dict[str, set[str]] = {node: set() for node in run.profiles}
    blind: dict[str, set[str]] = defaultdict(set)
    for result in run.results:
        if result.node in judged and result.status is not Status.SKIP:
            (blind if result.status is Status.UNKNOWN else judged)[result.node].add(result.check)
            if result.status.is_problem:  # a GPU that has fallen off the bus has not got over its memory errors
                blind[result.node].update(check for check in result.explains if check != result.check)
    alike, by_count = defaultdict(list), defaultdict(list)
    for node, checks in judged.items():
        checks -= blind[node]
        alike[frozenset(checks)].append(node)
        if (profile := profiles.get(run.profiles[node])) and isinstance(count := profile.expects.get("gpus"), int):
            by_count[count].append(node)
    is_unclear = {
        n for n, status in run.statuses.items() if status is Status.UNKNOWN and len(blind[n]) >= len(judged[n])
    }
    return Sighting(
        _failures(run),
        {fold(nodes): sorted(checks) for checks, nodes in alike.items()},
        fold(node for node, status in run.statuses.items() if status is not Status.SKIP and node not in is_unclear),
        {fold(nodes): count for count, nodes in by_count.items()},
        run.is_simulated,
    )


def _place(result: Result) -> str:
    return result.node or (f"{result.group.kind} {result.group.name}" if result.group else "")


def _failures(run: Run) -> tuple[Failure, ...]:
    if Status.FAIL not in {result.status for result in run.results}:
        return ()
    together: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for position, root in find_causes(run.results).items():
        result, cause = run.results[position], run.results[root]
        if result.status is Status.FAIL:
            together[_place(cause), cause.check].append(result)
    failures = []
    for (place, check), results in together.items():
        lead = next(r for r in results if (_place(r), r.check) == (place, check))
        nodes = {node for r in results for node in ([r.node] if r.node else r.group.nodes if r.group else ())}
        parts = (r.component or (r.part and Component("part", r.subject or "", r.part)) for r in results)
        failures.append(
            Failure(
                place,
                check,
                lead.code_or_usual or check,
                lead.summary,
                tuple(dict.fromkeys((_place(result), result.check) for result in results)),
                tuple(sorted(nodes & run.profiles.keys())),
                tuple(dict.fromkeys(part for part in parts if part and (part.serial or part.id))),
                lead.explains,
                lead.by_peers,
            )
        )
    return tuple(failures)
