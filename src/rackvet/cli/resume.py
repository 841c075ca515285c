from pathlib import Path

import click

from rackvet.cli.acting import acting_options, inventory_option, ssh_config_option
from rackvet.cli.options import config_option, nodes_option, site_settings, var_option
from rackvet.cli.output import show, warn
from rackvet.cli.stages import run_with_progress


@click.command("resume")
@nodes_option
@click.option(
    "--runbook",
    metavar="NAME",
    help="Resume a node only if it passes this runbook.  [default: repair.runbook, or audit]",
)
@var_option
@inventory_option
@ssh_config_option
@acting_options
@config_option
def command(
    include: tuple[str, ...],
    runbook: str | None,
    variables: dict[str, str],
    inventory: Path | None,
    ssh_config: Path | None,
    take_over: bool,
    apply: bool,
) -> int:
    """Check drained nodes again, and resume those that pass.

    Nothing changes without --apply.

    \b
    Examples:
      rackvet resume -w dgx03 --apply
      rackvet resume -w 'dgx[05-08]' --runbook burn-in --var duration=4h --apply
    """
    from rackvet.config.selection import Selection
    from rackvet.model.choices import Choices
    from rackvet.repair.operation import Operation
    from rackvet.repair.return_to_service import resume

    if not include:
        raise click.UsageError("name the nodes with -w")
    settings = site_settings(ssh_config=ssh_config)
    selection, choices = Selection(inventory, include), Choices(variables=variables)
    with Operation(settings, show, apply=apply, take_over=take_over) as operation:
        resume(operation, selection, runbook, choices, lambda plan: run_with_progress(plan, settings, None), warn)
    return operation.exit_code
