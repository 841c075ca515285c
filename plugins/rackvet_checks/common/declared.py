"""Checks of what only some sites have, such as a Triton server."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

from rackvet.api import NodeView, Outcomes, Probe, check, skip


def declared_check(
    name: str, make_probe: Callable[..., Probe[Any]], *, otherwise: str
) -> Callable[[Callable[..., Outcomes]], Any]:
    """As `check`, for one that is also given what its probe read.

    `make_probe` takes one of the check's parameters. While that is empty, nothing runs and `otherwise` is the reason.
    """
    (parameter,) = inspect.signature(make_probe).parameters

    @wraps(make_probe)
    def probe_if_declared(**params: Any) -> Probe[Any] | None:
        return make_probe(params[parameter]) if params.get(parameter) else None

    def declare(judge: Callable[..., Outcomes]) -> Any:
        @wraps(judge)
        def with_the_answer(node: NodeView, **params: Any) -> Outcomes:
            probe = probe_if_declared(**params)
            yield from judge(node, node.read(probe), **params) if probe else [skip(otherwise)]

        return check(name, probes=[probe_if_declared])(with_the_answer)

    return declare
