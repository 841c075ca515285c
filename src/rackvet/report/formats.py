"""Choosing a renderer, and putting its output in a file."""

import os
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from rackvet.model.errors import ConfigError

if TYPE_CHECKING:  # every command's --help imports this module
    from rackvet.model.recording import Recording
    from rackvet.report.shapes import Report

EXTENSIONS = {
    ".txt": "text",
    ".json": "json",
    ".md": "markdown",
    ".html": "html",
    ".xml": "junit",
    ".prom": "prometheus",
    ".csv": "csv",
}


def render(report: "Report", format_name: str, recording: "Recording") -> str:
    """Each format but JSON is the module of its name. HTML shows evidence and Prometheus measurements."""
    if format_name == "json":
        from rackvet.report.json_report import as_json

        return as_json(report, recording.run)
    renderer = import_module(f"rackvet.report.{format_name}").render
    rendered: str = renderer(report, recording) if format_name in ("html", "prometheus") else renderer(report)
    return rendered


def format_of(path: Path) -> str:
    """Also refuses a place that cannot be written, so that this is known before the run."""
    if path.suffix.lower() not in EXTENSIONS:
        raise ConfigError(f"-o {path}: the extension chooses the format; use one of {', '.join(EXTENSIONS)}")
    check_writable(path)
    return EXTENSIONS[path.suffix.lower()]


def check_writable(path: Path) -> None:
    if not os.access(path.resolve().parent, os.W_OK | os.X_OK) or not path.resolve().parent.is_dir() or path.is_dir():
        raise ConfigError(f"-o {path}: this is a folder, or its folder does not exist or cannot be written")


def write_atomically(path: Path, content: bytes, mode: int = 0o666) -> None:
    """A reader sees the old file or the new one, never a part."""
    path = path.resolve()
    if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
        path.write_bytes(content)
        return
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            if path.exists():
                os.fchmod(file.fileno(), path.stat().st_mode & 0o777)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
