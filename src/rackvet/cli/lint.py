import click

from rackvet.cli import completion
from rackvet.cli.options import config_option, site_settings, var_option
from rackvet.cli.output import show, warn
from rackvet.model.errors import ConfigError


@click.command("lint")
@click.argument("runbooks", metavar="FILE...", nargs=-1, required=True, shell_complete=completion.runbooks)
@var_option
@config_option
def command(runbooks: tuple[str, ...], variables: dict[str, str]) -> int:
    """Find the mistakes in runbooks, without running them.

    \b
    Example:
      rackvet lint nightly.yml
    """
    from rackvet.engine.plan import open_runbook
    from rackvet.model.nodeset import natural_key
    from rackvet.report.json_report import plain
    from rackvet.report.wording import counted

    settings = site_settings()
    exit_code = 0
    for runbook in runbooks:
        try:
            show(plain(f"{runbook}: ok, {counted(len(open_runbook(runbook, settings, variables).steps), 'check')}"))
        except ConfigError as error:
            for mistake in sorted((str(error), *error.further), key=natural_key):
                warn(mistake)
            exit_code = 2
    return exit_code
