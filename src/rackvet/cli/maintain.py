from pathlib import Path

import click

from rackvet.cli.acting import acting_options, inventory_option, max_nodes_option, ssh_config_option
from rackvet.cli.options import FILE, config_option, nodes_option, pairs, seconds_or_zero, site_settings, var_option
from rackvet.cli.output import show, warn


@click.command("maintain")
@click.argument("playbook", type=FILE)
@nodes_option
@click.option(
    "--batch",
    type=click.IntRange(1),
    metavar="N",
    default=1,
    show_default=True,
    help="Work on this many nodes at a time.",
)
@click.option("--reboot", is_flag=True, help="Reboot each node after the playbook.")
@click.option(
    "--verify",
    metavar="RUNBOOK",
    help="Resume a node only if it passes this runbook.  [default: repair.runbook, or audit]",
)
@var_option
@click.option(
    "-e",
    "--extra-var",
    "extra",
    metavar="KEY=VALUE",
    multiple=True,
    callback=pairs,
    help="Set a variable of the playbook.",
)
@click.option(
    "--wait",
    metavar="TIME",
    default="24h",
    show_default=True,
    callback=seconds_or_zero,
    help="Wait this long for a node's jobs to end.",
)
@click.option(
    "--settle",
    metavar="TIME",
    default="10m",
    show_default=True,
    callback=seconds_or_zero,
    help="Give a rebooted node this long to pass its checks.",
)
@click.option("--again", is_flag=True, help="Also take the nodes that have already had this playbook.")
@inventory_option
@ssh_config_option
@max_nodes_option
@acting_options
@config_option
def command(
    playbook: Path,
    include: tuple[str, ...],
    batch: int,
    reboot: bool,
    verify: str | None,
    variables: dict[str, str],
    extra: dict[str, str],
    wait: float,
    settle: float,
    again: bool,
    inventory: Path | None,
    ssh_config: Path | None,
    max_nodes: int | None,
    take_over: bool,
    apply: bool,
) -> int:
    """Roll an Ansible playbook over nodes that are in service.

    Each node is drained, gets the playbook once its jobs have ended, and is resumed if it then passes its checks. One
    node goes first, alone, and any node that fails stops the rollout. To continue, give the same command again. Nothing
    changes without --apply.

    \b
    Examples:
      rackvet maintain upgrade.yml -w 'dgx[01-32]'
      rackvet maintain upgrade.yml -w @gpu --batch 4 --reboot -e driver=570.124.06 --apply
    """
    from rackvet.config.selection import Selection
    from rackvet.engine.plan import prepare
    from rackvet.model.choices import Choices
    from rackvet.repair.node_maintenance import Procedure
    from rackvet.repair.operation import Operation
    from rackvet.repair.rollout import Rollout

    if not include:
        raise click.UsageError("name the nodes with -w")
    settings = site_settings(ssh_config=ssh_config)
    plan = prepare(
        verify or settings.repair.runbook, Selection(inventory, include), Choices(variables=variables), settings
    )
    procedure = Procedure(playbook.absolute(), extra, reboot, plan, wait, settle, warn)
    with Operation(settings, show, apply=apply, take_over=take_over, max_nodes=max_nodes) as operation:
        Rollout(operation, procedure, batch, again=again).run()
    return operation.exit_code
