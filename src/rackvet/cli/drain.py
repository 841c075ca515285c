import click

from rackvet.cli.acting import acting_options, max_nodes_option
from rackvet.cli.options import config_option, nodes_option, site_settings
from rackvet.cli.output import show


@click.command("drain")
@click.argument("run")
@nodes_option
@max_nodes_option
@acting_options
@config_option
def command(run: str, include: tuple[str, ...], max_nodes: int | None, take_over: bool, apply: bool) -> int:
    """Drain or cordon the nodes that failed in a run. Their jobs go on.

    RUN is a run's id, last, last~N or last:RUNBOOK. Nothing changes without --apply.

    \b
    Examples:
      rackvet drain last
      rackvet drain last -w dgx03 --apply
    """
    from rackvet.repair.draining import drain
    from rackvet.repair.operation import Operation

    with Operation(site_settings(), show, apply=apply, take_over=take_over, max_nodes=max_nodes) as operation:
        drain(operation, run, include)
    return operation.exit_code
