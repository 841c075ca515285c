"""A runbook once it is resolved: the steps to take on each node."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from rackvet.model.check import Check
from rackvet.model.probe import LOGIN, Probe
from rackvet.model.result import Action, Status


@dataclass(frozen=True)
class Step:
    """A check with its parameters, and the runbook's policy for it."""

    id: str
    check: Check
    params: Mapping[str, Any] = field(default_factory=dict)
    probes: tuple[Probe[Any], ...] = ()
    needs: tuple[str, ...] = ()
    nodes: str | None = None
    severity: Status = Status.FAIL
    required: bool = False
    action: Action | None = None
    advice: str | None = None
    playbook: str | None = None  # repairs what it finds: a shipped one's name, or an absolute path
    source: str = ""  # file and line, for error messages
    # Globs in a runbook's file, and ids once it is loaded. `after` then includes the other.
    after: tuple[str, ...] = ()
    unless_failed: tuple[str, ...] = ()
    partners: str | None = None  # nodes that join the run only for this check, and for what it needs

    @property
    def judges_the_login(self) -> bool:
        return self.probes == (LOGIN,)

    @cached_property
    def is_intrusive(self) -> bool:
        return self.check.has_loading_rounds or any(probe.intrusive for probe in self.probes)

    @cached_property
    def runs_alone(self) -> bool:
        return self.is_intrusive or any(probe.runs_alone for probe in self.probes)

    @property
    def burns_in(self) -> bool:
        """Whether it is a stage of a long run: a load, or a check that waits for one."""
        return self.is_intrusive or bool(self.after)


@dataclass(frozen=True)
class Runbook:
    name: str
    steps: tuple[Step, ...]  # each after those that it needs
    document: Mapping[str, Any] = field(default_factory=dict)  # merged with what it extends, variables not yet rendered
    shows: tuple[str, ...] | None = None  # the report's special sections
    with_variables: Callable[[Mapping[str, Any]], "Runbook"] | None = field(default=None, compare=False)
