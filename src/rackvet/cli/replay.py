import click

from rackvet.cli import completion
from rackvet.cli.options import choice_options, config_option, site_settings
from rackvet.cli.output import Output, report_options
from rackvet.model.choices import Choices


@click.command("replay")
@click.argument("run")
@click.option(
    "--runbook", metavar="FILE", shell_complete=completion.runbooks, help="Judge by this runbook, not the run's own."
)
@choice_options
@report_options
@config_option
def command(run: str, runbook: str | None, choices: Choices, output: Output) -> int:
    """Judge a stored run's evidence again, with no connection.

    RUN is a run's id, last, last~N, last:RUNBOOK or a bundle. Nothing is stored.

    \b
    Examples:
      rackvet replay last --var cuda=13.0
      rackvet replay last~1 --runbook stricter.yml
    """
    from rackvet.engine.replay import replay
    from rackvet.store.opening import open_run

    return output.deliver(replay(open_run(run), runbook, choices, site_settings()))
