"""Where a command's output goes: the report to stdout and files, all else to stderr."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rackvet.cli.options import FILE, Command, together

if TYPE_CHECKING:
    from rackvet.model.run import Run

FORMATS = ("text", "json", "markdown")


def report_options(command: Command) -> Command:
    formats = click.Choice(FORMATS, case_sensitive=False)
    return together(
        click.option("--format", "format_name", type=formats, default="text", help="What goes to stdout."),
        click.option(
            "-o", "--output", "files", type=FILE, multiple=True, help="Also write this file, by its extension."
        ),
        click.option("--strict", is_flag=True, help="Exit 1 for a warning too."),
    )(command)


class Output:
    """Make it before the run, so that a bad -o is refused while nothing has been done."""

    def __init__(self, format_name: str, files: tuple[Path, ...], strict: bool) -> None:
        from rackvet.report.formats import format_of

        self._format = format_name
        self._files = {path: format_of(path) for path in files}
        self._strict = strict

    def deliver(self, run: "Run") -> int:
        """Returns the exit code. A report that could not be delivered turns 0 into 3."""
        from rackvet.report import text
        from rackvet.report.document import report_of
        from rackvet.report.formats import render, write_atomically

        report = report_of(run)
        delivered = True
        for path, format_name in self._files.items():
            try:
                write_atomically(path, render(report, format_name).encode())
            except OSError as error:
                warn(f"{path} was not written: {error.strerror}")
                delivered = False
        if self._format == "text" and _is_colour_terminal(sys.stdout):
            delivered &= show(text.render(report, max(60, min(120, shutil.get_terminal_size().columns))))
        else:
            delivered &= show(render(report, self._format))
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
    from rackvet.report.document import plain

    click.echo(f"rackvet: {plain(message)}", err=True)


@contextmanager
def progress(total: int) -> Iterator[Callable[[], None]]:
    """Yields what to call as each node finishes."""
    if not _is_colour_terminal(sys.stderr):
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = ("Checking", BarColumn(), MofNCompleteColumn(), "nodes", TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=total)
        yield lambda: bar.advance(task)


def _is_colour_terminal(stream: object) -> bool:
    is_terminal = getattr(stream, "isatty", bool)()
    return is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
