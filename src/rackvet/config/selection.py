"""Which nodes a command is about."""

import socket
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rackvet.config.host_vars import make_node
from rackvet.config.inventory import Inventory, read_inventory
from rackvet.config.settings import Settings
from rackvet.model.errors import ConfigError, suggest
from rackvet.model.node import Node
from rackvet.model.nodeset import expand, fold, natural_key


@dataclass(frozen=True)
class Selection:
    inventory: Path | None = None
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    local: bool = False


def select_nodes(selection: Selection, settings: Settings) -> tuple[Inventory, list[Node]]:
    if selection.local and (selection.include or selection.exclude):
        raise ConfigError("--local checks this machine alone, so it does not go with -w or -x")
    path = selection.inventory or (None if selection.local else settings.inventory)
    inventory = read_inventory(path) if path else Inventory()

    def node(name: str) -> Node:
        return make_node(name, {**settings.host_vars, **inventory.hosts.get(name, {})})

    if selection.local:
        return inventory, [replace(node(socket.gethostname().partition(".")[0]), local=True)]
    if not path and not selection.include:
        raise ConfigError(
            "no nodes were named; give an inventory (-i hosts.ini), a node set (-w 'dgx[01-16]') or --local"
        )

    def named(nodesets: tuple[str, ...]) -> set[str]:
        names = {name for nodeset in nodesets for name in expand(nodeset, inventory.groups)}
        if path and (strangers := sorted(names - inventory.hosts.keys())):
            hint = suggest(strangers[0], [*inventory.hosts, *(f"@{group}" for group in inventory.groups)])
            raise ConfigError(f"{fold(strangers)} is not in the inventory {path}{hint}")
        return names

    names = (named(selection.include) if selection.include else set(inventory.hosts)) - named(selection.exclude)
    if not names:
        empty = path and not inventory.hosts
        raise ConfigError(
            f"the inventory {path} has no node" if empty else "the selection has no node; check -w and -x"
        )
    return inventory, [node(name) for name in sorted(names, key=natural_key)]


def named_nodes(nodesets: Sequence[str], settings: Settings) -> set[str]:
    """For commands that reach no node: the site's inventory is read only to look up a group."""
    needs_groups = settings.inventory and any(mark in nodeset for nodeset in nodesets for mark in "@*?")
    groups = read_inventory(settings.inventory).groups if settings.inventory and needs_groups else {}
    names = {name for nodeset in nodesets for name in expand(nodeset, groups)}
    if not names:
        raise ConfigError("the node set has no node")
    return names
