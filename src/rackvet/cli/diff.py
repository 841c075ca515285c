import click

from rackvet.cli.options import config_option
from rackvet.cli.output import answer_option, show_answer


@click.command("diff")
@click.argument("earlier", metavar="RUN")
@click.argument("later", metavar="RUN")
@answer_option
@config_option
def command(earlier: str, later: str, format_name: str) -> None:
    """Show what changed from one run to another.

    RUN is a run's id, last, last~N, last:RUNBOOK or a bundle.

    \b
    Example:
      rackvet diff last~1 last
    """
    from rackvet.report.history import difference
    from rackvet.store.opening import open_run

    show_answer(difference(open_run(earlier).run, open_run(later).run), format_name)
