import click

from rackvet.cli import completion
from rackvet.cli.options import config_option, site_settings
from rackvet.cli.output import show
from rackvet.model.errors import ConfigError, suggest


@click.command("checks")
@click.argument("name", metavar="[ID]", required=False, shell_complete=completion.check_ids)
@config_option
def command(name: str | None) -> None:
    """List the checks, or describe one.

    With an ID, it shows that check's rule, parameters and commands.

    \b
    Examples:
      rackvet checks
      rackvet checks gpu.xid
    """
    from rackvet.config.plugins import load_checks
    from rackvet.report.catalogue import describe_check, list_checks

    checks = load_checks(site_settings().plugins)
    if name and name.lower() not in checks:
        raise ConfigError(f"unknown check {name!r}{suggest(name, checks)}")
    show(describe_check(checks[name.lower()]) if name else list_checks(checks))
