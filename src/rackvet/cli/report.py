import click

from rackvet.cli.options import config_option
from rackvet.cli.output import Output, report_options


@click.command("report")
@click.argument("run", default="last")
@report_options
@config_option
def command(run: str, output: Output) -> int:
    """Print a stored run's report again, with its exit code.

    RUN is a run's id, last, last~N, last:RUNBOOK or a bundle.

    \b
    Examples:
      rackvet report last -o report.html
      rackvet report ticket.zip --format markdown
    """
    from rackvet.store.opening import open_run

    return output.deliver(open_run(run))
