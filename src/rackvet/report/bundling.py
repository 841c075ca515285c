"""Writing a bundle, with reports in it for a reader who has no rackvet."""

from collections.abc import Mapping, Set
from pathlib import Path

from rackvet.model.errors import ConfigError
from rackvet.model.nodeset import fold
from rackvet.model.recording import Recording
from rackvet.report.formats import EXTENSIONS, check_writable, render, write_atomically
from rackvet.report.json_report import report_of
from rackvet.store.bundle import make_bundle, only_nodes


def write_bundle(
    recording: Recording, nodes: Set[str] | None, path: Path | None, more: Mapping[str, bytes] | None = None
) -> Path:
    path = path or Path(f"rackvet-{recording.run.id}.zip")
    if path.suffix.lower() != ".zip":
        raise ConfigError(f"-o {path}: a bundle is a ZIP archive; end its name with .zip")
    check_writable(path)
    if nodes:
        if strangers := nodes - recording.run.profiles.keys():
            raise ConfigError(f"{fold(strangers)} was not in run {recording.run.id}")
        recording = only_nodes(recording, nodes)
    report = report_of(recording.run)
    reports = {f"report{kind}": render(report, EXTENSIONS[kind], recording) for kind in (".html", ".md", ".txt")}
    try:
        write_atomically(path, make_bundle(recording, {**reports, **(more or {})}), 0o600)
    except OSError as error:
        raise ConfigError(f"{path} was not written: {error.strerror}") from None
    return path
