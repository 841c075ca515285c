"""The options of the commands that change a node or a scheduler."""

import click

from rackvet.cli.options import FILE, Command, together

inventory_option = click.option("-i", "--inventory", type=FILE, help="Use this inventory, not the one in the settings.")
ssh_config_option = click.option("--ssh-config", type=FILE, help="Use this file in place of ~/.ssh/config.")
max_nodes_option = click.option(
    "--max-nodes", type=click.IntRange(1), metavar="N", help="Keep at most this many nodes drained."
)


def acting_options(command: Command) -> Command:
    return together(
        click.option("--take-over", is_flag=True, help="Also act on nodes that someone else has drained."),
        click.option("--apply", is_flag=True, help="Carry out the plan. Without this, nothing changes."),
    )(command)
