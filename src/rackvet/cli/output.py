"""Where a command's output goes: the report to stdout and files, all else to stderr."""

import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rackvet.cli.options import FILE, Command, gathered
from rackvet.report.formats import EXTENSIONS, format_of, render, write_atomically

if TYPE_CHECKING:
    from rackvet.model.recording import Recording


def report_options(command: Command) -> Command:
    formats = click.Choice([*EXTENSIONS.values(), "wiring"], case_sensitive=False)
    return gathered(
        "output",
        Output,
        click.option("--format", "format_name", type=formats, default="text", help="The format to print."),
        click.option(
            "-o",
            "--output",
            "files",
            type=FILE,
            multiple=True,
            help="Also write the report to this file, in the format of its extension.",
        ),
        click.option("--strict", is_flag=True, help="Exit 1 for a warning too."),
    )(command)


def answer_option(command: Command) -> Command:
    formats = click.Choice(("text", "json"), case_sensitive=False)
    return click.option("--format", "format_name", type=formats, default="text", help="The format to print.")(command)


def show_answer(answer: tuple[dict[str, Any], str], format_name: str) -> None:
    data, text = answer
    show(json.dumps({"schema": 1, **data}, indent=1) if format_name == "json" else text)


class Output:
    """Make it before the run, so that a bad -o is refused while nothing has been done."""

    def __init__(self, format_name: str, files: tuple[Path, ...], strict: bool) -> None:
        self._format = format_name
        self._files = {path: format_of(path) for path in files}
        self._strict = strict

    def deliver(self, recording: "Recording", *, quiet: bool = False) -> int:
        """Returns the exit code. A report that could not be delivered turns 0 into 3."""
        from rackvet.report import text
        from rackvet.report.json_report import report_of

        run = recording.run
        report = report_of(run)
        delivered = True
        for path, format_name in self._files.items():
            try:
                write_atomically(path, render(report, format_name, recording).encode(errors="replace"))
            except OSError as error:
                warn(f"{path} was not written: {error.strerror}")
                delivered = False
        if not quiet or run.has_news or run.interrupted:
            width = max(60, min(120, shutil.get_terminal_size().columns)) if is_colour_terminal(sys.stdout) else None
            is_text = self._format == "text"
            delivered &= show(
                text.render(report, width, only_news=quiet) if is_text else render(report, self._format, recording)
            )
        if self._format == "wiring" and run.findings:
            warn("this wiring may be faulty; read the run's findings with --format text before you keep it as a plan")
        return run.exit_code(strict=self._strict) or (0 if delivered else 3)


def show(text: str) -> bool:
    """A reader that has gone, such as `head`, does not change the exit code."""
    try:
        sys.stdout.write(text if text.endswith("\n") else f"{text}\n")
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            warn(f"stdout was not written: {error.strerror}")
            return False
    return True


def warn(message: str) -> None:
    from rackvet.report.json_report import plain

    click.echo(f"rackvet: {plain(message)}", err=True)


@contextmanager
def progress(total: int, *, quiet: bool = False) -> Iterator[Callable[[], None]]:
    """Yields what to call as each node finishes."""
    if quiet or not is_colour_terminal(sys.stderr):
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = ("Checking", BarColumn(), MofNCompleteColumn(), "nodes", TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=total)
        yield lambda: bar.advance(task)


def is_colour_terminal(stream: object) -> bool:
    is_terminal = getattr(stream, "isatty", bool)()
    return is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
