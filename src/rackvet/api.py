"""What a plugin imports. This is rackvet's only public Python module; see docs/plugins.md."""

import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Annotated, Any

from pydantic import BeforeValidator
from typing_extensions import TypedDict, Unpack

from rackvet.model.check import Check, Exhibit, Fact, NodeView, NotShown, Outcome, Peer, Remember, Round, Rounds, SoFar
from rackvet.model.copying import with_fields
from rackvet.model.duration import format_duration, parse_duration
from rackvet.model.forms import Digest, Form, is_shortened
from rackvet.model.given import EARLIER_RUNS, EarlierLook, FileProbe, GivenFile, JobProbe, Past, UnreadableFile, earlier
from rackvet.model.node import Bmc, Node
from rackvet.model.nodeset import expand, parse_names
from rackvet.model.nodeset import fold as fold_nodes
from rackvet.model.parts import Component, Group, Label, Measure
from rackvet.model.peers import PeerValue, compare_with_peers
from rackvet.model.probe import (
    LOGIN,
    LOST_LOGIN,
    Blind,
    Evidence,
    Payload,
    Probe,
    Request,
    ToolMissing,
    Trouble,
)
from rackvet.model.result import Action, CommonCause, Result, Status
from rackvet.model.scheduling import ClusterState, NodeState, SchedulerJob
from rackvet.model.trends import Trend

__all__ = [
    "EARLIER_RUNS",
    "LOGIN",
    "LOST_LOGIN",
    "Action",
    "Blind",
    "Bmc",
    "ClusterState",
    "CommonCause",
    "Component",
    "Digest",
    "Duration",
    "EarlierLook",
    "Evidence",
    "Exhibit",
    "Fact",
    "FileProbe",
    "Form",
    "GivenFile",
    "Group",
    "JobProbe",
    "Label",
    "Measure",
    "Node",
    "NodeNames",
    "NodeState",
    "NodeView",
    "NotShown",
    "Outcomes",
    "Past",
    "Payload",
    "Peer",
    "PeerValue",
    "Probe",
    "Remember",
    "Request",
    "Result",
    "Round",
    "Rounds",
    "SchedulerJob",
    "SoFar",
    "Status",
    "ToolMissing",
    "Trend",
    "Trouble",
    "UnreadableFile",
    "check",
    "compare_with_peers",
    "earlier",
    "expand_nodes",
    "fail",
    "fold_nodes",
    "format_duration",
    "is_shortened",
    "ok",
    "on_node",
    "skip",
    "unknown",
    "warn",
]

Outcomes = Iterator[Outcome]
# A parameter written as 90, 10s or 7d, and given in seconds.
Duration = Annotated[float, BeforeValidator(parse_duration, json_schema_input_type=float | str)]
# A parameter written as dgx[01-16] or a list of such sets, and given as the names.
NodeNames = Annotated[list[str], BeforeValidator(parse_names, json_schema_input_type=str | list[str])]


def check(
    name: str,
    *,
    probes: Sequence[Probe[Any] | Callable[..., Probe[Any] | None]],
    fleet: Callable[..., Iterable[Result | Exhibit | Measure]] | None = None,
    rounds: Callable[..., Rounds] | None = None,
    passive: bool = False,
    recalls: str | None = None,
    trends: Sequence[str] = (),
) -> Callable[[Callable[..., Iterable[Outcome]]], Check]:
    """Declare a check: a pure generator over a NodeView, whose keyword-only arguments are its runbook parameters.

    A probe may be given as a function of some of those parameters, which returns None if there is nothing to run.
    `rackvet inspect` runs the check when it has a file for the first probe. `fleet` is called once, with a Peer for
    each Fact that the nodes yielded and the parameters that it names. `rounds` is called in the same way, for a test
    between nodes: they wait for each other, and it may yield a Round to run commands on them. Rounds count as a load
    unless they are `passive`. With `recalls`, `node.remembered` is what the check of that name remembered.
    `trends` has globs of measurements, such as `gpu.*_errors`; `node.trends` then has each part's past values of them.

    A pass or skip is dropped when the same check finds a problem on that node, so end with an unconditional `ok`.
    """
    return lambda judge: Check(name, judge, tuple(probes), fleet, rounds, passive, recalls, tuple(trends))


class _Details(TypedDict, total=False):
    code: str
    component: Component | None
    subject: str | None
    observed: Any
    expected: Any
    advice: str
    command: str
    part: str | None
    explains: tuple[str, ...]
    see_also: tuple[str, ...]
    common_cause: CommonCause | None


_PASS, _SKIP = Result(Status.PASS, ""), Result(Status.SKIP, "")  # a copy is quicker to make than a new one


def ok(summary: str, **details: Unpack[_Details]) -> Result:
    """Evidence shows that it is fine."""
    return with_fields(_PASS, summary=summary, **details)


def warn(summary: str, *, action: Action, **details: Unpack[_Details]) -> Result:
    """Usable, but someone should look."""
    return Result(Status.WARN, summary, action=action, **details)


def fail(summary: str, *, action: Action, **details: Unpack[_Details]) -> Result:
    """Do not give this node a job."""
    return Result(Status.FAIL, summary, action=action, **details)


def unknown(summary: str, **details: Unpack[_Details]) -> Result:
    """Could not tell. Say why, and in `advice` how to fix that."""
    return Result(Status.UNKNOWN, summary, action=Action.FIX_CONFIG, **details)


def skip(reason: str, *, code: str | None = None) -> Result:
    """Does not apply, or is not configured."""
    return with_fields(_SKIP, summary=reason, code=code)


def expand_nodes(nodeset: str) -> list[str]:
    """The names in a node set such as dgx[01-16]. `fold_nodes` does the reverse."""
    return expand(nodeset, {})


@lru_cache(maxsize=512)  # checks make the same ones on every node, in case they find something
def on_node(command: str) -> str:
    """A result's `command`, to be run on the affected node. Quote any text in it that came from a node."""
    return f"ssh {{node}} {shlex.quote(command)}"
