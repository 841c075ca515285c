"""What the checks of Slurm's and Kubernetes's view of a node share."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from rackvet.api import Blind, Label, NodeState, NodeView, Outcomes, Probe, check, skip

TOPOLOGY = {"rack": "topology.kubernetes.io/rack", "unit": "topology.kubernetes.io/zone"}


def scheduler_check(name: str, scheduler: str, *probes: Probe[Any]) -> Callable[[Callable[..., Outcomes]], Any]:
    """As `check`, for one that is also given what this scheduler said of the node. That gives the node its labels."""
    title = scheduler.capitalize()

    def declare(judge: Callable[..., Outcomes]) -> Any:
        @wraps(judge)
        def with_the_state(node: NodeView, **params: Any) -> Outcomes:
            if not node.cluster or node.cluster.scheduler != scheduler:
                yield skip(f"this run does not use {title}")
            elif node.cluster.problem:
                advice = "This says nothing about the node. Try the command by hand, or set `scheduler: none`."
                raise Blind(f"{title} could not be read: {node.cluster.problem}", advice)
            elif not node.state:
                yield skip(f"{title} has no node of this name")
            else:
                yield from _labels(node.state)
                yield from judge(node, node.state, **params)

        return check(name, probes=probes)(with_the_state)

    return declare


def _labels(state: NodeState) -> list[Label]:
    labels = {name: state.labels.get(theirs) for name, theirs in TOPOLOGY.items()}
    labels["partition"] = ",".join(sorted(state.groups))
    return [Label(name, value) for name, value in labels.items() if value]
