"""Allowing for a node that has just booted."""

from dataclasses import replace

from rackvet.api import Action, NodeView, Result, Status

BOOT_GRACE = 600.0


def allow_for_boot(node: NodeView, boot_grace: float, problem: Result) -> Result:
    """Links take minutes to train after a boot, and until then look dead."""
    return as_just_booted(problem) if has_just_booted(node, boot_grace) else problem


def has_just_booted(node: NodeView, boot_grace: float) -> bool:
    return node.uptime is not None and node.uptime < boot_grace


def as_just_booted(problem: Result) -> Result:
    return replace(
        problem,
        status=Status.WARN,
        code="just-booted",
        summary=f"{problem.summary}, but the node has just booted",
        action=Action.WATCH,
        advice="The NVLink fabric takes some minutes to come up after a boot. Check again before the node gets a job.",
    )
