"""Which nodes a command is about."""

import os
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rackvet.config.document import read_document
from rackvet.config.host_vars import make_node
from rackvet.config.inventory import Inventory, read_inventory
from rackvet.config.settings import Settings
from rackvet.model.errors import ConfigError, NothingChecked, suggest
from rackvet.model.node import Node
from rackvet.model.nodeset import UnknownGroup, expand, fold, natural_key
from rackvet.model.scheduling import ClusterState, SchedulerJob


@dataclass(frozen=True)
class Selection:
    inventory: Path | None = None
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    local: bool = False
    job: str | None = None
    failed_attempt: bool = False  # of a job that was requeued, in place of the latest


def select_nodes(
    selection: Selection, settings: Settings, cluster: ClusterState | None = None, job: SchedulerJob | None = None
) -> tuple[Inventory, list[Node]]:
    """The scheduler's groups join the inventory's, which win where both have a name."""
    if selection.local and (selection.include or selection.exclude or selection.job is not None):
        raise ConfigError("--local checks this machine alone, so it does not go with -w, -x or --job")
    path = selection.inventory or (None if selection.local else settings.inventory)
    inventory = read_inventory(path) if path else Inventory()

    defaults = settings.host_vars | (_local_vars(settings.local_vars) if selection.local and not path else {})

    def node(name: str) -> Node:
        return make_node(name, defaults | inventory.hosts.get(name, {}))

    if selection.local:
        return inventory, [replace(node(socket.gethostname().partition(".")[0]), local=True)]
    if cluster:
        inventory = replace(inventory, groups={**cluster.groups, **inventory.groups})
    scheduled = {*(cluster.nodes if cluster else ()), *(job.nodes if job else ())}

    def named(nodesets: tuple[str, ...]) -> set[str]:
        names = expand_all(nodesets, inventory.groups, cluster)
        if path and (strangers := sorted(names - inventory.hosts.keys() - scheduled)):
            hint = suggest(strangers[0], [*inventory.hosts, *(f"@{group}" for group in inventory.groups)])
            raise ConfigError(f"{fold(strangers)} is not in the inventory {path}{hint}")
        return names

    if selection.include:
        names = named(selection.include)
        if job and not (names := names & set(job.nodes)):
            raise ConfigError(f"-w names no node of job {job.id}, which has {fold(job.nodes)}")
    elif job:
        names = set(job.nodes)
    elif path:
        names = set(inventory.hosts)
    elif cluster and cluster.problem:
        raise NothingChecked(f"the scheduler could not list its nodes: {cluster.problem}; name them with -w or -i")
    elif cluster:
        names = scheduled
    else:
        raise ConfigError(
            "no nodes were named; give an inventory (-i hosts.ini), a node set (-w 'dgx[01-16]'), --job ID or --local"
        )
    names = names - named(selection.exclude)
    if not names:
        empty = path and not inventory.hosts
        raise ConfigError(
            f"the inventory {path} has no node" if empty else "the selection has no node; check -w and -x"
        )
    return inventory, [node(name) for name in sorted(names, key=natural_key)]


def _local_vars(path: Path) -> dict[str, Any]:
    """This machine's copy of its variables in the inventory, which the gate has no time to read."""
    if not os.path.lexists(path):
        return {}
    document = read_document(path)
    document.refuse_misread(())
    if not isinstance(document.data or {}, dict):
        raise document.error((), "the file has to be a mapping of host variables, such as `rackvet_vars`")
    return document.data or {}


def expand_all(nodesets: Sequence[str], groups: Mapping[str, Sequence[str]], cluster: ClusterState | None) -> set[str]:
    try:
        return {name for nodeset in nodesets for name in expand(nodeset, groups)}
    except UnknownGroup as error:
        if cluster and cluster.problem:
            raise NothingChecked(f"the scheduler could not be asked for @{error.group}: {cluster.problem}") from None
        raise
