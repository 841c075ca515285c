from pathlib import Path

import click

from rackvet.cli.options import FILE, config_option, nodes_option, site_settings
from rackvet.cli.output import show


@click.command("bundle")
@click.argument("run")
@nodes_option
@click.option("-o", "--output", "file", type=FILE, help="The ZIP archive to write.  [default: rackvet-ID.zip]")
@config_option
def command(run: str, include: tuple[str, ...], file: Path | None) -> None:
    """Write a run and its evidence as one archive, for a ticket.

    `report`, `replay` and `explain` open it on another machine.

    \b
    Example:
      rackvet bundle last -w dgx03 -o ticket.zip
    """
    from rackvet.report.bundling import write_bundle
    from rackvet.scheduler.reading import named_nodes
    from rackvet.store.opening import open_run

    show(str(write_bundle(open_run(run), named_nodes(include, site_settings()) if include else None, file)))
