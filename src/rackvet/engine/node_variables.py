"""The runbook as it is for nodes to which the inventory gives variables of their own, in `rackvet_vars`."""

import inspect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rackvet.config.inventory import Inventory
from rackvet.model.errors import ConfigError
from rackvet.model.node import Node
from rackvet.model.nodeset import fold
from rackvet.model.step import Runbook, Step


def runbooks_by_node(runbook: Runbook, nodes: Sequence[Node]) -> Iterator[tuple[list[str], Runbook]]:
    """Resolved once for each different mapping, with the nodes that have it."""
    alike = defaultdict(list)
    for node in (node for node in nodes if node.variables or node.cohort):
        alike[node.cohort, repr(node.variables)].append(node)
    for group in alike.values():
        names = [node.name for node in group]
        try:
            theirs = runbook.with_variables(group[0].variables) if runbook.with_variables else runbook
            _refuse_other_steps(runbook.steps, theirs.steps)
        except ConfigError as error:
            raise ConfigError(f"{fold(names)}: {error}") from None
        yield names, theirs


def _refuse_other_steps(usual: Sequence[Step], theirs: Sequence[Step]) -> None:
    """The nodes of a run are compared and tested together, so only what a check does on one node may differ."""
    for check in sorted({step.id for step in usual} ^ {step.id for step in theirs}):
        raise ConfigError(f"rackvet_vars cannot switch {check} on or off; give that check `nodes` in the runbook")
    own = {step.id: step for step in theirs}
    for step in usual:
        other = own[step.id]
        if replace(other, check=step.check, params=step.params, probes=step.probes) != step:
            raise ConfigError(f"rackvet_vars can change only the parameters or the command of {step.id}")
        across = {name for f in (step.check.fleet, step.check.rounds) if f for name in inspect.signature(f).parameters}
        for name in (name for name, value in step.params.items() if name in across and other.params[name] != value):
            raise ConfigError(f"rackvet_vars cannot change `{name}` of {step.id}, which holds for all nodes together")


def unheeded_variables(runbook: Runbook, nodes: Sequence[Node], inventory: Inventory) -> list[str]:
    """Only a notice, since the site's own playbooks may use the same names."""
    known = runbook.document.get("vars", {}).keys()
    having = defaultdict(list)
    for node in nodes:
        for name in known & inventory.hosts.get(node.name, {}).keys() - node.variables.keys():
            having[name].append(node.name)
    return [
        f"the inventory sets `{name}` for {fold(names)}, but {runbook.name} does not read it from there; "
        f"put it under `rackvet_vars` in the inventory, or under `vars` in the runbook"
        for name, names in sorted(having.items())
    ]
