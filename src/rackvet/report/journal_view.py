"""The journal, as `history` shows it."""

from collections.abc import Sequence
from typing import Any

from rackvet.model.journal import Entry
from rackvet.report.history import table
from rackvet.report.json_report import timestamp


def with_journal(answer: tuple[dict[str, Any], str], entries: Sequence[Entry]) -> tuple[dict[str, Any], str]:
    data, text = answer
    journal = [_entry(entry) for entry in entries]
    rows = [
        (
            e["started"],
            e["node"],
            " ".join(filter(None, (e["action"], e["playbook"]))),
            e["ending"],
            e["who"],
            " -> ".join(filter(None, (e["why"], e["outcome"]))),
        )
        for e in journal
    ]
    if rows:
        text += "\n\n" + table([("WHEN", "NODE", "ACTION", "ENDING", "WHO", "WHY AND OUTCOME"), *rows])
    return {**data, "journal": journal}, text


def _entry(entry: Entry) -> dict[str, Any]:
    return {
        "node": entry.node,
        "action": entry.deed.value,
        "playbook": entry.playbook,
        "who": entry.who,
        "started": timestamp(entry.started),
        "ended": timestamp(entry.ended) if entry.ended else None,
        "why": entry.why,
        "run_id": entry.run_id,
        "ending": entry.ending.value,
        "outcome": entry.outcome,
    }
