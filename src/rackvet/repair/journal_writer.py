"""Writing the journal, and what it says of a node."""

import getpass
import os
import socket
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone

from rackvet.model.journal import Deed, Ending, Entry, Fault
from rackvet.store.database import Database, StoreError
from rackvet.store.journal_table import load_journal, write_entry

REMEMBERED = timedelta(days=30)  # how long a repair counts against its fault


class Stopped(Exception):
    """Work on one node ends here, for the reason given. The other nodes go on."""


class Postponed(Stopped):
    """As Stopped, but the next repair takes the node up again."""


@dataclass
class Act:
    """An entry that is open."""

    journal: "Journal"
    entry: Entry
    number: int | None
    outcome: str = ""

    def __enter__(self) -> "Act":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is None:
            self.end(Ending.DONE, self.outcome)
        elif isinstance(error, Exception):
            self._end_with(error)

    @contextmanager
    def ending_on_error(self) -> Iterator[None]:
        """For an entry that spans several steps. Ctrl-C leaves it unfinished, as a kill does."""
        try:
            yield
        except Exception as error:
            self._end_with(error)
            raise

    def _end_with(self, error: Exception) -> None:
        """Only a plain Stopped is a verdict. A scheduler that timed out, for one, may yet have acted."""
        self.end(Ending.FAILED if type(error) is Stopped else Ending.UNFINISHED, str(error))

    def add_faults(self, faults: Iterable[Fault]) -> None:
        self.entry = replace(self.entry, faults=(*self.entry.faults, *faults))

    def end(self, ending: Ending, outcome: str) -> None:
        ended = replace(self.entry, ending=ending, ended=datetime.now(timezone.utc), outcome=outcome)
        self.journal.write(ended, self.number)


class Journal:
    def __init__(self, database: Database, who: str | None = None) -> None:
        self._database = database
        self._who = who

    def write(self, entry: Entry, number: int | None = None) -> int | None:
        return write_entry(self._database, entry, number)

    def entries(self, node: str | None = None) -> list[Entry]:
        """Without the hooks'. Their drains prove themselves, and their resumes clear nothing of a repair's."""
        return [entry for entry in load_journal(self._database, [node] if node else None) if not entry.by_hook]

    def begin(
        self, node: str, deed: Deed, why: str, run_id: str, faults: Iterable[Fault] = (), playbook: str | None = None
    ) -> Act:
        """Raises StoreError if it cannot be written, so nothing is done off the record."""
        who = self._who or f"{os.environ.get('SUDO_USER') or getpass.getuser()}@{socket.gethostname()}"
        entry = Entry(node, deed, who, datetime.now(timezone.utc), why, run_id, tuple(faults), playbook)
        return Act(self, entry, self.write(entry))

    def since_resume(self, node: str, deed: Deed) -> list[Entry]:
        """The entries of one kind since rackvet last put the node back in service."""
        found: list[Entry] = []
        for entry in self.entries(node):
            if _is_resume(entry):
                found.clear()
            elif entry.deed is deed:
                found.append(entry)
        return found

    def open_repairs(self, deed: Deed = Deed.REPAIR) -> dict[str, Entry]:
        """By node, its latest repair or maintenance, if that has not ended well and no resume has followed."""
        latest = {e.node: e for e in self.entries() if e.deed is deed or _is_resume(e)}
        return {node: entry for node, entry in latest.items() if entry.ending is not Ending.DONE}

    def escalated(self, node: str) -> set[Fault]:
        entries = (entry for entry in self.since_resume(node, Deed.ESCALATE) if entry.ending is Ending.DONE)
        return {fault for entry in entries if _is_remembered(entry) for fault in entry.faults}

    def repairs(self, node: str) -> Counter[Fault]:
        """The playbooks that ran to their end. A resume clears the faults that it names, or all after an escalation."""
        counts: Counter[Fault] = Counter()
        escalated = False
        for entry in self.entries(node):
            if _is_resume(entry):
                counts = Counter({f: n for f, n in counts.items() if not escalated and f not in entry.faults})
                escalated = False
            escalated |= entry.deed is Deed.ESCALATE
            if (entry.deed, entry.ending) == (Deed.PLAYBOOK, Ending.DONE) and _is_remembered(entry):
                counts.update(set(entry.faults))
        return counts


class HookJournal(Journal):
    """On a node, where a full or read-only disk may be the very fault. The drain's reason is then the only record."""

    def write(self, entry: Entry, number: int | None = None) -> int | None:
        with suppress(StoreError):
            return super().write(entry, number)
        return None

    def entries(self, node: str | None = None) -> list[Entry]:
        """Even in a shared state folder, what a command has drained is not a hook's to touch."""
        return []


def _is_remembered(entry: Entry) -> bool:
    return datetime.now(timezone.utc) - entry.started <= REMEMBERED


def _is_resume(entry: Entry) -> bool:
    return entry.deed is Deed.RESUME and entry.ending is Ending.DONE
