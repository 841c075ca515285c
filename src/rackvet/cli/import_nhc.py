from pathlib import Path

import click

from rackvet.cli.options import FILE
from rackvet.cli.output import show, warn


@click.command("import-nhc")
@click.argument("file", type=FILE)
def command(file: Path) -> int:
    """Turn an LBNL Node Health Check file into a runbook, on stdout.

    Nothing in the file is executed. Options that would change a node are dropped, and each line that could not be
    carried over is listed.

    \b
    Example:
      rackvet import-nhc /etc/nhc/nhc.conf > nhc.yml
    """
    from rackvet.adopt.nhc.importer import import_nhc

    imported = import_nhc(file)
    for remark in imported.remarks:
        warn(remark)
    return 0 if show(imported.runbook) else 3
