"""The answers of `history`, `diff` and `silence --list`, each as data and as text."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from rackvet.model.changes import track_changes
from rackvet.model.nodeset import fold
from rackvet.model.recording import RunSummary
from rackvet.model.result import Change, Silence
from rackvet.model.run import Run
from rackvet.report import wording
from rackvet.report.json_report import cleared_of, findings_of, plain, result_of, silence_of, timestamp
from rackvet.store.node_history import Event, Lemon, NodeHistory


def table(rows: Iterable[Sequence[object]], indent: str = "") -> str:
    cells = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def summary_of(run: RunSummary) -> dict[str, Any]:
    return {
        "run_id": run.id,
        "runbook": run.runbook,
        "started": timestamp(run.started),
        "duration": run.duration,
        "verdict": run.verdict.value,
        "nodes": run.nodes,
        "counts": dict(run.counts),
        "interrupted": run.interrupted,
    }


def runs(found: Sequence[RunSummary]) -> tuple[dict[str, Any], str]:
    rows = [
        (
            r.id,
            timestamp(r.started),
            r.runbook,
            r.verdict.value,
            r.nodes,
            wording.tally(r.counts) + " (interrupted)" * r.interrupted,
        )
        for r in found
    ]
    text = table([("RUN", "STARTED", "RUNBOOK", "VERDICT", "NODES", ""), *rows]) if rows else "No run is stored yet."
    return {"runs": [summary_of(run) for run in found]}, text


def _event(event: Event) -> dict[str, Any]:
    change = event.result.change
    about = {"run_id": event.run_id, "when": timestamp(event.when), "change": change.value if change else None}
    return {**about, **result_of(event.result), "part": event.result.part}


def _event_rows(events: Sequence[Event], *, with_node: bool = False) -> str:
    return table(
        [
            (e["when"], e["change"], e["status"], *[e["node"]] * with_node, e["check"], _with_subject(e), e["run_id"])
            for e in map(_event, events)
        ],
        indent="  ",
    )


def _with_subject(result: Mapping[str, Any]) -> str:
    subject = result["subject"]
    return f"{subject}: {result['summary']}" if subject and subject not in result["summary"] else str(result["summary"])


def histories(found: Sequence[NodeHistory]) -> tuple[dict[str, Any], str]:
    data = {s.node: {"status": s.latest, "counts": s.counts, "events": [_event(e) for e in s.events]} for s in found}
    paragraphs = [
        f"{s.node}: {s.latest} in its last run; {wording.tally(s.counts)} in all\n"
        + (_event_rows(s.events) or "  no change")
        for s in found
    ]
    return {"nodes": data}, "\n\n".join(paragraphs)


def lemons(found: Sequence[Lemon]) -> tuple[dict[str, Any], str]:
    data = [
        {
            "name": lemon.name,
            "nodes": fold(str(event.result.node) for event in lemon.episodes),
            "failures": lemon.failures,
            "episodes": [_event(event) for event in lemon.episodes],
        }
        for lemon in found
    ]
    paragraphs = [
        plain(lemon.name + (f" (in {about['nodes']})" if about["nodes"] != lemon.name else ""))
        + f": {wording.counted(len(lemon.episodes), 'episode')}, {lemon.failures} of them failures\n"
        + _event_rows(lemon.episodes[-5:], with_node=True)
        for lemon, about in zip(found, data, strict=True)
    ]
    return {"lemons": data}, "\n\n".join(paragraphs) or "No node or GPU has had more than one episode."


def silences(found: Mapping[int, Silence]) -> tuple[dict[str, Any], str]:
    rows = [(number, s.nodes, s.check, timestamp(s.until), s.author, s.reason) for number, s in found.items()]
    text = table([("ID", "NODES", "CHECK", "UNTIL", "BY", "REASON"), *rows]) if rows else "Nothing is silenced."
    return {"silences": [{"id": number, **silence_of(silence)} for number, silence in found.items()]}, text


def difference(earlier: Run, later: Run) -> tuple[dict[str, Any], str]:
    """By the same rules as a run's own changes, so a node that the later run did not see has not recovered."""
    _, were_open = track_changes(_unsilenced(earlier), [])
    compared, now_open = track_changes(_unsilenced(later), were_open)
    findings = findings_of(compared)
    unseen = [p.result for p in now_open if p.led and p in were_open and later.id != earlier.id]
    moves = {
        node: (earlier.statuses.get(node), later.statuses.get(node)) for node in {**earlier.profiles, **later.profiles}
    }
    data: dict[str, Any] = {
        "from": earlier.id,
        "to": later.id,
        "nodes": {n: {"from": a and a.value, "to": b and b.value} for n, (a, b) in moves.items() if a is not b},
        "new": [finding for finding in findings if finding["change"] == Change.NEW.value],
        "worse": [finding for finding in findings if finding["change"] == Change.WORSE.value],
        "cleared": cleared_of(compared.cleared),
        "not_rechecked": cleared_of(unseen),
    }
    rows = [
        (kind.replace("_", " "), f["status"], wording.where(f), f["check"], f["summary"])
        for kind in ("new", "worse", "cleared", "not_rechecked")
        for f in data[kind]
    ]
    ongoing = len(findings) - len(data["new"]) - len(data["worse"])
    lines = [plain(f"From {earlier.id} to {later.id}: {wording.counted(ongoing, 'finding')} in both"), ""]
    lines.append(table(rows) or "No finding is new, worse or cleared.")
    if alike := {tuple(move.values()) for move in data["nodes"].values()}:
        lines.append("")
    for move in sorted(alike, key=str):
        nodes = fold(node for node, found in data["nodes"].items() if tuple(found.values()) == move)
        lines.append(f"{nodes}: {move[0] or 'not in the run'} -> {move[1] or 'not in the run'}")
    return data, "\n".join(lines)


def _unsilenced(run: Run) -> Run:
    return replace(run, results=tuple(replace(r, silence=None) if r.silence else r for r in run.results))
