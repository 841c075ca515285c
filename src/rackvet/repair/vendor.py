"""What goes to a vendor: a node's page, a bundle, and the files that playbooks fetched."""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from pathlib import Path

from rackvet.config.settings import Settings
from rackvet.model.errors import ConfigError
from rackvet.model.nodeset import fold
from rackvet.model.recording import Recording
from rackvet.model.result import Result, Status
from rackvet.repair.candidates import own_problems
from rackvet.repair.journal_writer import Stopped
from rackvet.repair.vendor_case import Case
from rackvet.report.bundling import write_bundle
from rackvet.report.formats import check_writable, write_atomically
from rackvet.store.bundle import MAX_MEMBER
from rackvet.store.database import Database

MOST_CASES = 32


@dataclass(frozen=True)
class VendorFolder:
    """One node's files, each named NODE-RUN."""

    folder: Path
    node: str

    def for_files(self, run_id: str) -> Path:
        """A private folder for a playbook to fetch into."""
        path = self._path(run_id)
        try:
            for folder in (self.folder, path):
                folder.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise Stopped(f"{path} was not made: {error.strerror}") from None
        return path.absolute()

    def fetched(self) -> list[Path]:
        """The oldest first: a report from before a reboot tells the most."""
        runs = self.folder.glob(f"{self.node}-{'[0-9]' * 8}-{'[0-9]' * 6}-????")
        return sorted(file for folder in runs for file in folder.glob("*") if file.is_file())

    def write_summary(
        self, recording: Recording, results: Sequence[Result], database: Database, settings: Settings
    ) -> Path:
        path = self._path(recording.run.id, ".txt")
        try:
            self.folder.mkdir(mode=0o700, exist_ok=True)
            bundle = write_bundle(recording, {self.node}, path.with_suffix(".zip"))
            case = Case(recording, self.node, results, settings, database)
            write_atomically(path, case.page([bundle, *self.fetched()]), 0o600)
        except OSError as error:
            raise Stopped(f"{path} was not written: {error.strerror}") from None
        return path

    def _path(self, run_id: str, suffix: str = "") -> Path:
        return self.folder / f"{self.node}-{run_id}{suffix}"


def write_cases(recording: Recording, nodes: Set[str], path: Path | None, settings: Settings) -> Path:
    """A bundle of these nodes, with a page and the fetched files for each; or, as a .txt, one node's page alone."""
    run = recording.run
    if strangers := nodes - run.profiles.keys():
        raise ConfigError(f"{fold(strangers)} was not in run {run.id}")
    is_page = bool(path and path.suffix.lower() == ".txt")
    if is_page and len(nodes) > 1:
        raise ConfigError(f"-o {path}: a page for a vendor is about one node; name one with -w")
    database = Database() if run.kind == "run" else None  # a bundle's nodes may be another cluster's
    troubled = [node for node in sorted(nodes) if len(nodes) == 1 or run.statuses[node] is Status.FAIL]
    members = {}
    try:
        for node in troubled[:MOST_CASES]:
            files = VendorFolder(database.path.with_name("vendor"), node).fetched() if database else []
            packed = {f"{file.parent.name}/{file.name}": file for file in files if file.stat().st_size <= MAX_MEMBER}
            problems = [r for r in own_problems(run, node) if r.status is Status.FAIL] or own_problems(run, node)
            case = Case(recording, node, problems, settings, database)
            if path and is_page:
                check_writable(path)
                write_atomically(path, case.page(files), 0o600)
                return path
            members[f"rma-{node}.txt"] = case.page([*packed, *(file for file in files if file not in packed.values())])
            members |= {name: file.read_bytes() for name, file in packed.items()}
    except OSError as error:
        raise ConfigError(f"{error.filename}: {error.strerror}") from None
    return write_bundle(recording, nodes, path, members)
