"""How the fleet did over a period. docs/query.md defines each figure."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, timezone
from itertools import pairwise
from statistics import mean, median
from typing import Any

from rackvet.model.incidents import WEEK, Incident, find_incidents, puts_back
from rackvet.model.journal import Deed, Ending, Entry
from rackvet.model.nodeset import fold, members, natural_key
from rackvet.model.sighting import Sighting
from rackvet.model.spans import Span, gaps, hours, merged, within
from rackvet.store.database import Database
from rackvet.store.journal_table import load_journal
from rackvet.store.series import load_series
from rackvet.store.sightings import load_sightings

DAY = 86400
LONGEST_GAP = 1.5 * DAY  # between two runs, for the time between them to count as seen
Row = dict[str, Any]


def gather_stats(database: Database, period: Span, nodes: Collection[str] | None = None) -> Row:
    sightings = load_sightings(database, period[1])
    journal = load_journal(database)
    with database.reading() as store:
        series = load_series(database, store)
    serials = {s.part.id: s.part.serial for s in series if s.part.id and s.part.serial}
    measured = Counter(node for node, _ in {(s.node, s.part.name) for s in series if s.part.kind == "gpu"})
    gpus = {nodeset: count for _, sighting in sightings for nodeset, count in sighting.gpus.items()}
    expected = {node: count for nodeset, count in gpus.items() for node in members(nodeset)}

    oldest = sightings[0][0] if sightings else period[0]  # the journal outlives the runs
    journal = [e for e in journal if min(oldest, period[0]) <= e.started.timestamp() <= period[1]]
    incidents = find_incidents(sightings, [e for e in journal if (e.ended or e.started).timestamp() <= period[1]])
    if nodes is not None:
        journal = [entry for entry in journal if entry.node in nodes]
        incidents = [i for i in incidents if any(node in nodes for node, _ in i.all_outages(period[1]))]
    fleet = _Fleet(period, _seen(sightings, period, nodes), {**measured, **expected})
    current = [i for i in incidents if i.began >= period[0] or i.ended is None or i.ended > period[0]]
    begun = [incident for incident in current if incident.began >= period[0]]
    unfit = fleet.outages(current)
    return {
        "since": _utc(period[0]),
        "until": _utc(period[1]),
        "runs": sum(started >= period[0] for started, sighting in sightings if sighting.seen),
        "nodes": len(fleet.seen),
        "simulated": any(sighting.is_simulated for _, sighting in sightings),
        **fleet.totals(unfit),
        "incidents": len(begun),
        "time_to_repair_hours": _time_to_repair(current),
        "causes": _causes(fleet, current),
        "repeat_offenders": _repeat_offenders(fleet, begun, serials),
        "repairs": _repairs(journal, incidents, period),
        "open": [_described(incident, period[1]) for incident in current if incident.ended is None],
        "maintenance_node_hours": round(hours(within(_maintenance(journal), [period])), 1),
        "unseen": [_stretch(gap) for gap in fleet.unseen],
        "unseen_nodes": fleet.unseen_nodes(),
        "timeline": _timeline(fleet, unfit, begun),
    }


def _utc(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, timezone.utc):%Y-%m-%dT%H:%M:%SZ}"


def _stretch(span: Span) -> Row:
    return {"from": _utc(span[0]), "to": _utc(span[1]), "hours": round(hours([span]), 1)}


def _seen(
    sightings: Iterable[tuple[float, Sighting]], period: Span, nodes: Collection[str] | None
) -> dict[str, list[Span]]:
    """By node. A run speaks for the time up to the next one, or for a day if that is long in coming."""
    looks = defaultdict(list)
    for started, sighting in sightings:
        if started >= period[0] - LONGEST_GAP:
            for node in members(sighting.seen):
                looks[node].append(started)
            for node in (node for nodeset in sighting.judged for node in members(nodeset)):
                looks.setdefault(node, [])
    seen = {}
    for node, times in looks.items():
        if nodes is None or node in nodes:
            spans = ((at, then if then - at <= LONGEST_GAP else at + DAY) for at, then in pairwise([*times, period[1]]))
            seen[node] = within(merged(spans), [period])
    return seen


class _Fleet:
    def __init__(self, period: Span, seen: Mapping[str, list[Span]], gpus: Mapping[str, int]) -> None:
        self.period, self.seen, self._gpus = period, seen, gpus
        self._any_seen = merged(span for spans in seen.values() for span in spans)
        self.unseen = gaps(self._any_seen, period)

    def outages(self, incidents: Iterable[Incident]) -> dict[str, list[Span]]:
        """By node, the time in which it was seen, and unfit through any of these."""
        spans = defaultdict(list)
        for incident in incidents:
            for node, span in incident.all_outages(self.period[1]):
                spans[node].append(span)
        return {node: within(merged(found), self.seen[node]) for node, found in spans.items() if node in self.seen}

    def lost(self, outages: Mapping[str, list[Span]]) -> Row:
        by_node = {node: hours(spans) for node, spans in outages.items()}
        return {
            "node_hours_lost": round(sum(by_node.values()), 1),
            "gpu_hours_lost": round(sum(lost * self._gpus.get(node, 0) for node, lost in by_node.items()), 1),
        }

    def totals(self, outages: Mapping[str, list[Span]]) -> Row:
        seen = sum(map(hours, self.seen.values()))
        return {
            "availability": _availability(sum(map(hours, outages.values())), seen),
            "node_hours_seen": round(seen, 1),
            "node_hours_unseen": round(max(len(self.seen) * hours([self.period]) - seen, 0), 1),
            **self.lost(outages),
            "gpus_unknown": fold(node for node in outages if node not in self._gpus),
        }

    def unseen_nodes(self) -> list[Row]:
        """Beyond the times at which no node was seen. Those that missed most come first."""
        alike = defaultdict(list)
        for node, spans in self.seen.items():
            for gap in within(gaps(spans, self.period), self._any_seen):
                alike[gap].append(node)
        order = sorted(alike, key=lambda gap: -hours([gap]) * len(alike[gap]))
        return [{"nodes": fold(alike[gap]), **_stretch(gap)} for gap in order if hours([gap]) >= 1]


def _availability(lost: float, seen: float) -> float | None:
    return round(1 - lost / seen, 6) if seen else None


def _time_to_repair(incidents: Iterable[Incident]) -> Row:
    times = [hours([(i.began, i.ended)]) for i in incidents if i.ended is not None and not i.lapsed]
    figures = (round(median(times), 2), round(mean(times), 2), round(max(times), 2)) if times else (None, None, None)
    return {"count": len(times), **dict(zip(("median", "mean", "longest"), figures, strict=True))}


def _causes(fleet: _Fleet, incidents: Iterable[Incident]) -> list[Row]:
    by_code = defaultdict(list)
    for incident in incidents:
        by_code[incident.cause.code].append(incident)
    rows = [
        {
            "code": code,
            "check": found[-1].cause.check,
            "summary": found[-1].cause.summary,
            "incidents": sum(incident.began >= fleet.period[0] for incident in found),
            "nodes": fold(outages := fleet.outages(found)),
            **fleet.lost(outages),
            "median_hours_to_repair": _time_to_repair(found)["median"],
        }
        for code, found in by_code.items()
    ]
    return sorted(rows, key=lambda row: (-row["incidents"], -row["node_hours_lost"], row["code"]))


def _repeat_offenders(fleet: _Fleet, incidents: Iterable[Incident], serials: Mapping[str, str]) -> Row:
    """A node is not to blame for a fault of its rack or its switch."""
    by_node, by_serial = defaultdict(list), defaultdict(list)
    for incident in incidents:
        if incident.cause.place in incident.cause.nodes:
            by_node[incident.cause.place].append(incident)
        for serial in {part.serial or serials.get(part.id or "", part.id or "") for part in incident.parts}:
            by_serial[serial].append(incident)

    def ranked(key: str, found: Mapping[str, list[Incident]]) -> list[Row]:
        names = sorted((n for n in found if len(found[n]) > 1), key=lambda n: (-len(found[n]), natural_key(n)))
        return [
            {
                key: name,
                "incidents": len(found[name]),
                "nodes": fold({node for incident in found[name] for node in incident.cause.nodes}),
                "codes": [code for code, _ in Counter(i.cause.code for i in found[name]).most_common()],
                **fleet.lost(fleet.outages(found[name])),
            }
            for name in names
        ]

    return {"nodes": ranked("node", by_node), "serials": ranked("serial", by_serial)}


def _described(incident: Incident, now: float) -> Row:
    cause = incident.cause
    about = {"nodes": fold(incident.unfit_since), "code": cause.code, "summary": cause.summary}
    return {**about, "since": _utc(incident.began), "hours": round(hours([(incident.began, now)]), 1)}


def _repairs(journal: Sequence[Entry], incidents: Sequence[Incident], period: Span) -> list[Row]:
    entries, troubles = defaultdict(list), defaultdict(list)
    for entry in journal:
        entries[entry.node].append(entry)
    for incident in incidents:
        troubles[incident.cause.place].append(incident)
    outcomes: dict[str, Counter[str]] = defaultdict(Counter)
    for entry in journal:
        if entry.deed is Deed.PLAYBOOK and entry.faults and entry.started.timestamp() >= period[0]:
            outcomes[entry.playbook or ""][_outcome(entry, entries[entry.node], troubles[entry.node])] += 1
    return [
        {
            "playbook": name,
            "tried": found.total(),
            **{key: found[key] for key in ("worked", "came_back", "failed", "unproven")},
        }
        for name, found in sorted(outcomes.items(), key=lambda item: (-item[1].total(), item[0]))
    ]


def _outcome(play: Entry, journal: Sequence[Entry], incidents: Sequence[Incident]) -> str:
    """The journal and the incidents are those of the playbook's node."""
    if play.ending is not Ending.DONE or not play.ended:
        return "failed" if play.ending is Ending.FAILED else "unproven"
    began, ended = play.started.timestamp(), play.ended.timestamp()
    checks = {fault.check for fault in play.faults}
    same = [incident for incident in incidents if incident.checks & checks]
    treated = [i for i in same if i.began <= began < (i.ended or math.inf)]
    later = [entry for entry in journal if entry is not play and entry.ended and entry.ended >= play.ended]
    passes = [i.ended for i in treated if i.ended and not i.lapsed]
    passes += [entry.ended.timestamp() for entry in later if entry.ended and puts_back(entry)]
    mended = min(passes, default=math.inf)
    if any(incident.last_seen > ended for incident in treated) or any(
        entry.started.timestamp() < mended and checks & {fault.check for fault in entry.faults}
        for entry in later
        if entry.deed in (Deed.PLAYBOOK, Deed.ESCALATE) or (entry.deed, entry.ending) == (Deed.REPAIR, Ending.FAILED)
    ):
        return "failed"
    if mended == math.inf:
        return "unproven"
    return "came_back" if any(mended <= incident.began <= mended + WEEK for incident in same) else "worked"


def _maintenance(journal: Iterable[Entry]) -> Iterable[Span]:
    """From a drain for no fault to the node's resume, or to the drain for a fault that it came back with."""
    drained: dict[str, float] = {}
    for entry in journal:
        if entry.deed in (Deed.DRAIN, Deed.RESUME) and entry.ending is Ending.DONE:
            if entry.deed is Deed.DRAIN and not entry.faults:
                drained.setdefault(entry.node, entry.started.timestamp())
            elif entry.node in drained:
                yield drained.pop(entry.node), (entry.ended or entry.started).timestamp()


def _timeline(fleet: _Fleet, unfit: Mapping[str, list[Span]], begun: Iterable[Incident]) -> list[Row]:
    """By day in UTC, or over a long period by as many whole weeks as keep it to about 60 steps."""
    first, last = fleet.period
    step = DAY if last - first <= 62 * DAY else WEEK * math.ceil((last - first) / WEEK / 60)
    origin = first // DAY * DAY
    seen = Counter(span for spans in fleet.seen.values() for span in spans)
    outages = [span for spans in unfit.values() for span in spans]
    incidents = Counter(int((incident.began - origin) // step) for incident in begun)
    rows = []
    for number in range(math.ceil((last - origin) / step)):
        bounds = [(max(first, origin + number * step), min(last, origin + (number + 1) * step))]
        lost = hours(within(outages, bounds))
        looked = sum(count * hours(within([span], bounds)) for span, count in seen.items())
        figures = {"availability": _availability(lost, looked), "node_hours_lost": round(lost, 1)}
        rows.append({**_stretch(bounds[0]), **figures, "incidents": incidents[number]})
    return rows
