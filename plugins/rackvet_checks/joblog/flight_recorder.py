"""PyTorch's flight recorder: from each rank's last collectives, the ranks that the others wait for."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from rackvet_checks.joblog.clues import Clue


@dataclass(frozen=True)
class Dump:
    file: str
    members: Mapping[str, str]  # by group, its ranks as PyTorch writes them
    stuck_at: Mapping[str, int]  # by group, the first collective that has not completed
    is_waiting: bool  # in a collective, or for a single peer


def summarise(data: Mapping[str, Any], file: str) -> Dump:
    if "pg_config" not in data and "entries" not in data:
        raise ValueError("it has no entries")
    pending = [entry for entry in data.get("entries", ()) if entry["state"] != "completed"]
    stuck_at: dict[str, int] = {}
    for entry in (entry for entry in pending if not entry.get("is_p2p")):
        group, sequence = _text(entry["process_group"][0]), int(entry.get("collective_seq_id", entry.get("seq_id")))
        stuck_at[group] = min(sequence, stuck_at.get(group, sequence))
    members = {name: _text(group["ranks"]) for name, group in data.get("pg_config", {}).items() if name in stuck_at}
    return Dump(file, members, stuck_at, bool(pending))


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError("a group's name or ranks are not text")
    return value


def clues_of(dumps: Mapping[int, Dump]) -> Iterator[Clue]:
    """A rank that waits in one group holds up its other groups, so it is blamed only if it is behind in that group."""
    stuck: dict[str, dict[int, int]] = defaultdict(dict)
    for rank, dump in dumps.items():
        for group, sequence in dump.stuck_at.items():
            stuck[group][rank] = sequence
    listed = {group: ranks for dump in dumps.values() for group, ranks in dump.members.items()}
    members = {group: {int(rank) for rank in re.findall(r"\d{1,7}", ranks)} for group, ranks in listed.items()}
    everyone = set(dumps).union(*members.values())
    absent = everyone - dumps.keys()

    blamed: dict[int, str] = {}
    for group, waiting in sorted(stuck.items(), key=lambda item: -len(item[1])):
        ahead, name = max(waiting.values()), group[:40]
        for rank in (rank for rank, sequence in waiting.items() if sequence < ahead):
            blamed.setdefault(rank, f"is still at collective {waiting[rank]} of group {name}, its peers at {ahead}")
        for rank in members.get(group, set()) - waiting.keys():
            if rank in absent and 4 * len(absent) <= len(everyone):
                blamed.setdefault(rank, f"left no dump, and its peers wait in collective {ahead} of group {name}")
            elif rank in dumps and not dumps[rank].is_waiting:
                blamed.setdefault(rank, f"never joined collective {ahead} of group {name}")

    says = "a collective never completed"
    if blamed and 2 * len(blamed) <= len(everyone):
        for rank, why in sorted(blamed.items()):
            file = dumps[rank].file if rank in dumps else ""
            yield Clue("flight-recorder", "behind", says, f"rank {rank} {why}", file, ranks=(rank,))
    elif waiters := [rank for rank, dump in dumps.items() if dump.is_waiting]:
        text = f"{len(waiters)} of {len(everyone)} ranks are seen to wait, and none to hold up the others"
        advice = "Give the dumps of all ranks." if absent else ""
        yield Clue("flight-recorder", "fallout", says, text, dumps[waiters[0]].file, advice=advice)
