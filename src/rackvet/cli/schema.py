import json

import click

from rackvet.cli.options import config_option, site_settings
from rackvet.cli.output import show


@click.command("schema")
@click.argument("name", type=click.Choice(["runbook", "settings", "report"], case_sensitive=False))
@config_option
def command(name: str) -> int:
    """Print a JSON Schema, for editors and validators.

    The schema of a runbook includes the parameters of every installed check.

    \b
    Example:
      rackvet schema runbook > runbook.schema.json
    """
    from rackvet.adopt.schemas import schema_of

    plugins = site_settings().plugins if name == "runbook" else None
    return 0 if show(json.dumps(schema_of(name, plugins), indent=2)) else 3
