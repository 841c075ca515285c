import click

from rackvet.cli import completion
from rackvet.cli.options import config_option
from rackvet.cli.output import show


@click.command("explain")
@click.argument("run")
@click.argument("node")
@click.argument("check", required=False, shell_complete=completion.check_ids)
@click.option("--full", is_flag=True, help="Show every command and all its output.")
@config_option
def command(run: str, node: str, check: str | None, full: bool) -> None:
    """Show why a node got its result.

    It prints the rule, how the node's peers did, and the lines that the verdict rests on.
    RUN is a run's id, last, last~N, last:RUNBOOK or a bundle.

    \b
    Examples:
      rackvet explain last dgx03
      rackvet explain last dgx03 gpu.xid --full | less
    """
    from rackvet.report.explain import explain
    from rackvet.store.opening import open_run

    show(explain(open_run(run), node, check, in_full=full))
