import json
import time
from pathlib import Path

import click

from rackvet.cli.options import FILE, Words, config_option, end_of_period, nodes_option, site_settings, start_of_period
from rackvet.cli.output import show
from rackvet.model.errors import ConfigError
from rackvet.report.formats import EXTENSIONS, check_writable, write_atomically

FORMATS = ("text", "json", "html")


@click.command("stats")
@click.option(
    "--since",
    metavar="DATE",
    default="30d",
    show_default=True,
    callback=start_of_period,
    help="Start on this date, or this long ago.",
)
@click.option("--until", metavar="DATE", callback=end_of_period, help="The last day to count.  [default: now]")
@nodes_option
@click.option(
    "--format",
    "format_name",
    type=click.Choice(FORMATS, case_sensitive=False),
    help="The format to print.  [default: text]",
)
@click.option(
    "-o", "--output", "files", type=FILE, multiple=True, help="Also write this file, in the format of its extension."
)
@config_option
def command(
    since: float, until: float | None, include: Words, format_name: str | None, files: tuple[Path, ...]
) -> None:
    """Tell how the fleet did over a period.

    It shows availability, failures by cause, repairs and repeat offenders.

    \b
    Examples:
      rackvet stats --since 28d
      rackvet stats --since 2026-11-01 --until 2026-11-30 -o november.html
    """
    from rackvet.engine.measuring import measure_for_question
    from rackvet.engine.stats import gather_stats
    from rackvet.repair.hook_record import catch_up
    from rackvet.report import stats
    from rackvet.store.runs import just_before
    from rackvet.store.waiting import caught_up

    formats = {path: _format_of(path, format_name) for path in files}
    until = min(until or time.time(), time.time())
    if until <= since:
        raise ConfigError("--since has to be earlier than --until")
    nodes = None
    if include:
        from rackvet.scheduler.reading import named_nodes

        nodes = named_nodes(include, site_settings())
    database = caught_up()
    catch_up(database, site_settings())
    measure_for_question(database, site_settings, None, just_before(database, until))  # for the parts' serials
    figures = gather_stats(database, (since, until), nodes)

    def render(name: str) -> str:
        if name == "json":
            return json.dumps({"schema": 1, **figures}, indent=1) + "\n"
        return stats.html(figures) if name == "html" else stats.text(figures) + "\n"

    for path, name in formats.items():
        try:
            write_atomically(path, render(name).encode(errors="replace"))
        except OSError as error:
            raise ConfigError(f"{path} was not written: {error.strerror}") from None
    show(render(format_name or "text"))


def _format_of(path: Path, asked: str | None) -> str:
    name = EXTENSIONS.get(path.suffix.lower(), asked)
    if name not in FORMATS:
        raise ConfigError(f"-o {path}: the extension chooses the format; use .txt, .json or .html")
    check_writable(path)
    return str(name)
