"""What is new, worse or cleared since earlier runs, and what is silenced."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from fnmatch import fnmatchcase

from rackvet.model.copying import with_fields
from rackvet.model.findings import find_causes
from rackvet.model.nodeset import fold, members
from rackvet.model.result import Change, Result, Silence, SilencedPart, Status
from rackvet.model.run import Run

EVERY_NODE = "all"  # a silence's node set that also covers cluster findings
SETTLED_AFTER = timedelta(days=3)  # a problem that returns sooner comes and goes


@dataclass(frozen=True)
class OpenProblem:
    """A problem as it was last seen. It stays open until evidence shows that it has gone."""

    result: Result
    last_seen: datetime
    led: bool  # it was a finding, not a symptom
    among: str = ""  # the nodes of that run, if it took all of them to see it
    gone: datetime | None = None  # when it cleared; it is kept for a while after that, to know it if it returns


def apply_silences(run: Run, silences: Sequence[Silence], *, even_triage: bool = False) -> Run:
    """A silence covers a finding's symptoms too. It does not hide the answer from someone who asks for a triage."""
    if not silences or (run.is_triage and not even_triage):
        return run

    def silence_of(result: Result) -> Silence | None:
        for silence in silences:
            if _reaches(silence, result.check, _nodes_of(result) or run.profiles) and not _is_other_part(
                silence, result
            ):
                return replace(silence, parts=())
        return None

    results = list(run.results)
    for position, cause in find_causes(run.results).items():
        if silence := silence_of(run.results[cause]) or silence_of(run.results[position]):
            results[position] = replace(results[position], silence=silence)
    return replace(run, results=tuple(results))


def for_parts(silence: Silence, problems: Iterable[OpenProblem]) -> Silence:
    """The silence, tied to the parts whose open problems it covers."""
    parts = {
        SilencedPart(result.node, result.check, result.subject, result.part): None
        for result in (problem.result for problem in problems)
        if result.part and _reaches(silence, result.check, _nodes_of(result) or [EVERY_NODE])
    }
    return replace(silence, parts=tuple(parts))


def _reaches(silence: Silence, check: str, nodes: Iterable[str]) -> bool:
    covers_nodes = silence.nodes == EVERY_NODE or members(silence.nodes).issuperset(nodes)
    return covers_nodes and fnmatchcase(check.lower(), silence.check.lower())


def _is_other_part(silence: Silence, result: Result) -> bool:
    """Whether the silence was made for another part under this check, or for the one that was in this place."""
    if not result.part:
        return False
    here = [made_for for made_for in silence.parts if made_for.node == result.node]
    meant = {m.part for m in here if m.check == result.check or (m.subject and m.subject == result.subject)}
    return bool(meant) and meant.isdisjoint(_known_as(result))


def _known_as(result: Result) -> set[str | None]:
    return {result.part, *((result.component.id, result.component.serial) if result.component else ())}


def _nodes_of(result: Result) -> Sequence[str]:
    """None for the whole cluster."""
    return (result.node,) if result.node else result.group.nodes if result.group else ()


def track_changes(run: Run, earlier: Iterable[OpenProblem]) -> tuple[Run, list[OpenProblem]]:
    """The run with each problem's change and with what it cleared, and the problems that are open after it."""
    before = defaultdict(list)
    for problem in earlier:
        before[_identity(problem.result)].append(problem)

    results = list(run.results)
    causes = find_causes(run.results)
    for position in causes:
        results[position] = _compared(results[position], before.get(_identity(results[position]), []), run.started)
    for position, cause in causes.items():  # a cause is worse when it takes more with it
        spreads = results[position].status is Status.FAIL and results[position].is_news
        if spreads and results[cause].change is Change.ONGOING:
            results[cause] = replace(results[cause], change=Change.WORSE)

    everyone = fold(run.profiles)

    def among(result: Result) -> str:
        if result.group and not result.node:
            return fold(node for node in result.group.nodes if node in run.profiles) or everyone
        return everyone if result.by_peers or not result.node else ""

    still_open = [
        OpenProblem(results[position], run.started, cause == position, among(results[position]))
        for position, cause in causes.items()
    ]
    seen = {_identity(problem.result) for problem in still_open}
    evidence = _Evidence(run)
    cleared = []
    for problem in (problem for identity, problems in before.items() if identity not in seen for problem in problems):
        as_cleared = replace(problem.result, change=Change.CLEARED, silence=None, explains=())
        has_settled = run.started - (problem.gone or problem.result.first_seen or run.started) >= SETTLED_AFTER
        if not evidence.clears(problem) or (problem.gone and not has_settled):
            still_open.append(problem)
        elif problem.gone and problem.result.returns:  # its last clearing was not told
            cleared.append(replace(as_cleared, returns=0))
        elif problem.led and not problem.gone:
            as_cleared = replace(as_cleared, returns=0) if has_settled else as_cleared
            cleared.append(as_cleared)
            if not problem.result.silence:
                still_open.append(replace(problem, result=as_cleared, gone=run.started))
    return replace(run, results=tuple(results), cleared=tuple(cleared)), still_open


def _identity(result: Result) -> tuple[object, ...]:
    """Going blind is a problem of its own: it neither replaces nor ends a fault."""
    return _place(result), result.check, result.subject, result.status is Status.UNKNOWN


def _place(result: Result) -> object:
    """A node, a group whatever its members are now, or None for the cluster."""
    return result.node or (result.group and (result.group.kind, result.group.name))


def _compared(result: Result, before: Sequence[OpenProblem], now: datetime) -> Result:
    same_part = [p for p in before if not (result.part and p.result.part) or p.result.part in _known_as(result)]
    was = [problem.result for problem in same_part if not problem.gone]
    if not was:  # or only of the part that this one has replaced
        lately = (p.result for p in same_part if p.gone and now - p.gone < SETTLED_AFTER)
        fault = result.status, result.action, result.code
        alike = [old.returns + 1 for old in lately if (old.status, old.action, old.code) == fault]
        return with_fields(result, change=Change.NEW, first_seen=now, returns=max(alike, default=0))
    worst_before = max(old.status.rank for old in was)
    if result.status.rank > worst_before:
        change = Change.WORSE
    elif all(old.silence for old in was) and not result.silence:
        change = Change.NEW  # its silence has ended
    elif result.status.rank == worst_before and result.action not in {old.action for old in was}:
        change = Change.NEW  # another fault of the same part
    else:
        change = Change.ONGOING
    returns = max(old.returns for old in was) if change is Change.ONGOING else 0
    return with_fields(result, change=change, first_seen=min(old.first_seen or now for old in was), returns=returns)


class _Evidence:
    """Where a run looked well enough to say that something is no longer there."""

    def __init__(self, run: Run) -> None:
        self._judged: dict[str, set[str | None]] = defaultdict(set)
        self._blind: set[tuple[object, str]] = set()
        for result in run.results:
            if result.status is Status.UNKNOWN:
                self._blind.add((_place(result), result.check))
            elif result.status is not Status.SKIP:
                self._judged[result.check].add(result.node)
            if result.status.is_problem:  # a GPU that has fallen off the bus has not got over its memory errors
                self._blind.update((_place(result), check) for check in result.explains if check != result.check)

    def clears(self, problem: OpenProblem) -> bool:
        node, check = problem.result.node, problem.result.check
        if (_place(problem.result), check) in self._blind:
            return False
        if (node not in self._judged[check]) if node else ((None, check) in self._blind):
            return False
        among = members(problem.among)
        return not among or 2 * len(among & self._judged[check]) > len(among)
