"""What a run's nodes were doing, and which of them a job should avoid."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable

from rackvet.model.nodeset import fold, natural_key
from rackvet.model.result import Result, Status
from rackvet.model.run import Run
from rackvet.model.scheduling import NodeState

_SILENCE_CODES = ("no-answer", "node-lost")


def activity(state: NodeState | None) -> str:
    if state is None:
        return "unlisted"
    if state.drained:
        return "draining" if state.busy else "drained"
    return "down" if not state.schedulable else "busy" if state.busy else "idle"


def activities(run: Run, nodes: Iterable[str]) -> dict[str, str]:
    """Those nodes as node sets, by what they were doing."""
    if not run.cluster or run.cluster.problem:
        return {}
    doing = defaultdict(list)
    for node in nodes:
        doing[activity(run.cluster.nodes.get(node))].append(node)
    return {name: fold(names) for name, names in doing.items()}


def exclude_option(nodes: Iterable[str]) -> str | None:
    """For sbatch and srun. Older releases of Slurm take a range only at the end of a name."""
    names = sorted(set(nodes), key=natural_key)
    folded = fold(names)
    return f"--exclude={','.join(names) if re.search(r'][^,]', folded) else folded}" if names else None


def unfit_nodes(run: Run) -> set[str]:
    """Leaves out those that fail only of a fault of the whole cluster, which no choice of nodes avoids."""
    failures = (finding for finding in run.findings if finding.scope == "node" and finding.status is Status.FAIL)
    return {node for finding in failures for node in finding.nodes}


def silent_nodes(run: Run) -> set[str | None]:
    """No command that begins with a login is of any use on these."""
    return {
        result.node
        for result in run.results
        if result.status is Status.FAIL and (result.check == "node.reachable" or result.short_code in _SILENCE_CODES)
    }


def command_for(result: Result, node: str, silent: Container[str | None]) -> str:
    needs_a_login = re.match(r"ssh (-\S+ )*\{node\}", result.command)
    return "" if needs_a_login and node in silent else result.command.replace("{node}", node)


def exclusion(run: Run) -> str | None:
    """Only where someone is about to submit a job. A job's output may know a node only by its address."""
    on_kubernetes = run.cluster and run.cluster.scheduler == "kubernetes"
    named = (node for node in unfit_nodes(run) if run.kind != "inspect" or not re.fullmatch(r"[\d.]+|.*:.*", node))
    return exclude_option(named) if "exclude" in run.sections and not on_kubernetes else None
