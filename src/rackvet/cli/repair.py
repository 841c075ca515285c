from pathlib import Path

import click

from rackvet.cli.acting import acting_options, inventory_option, max_nodes_option, ssh_config_option
from rackvet.cli.options import config_option, nodes_option, seconds_or_zero, site_settings
from rackvet.cli.output import show, warn


@click.command("repair")
@click.argument("run")
@nodes_option
@inventory_option
@click.option("--local", is_flag=True, help="Repair this machine, after a run with --local.")
@ssh_config_option
@click.option(
    "--allow",
    "allowed",
    type=click.Choice(["reboot", "power-cycle"], case_sensitive=False),
    multiple=True,
    help="Allow this kind of restart. Without it, no node is restarted.",
)
@click.option("--strict", is_flag=True, help="Also repair the warnings that have a playbook.")
@click.option(
    "--wait",
    metavar="TIME",
    default="1h",
    show_default=True,
    callback=seconds_or_zero,
    help="Wait this long for a node's jobs to end.",
)
@max_nodes_option
@acting_options
@config_option
def command(
    run: str,
    include: tuple[str, ...],
    inventory: Path | None,
    local: bool,
    ssh_config: Path | None,
    allowed: tuple[str, ...],
    strict: bool,
    wait: float,
    max_nodes: int | None,
    take_over: bool,
    apply: bool,
) -> int:
    """Drain, fix, check and resume the nodes that failed in a run.

    RUN is a run's id, last, last~N or last:RUNBOOK. No job is killed, and only a node that passes is resumed. Nothing
    changes without --apply.

    \b
    Examples:
      rackvet repair last
      rackvet repair last --apply
      rackvet repair last -w dgx03 --allow reboot --wait 12h --apply
    """
    from rackvet.repair.operation import Operation
    from rackvet.repair.repairing import RepairOrder, repair

    with Operation(
        site_settings(ssh_config=ssh_config), show, apply=apply, take_over=take_over, max_nodes=max_nodes
    ) as operation:
        repair(operation, RepairOrder(run, include, inventory, local, set(allowed), strict, wait), warn)
    return operation.exit_code
