"""The evidence of one check on one node, with the lines marked that its problems rest on.

A check does not say which lines it read. Where no citation names them, a line is marked if no healthy node or part has
it, and it holds the most of what the result says: the observed value, and the numbers and words of the summary.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from functools import cache, lru_cache

from rackvet.model.parts import Component
from rackvet.model.probe import Evidence
from rackvet.model.recording import Recording
from rackvet.model.result import Result, Status
from rackvet.report.citations import Citation, citation_of, cited_lines
from rackvet.report.digests import legible
from rackvet.report.excerpts import About, sort_out
from rackvet.report.json_report import plain

_MOST_MARKS = 8  # for one result in one output
_AROUND = 2  # lines that are shown on each side of a marked one
_MOST_WITNESSES = 4  # nodes that are tried for the evidence of a result about many
_STEM = 4  # letters, so that "remapped" meets "remapping"
_NUMBER = re.compile(r"\b[0-9a-f]{4}(?::[0-9a-f]{2,4})+(?:\.\d)?|(?<![\w.-])\d+(?:\.\d+)*")
_FIGURE = re.compile(r"(\d[\d,]+(?:\.(\d+))?) [A-Za-z]+/s\b")  # a rate, which a summary may round
_IDENTITY = re.compile(r"<gpu id|\b(?:serial|uuid)\b", re.IGNORECASE)
_EVERYWHERE = frozenset(
    "the and are has have its not than that was were with for from gpu node one".split()  # noqa: SIM905
)


@dataclass
class Output:
    node: str
    key: str
    evidence: Evidence
    source: str
    lines: list[str]
    about: list[About]
    is_for_parts: bool  # the check's problems here are all of particular parts
    marked: set[int] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    is_cited: bool = False  # if only for its errors

    @property
    def is_telling(self) -> bool:
        return bool(self.marked or self.is_cited or self.evidence.timed_out)

    def cite(self, citation: Citation) -> bool:
        """Marks what the citation names here, and says whether there is any."""
        pattern = citation.pattern_for(self.key)
        places = cited_lines(pattern, "\n".join(self.lines)) if pattern else set()
        if not (places or (pattern and pattern.search(self.evidence.stderr))):
            return False
        if any(self.about[at] is About.OURS for at in places):
            places = {at for at in places if self.about[at] is not About.THEIRS}
        self.marked |= places
        self.is_cited = True
        if citation.note and citation.note not in self.notes:
            self.notes.append(citation.note)
        return True

    def excerpt(self, most: int) -> Iterator[tuple[str, str]]:
        """Pairs of "marked", "line" or "gap", and a text. Marked lines have the first claim, then those near them."""
        shown = About.OURS if self.is_for_parts and About.OURS in self.about else About.NEITHER

        def fitting(places: Iterable[int]) -> Iterator[int]:
            return (
                at for at in places if 0 <= at < len(self.lines) and self.about[at] is shown and self.lines[at].strip()
            )

        near = set(fitting(at + step for at in self.marked for step in range(-_AROUND, _AROUND + 1)))
        ends = list(itertools.islice(fitting(range(len(self.lines))), most + 1))
        if len(ends) > most and shown is About.OURS and self.marked:
            ends = [at for at in fitting(range(len(self.lines))) if _IDENTITY.search(self.lines[at])][:_MOST_MARKS]
        elif len(ends) > most and shown is About.NEITHER and (self.marked or self.is_for_parts):
            ends = []  # they could be taken for the failing part's
        else:  # the end of a log matters as much as its start
            ends[most // 2 :] = itertools.islice(fitting(reversed(range(len(self.lines)))), most)
        kept = sorted(list(dict.fromkeys((*sorted(self.marked), *sorted(near), *ends)))[:most])
        for before, at in zip([-1, *kept], [*kept, len(self.lines)], strict=True):
            if gap := at - before - 1 - self.lines[before + 1 : at].count(""):
                others = " about other parts" * (self.about[before + 1 : at].count(About.THEIRS) >= gap)
                yield "gap", f"({gap:,} line{'s' * (gap > 1)}{others} left out)"
            if at < len(self.lines):
                yield "marked" if at in self.marked else "line", self.lines[at]


class Grounds:
    def __init__(self, recording: Recording) -> None:
        self._plan, self._nodes = recording.plan, recording.run.profiles
        self._record = lru_cache(maxsize=4)(recording.record)
        self._named = cache(self._evidence_named)
        self._usual_lines: dict[tuple[str, str], Set[str]] = {}
        self._problems: dict[tuple[str | None, str], list[Result]] = defaultdict(list)
        passed = defaultdict(list)
        for result in recording.run.results:
            if result.status.is_problem:
                self._problems[result.node, result.check].append(result)
            elif result.status is Status.PASS and result.node:
                passed[result.check].append(result.node)
        self._healthy = {
            check: next((node for node in nodes if (node, check) not in self._problems), None)
            for check, nodes in passed.items()
        }

    def of(self, node: str, check: str) -> list[Output]:
        """Those that tell come first."""
        return self._outputs(node, check, self._problems.get((node, check), []))

    def of_many(self, result: Result, nodes: Sequence[str]) -> list[Output]:
        """For a result about the cluster or a group: what one of the nodes that it affects saw."""
        fallback: list[Output] = []
        for node in [node for node in nodes or self._nodes if node in self._nodes][:_MOST_WITNESSES]:
            own = [] if citation_of(result) else self._problems.get((node, result.check))
            outputs = self._outputs(node, result.check, own or [result])
            if telling := [output for output in outputs if output.is_telling]:
                return telling
            fallback = fallback or [output for output in outputs if output.lines]
        return fallback

    def _outputs(self, node: str, check: str, problems: Sequence[Result]) -> list[Output]:
        parts = [result.component for result in problems if result.component]
        cited = [(result, citation_of(result)) for result in problems[:_MOST_MARKS]]
        citations = [citation for _, citation in cited if citation]
        if len(parts) < len(problems) or any(citation.any_node for citation in citations):
            parts = []
        outputs = []
        for key, evidence in self._evidence(node, check, citations):
            source, lines = legible(key, evidence)
            outputs.append(Output(node, key, evidence, source, lines, _about(lines, parts), bool(parts)))
        uncited = []
        for result, citation in cited:
            found = [output for output in outputs if citation and output.cite(citation)]
            if citation and citation.any_node:
                outputs += [] if found else self._borrowed(citation)
            elif not found:
                uncited.append(result)
        odd = [self._odd_lines(output, check) for output in outputs] if uncited else []
        for result in uncited:
            _mark(outputs, odd, result)
        if any(result.status is Status.UNKNOWN for result in problems):
            for output in outputs:
                output.is_cited |= output.evidence.exit_status != 0
        return sorted(outputs, key=lambda output: not output.is_telling)

    def _evidence(self, node: str, check: str, citations: Sequence[Citation]) -> Iterator[tuple[str, Evidence]]:
        evidence, recorded = self._record(node).evidence, self._plan.check_on(node, check)
        probes = recorded.probes if recorded else ()
        shared = [f"{name}:" for name in probes if name not in evidence]
        rounds = [key for key in evidence if key.startswith((f"{check}:round-", *shared))]
        cited = [name for citation in citations for name in citation.patterns]
        keys = (*probes, *rounds, *cited)
        return ((key, evidence[key]) for key in dict.fromkeys(keys) if key in evidence)

    def _borrowed(self, citation: Citation) -> list[Output]:
        """From the first node that ran the cited probe for all, such as a sweep of the fabric."""
        for node in self._nodes:
            for key, evidence, (source, lines) in self._named(node, tuple(citation.patterns)):
                output = Output(node, key, evidence, source, lines, _about(lines, []), is_for_parts=False)
                if output.cite(citation):
                    return [output]
        return []

    def _evidence_named(self, node: str, names: tuple[str, ...]) -> list[tuple[str, Evidence, tuple[str, list[str]]]]:
        found = self._record(node).evidence.items()
        return [(key, evidence, legible(key, evidence)) for key, evidence in found if key.partition(":")[0] in names]

    def _odd_lines(self, output: Output, check: str) -> list[int]:
        """The places of those that neither a healthy node nor another part has. Of equal lines, the last counts."""
        healthy = self._healthy.get(check)
        if healthy and (healthy, output.key) not in self._usual_lines:
            evidence = self._record(healthy).evidence.get(output.key)
            self._usual_lines[healthy, output.key] = set(legible(output.key, evidence)[1] if evidence else ())
        last = dict(zip(output.lines, itertools.count()))
        theirs = set()
        if output.is_for_parts:
            theirs = {line for line, about in zip(output.lines, output.about, strict=True) if about is About.THEIRS}
        usual = self._usual_lines.get((healthy or "", output.key), set())
        return sorted(last[line] for line in last.keys() - theirs - usual)


def _about(lines: Sequence[str], parts: Sequence[Component]) -> list[About]:
    """A blank line goes with the line before it."""
    if not parts:
        return [About.NEITHER] * len(lines)
    sorted_out = iter(sort_out([line for line in lines if line.strip()], parts))
    about = [About.NEITHER]
    for line in lines:
        about.append(next(sorted_out) if line.strip() else about[-1])
    return about[1:]


def _mark(outputs: Sequence[Output], odd: Sequence[Sequence[int]], result: Result) -> None:
    observed = plain(result.observed).lower()
    said = f"{result.summary} {observed}".lower()
    numbers, stems = _numbers(said), _stems(f"{said} {result.short_code or ''}")
    figure = _FIGURE.match(plain(result.observed))

    def score(output: Output, at: int) -> int:
        line = output.lines[at][:1000].lower()
        quotes = len(observed) > 3 and observed in line
        points = 2 * quotes + len(numbers & _numbers(line)) + len(stems & _stems(line))
        points += 3 * bool(figure and _holds(line, float(figure[1].replace(",", "")), len(figure[2] or "")))
        return points and points + (output.about[at] is About.OURS)

    scores = [{at: score(output, at) for at in places} for output, places in zip(outputs, odd, strict=True)]
    best = max((points for found in scores for points in found.values()), default=0)
    for output, found in zip(outputs, scores, strict=True):
        output.marked.update([at for at, points in found.items() if points == best > 0][-_MOST_MARKS:])


def _holds(line: str, figure: float, decimals: int) -> bool:
    return any(round(float(number), decimals) == figure for number in re.findall(r"\b\d+(?:\.\d+)?\b", line))


def _numbers(text: str) -> set[str]:
    return {re.sub(r"\.0+$", "", number) for number in _NUMBER.findall(re.sub(r"(?<=\d),(?=\d{3})", "", text))}


def _stems(text: str) -> set[str]:
    return {word[:_STEM] for word in re.findall(r"[a-z]{3,}", text) if word not in _EVERYWHERE}
