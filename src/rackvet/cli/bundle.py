from pathlib import Path

import click

from rackvet.cli.options import FILE, config_option, nodes_option, site_settings
from rackvet.cli.output import show


@click.command("bundle")
@click.argument("run")
@nodes_option
@click.option(
    "-o",
    "--output",
    "file",
    type=FILE,
    help="Write this file. A .txt holds only one node's page for the vendor.  [default: rackvet-ID.zip]",
)
@config_option
def command(run: str, include: tuple[str, ...], file: Path | None) -> None:
    """Write a run and its evidence as one archive, for a ticket.

    `report`, `replay` and `explain` open it on another machine. With -w, it
    also has a page for the vendor on each failed node, and its bug reports.

    \b
    Examples:
      rackvet bundle last -w dgx03 -o ticket.zip
      rackvet bundle last -w dgx03 -o rma.txt
    """
    from rackvet.repair.vendor import write_cases
    from rackvet.report.bundling import write_bundle
    from rackvet.scheduler.reading import named_nodes
    from rackvet.store.opening import open_run

    recording = open_run(run)
    if include:
        settings = site_settings()
        show(str(write_cases(recording, named_nodes(include, settings), file, settings)))
    else:
        show(str(write_bundle(recording, None, file)))
