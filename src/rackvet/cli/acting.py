"""The options of the commands that change a node or a scheduler."""

import click

from rackvet.cli.options import FILE, Command, together

inventory_option = click.option("-i", "--inventory", type=FILE, help="The Ansible inventory, if not the site's.")
ssh_config_option = click.option("--ssh-config", type=FILE, help="In place of ~/.ssh/config.")
max_nodes_option = click.option(
    "--max-nodes", type=click.IntRange(1), metavar="N", help="The cap on the nodes that rackvet holds out of service."
)


def acting_options(command: Command) -> Command:
    return together(
        click.option("--take-over", is_flag=True, help="Act on a node that someone else has drained, too."),
        click.option("--apply", is_flag=True, help="Carry out the plan. Without this, nothing changes."),
    )(command)
