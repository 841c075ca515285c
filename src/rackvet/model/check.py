"""A check, and the view of a node that it judges."""

import inspect
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, TypeVar

from rackvet.model.node import Profile
from rackvet.model.parts import Label, Measure
from rackvet.model.probe import Blind, Evidence, Probe, ToolMissing
from rackvet.model.result import Finding, Result
from rackvet.model.scheduling import ClusterState, NodeState, SchedulerJob
from rackvet.model.trends import Trend

T = TypeVar("T")

_DEADLINE_IN_OLD_RUNS = "the run reached its deadline"  # all that they stored of it
SUDO_REFUSED = "rackvet: sudo refused: "  # `as_root` prints this to stderr, followed by the command


@dataclass(frozen=True)
class Fact:
    """Yielded by a check: a small value for its fleet function."""

    value: Any


@dataclass(frozen=True)
class Remember:
    """Yielded by a check: a small JSON value that it gets back as `node.remembered` in the next run.

    From a rounds function it is the whole cluster's, and comes back as its argument `remembered`; or it names a node.
    """

    value: Any
    node: str | None = None


@dataclass(frozen=True)
class Exhibit:
    """Yielded by a fleet function: JSON rows for the report's list of this name, such as a timeline."""

    name: str
    rows: Sequence[Any]


@dataclass(frozen=True)
class Peer(Generic[T]):
    """One fact, as a fleet function receives it."""

    node: str
    profile: str
    fact: T
    labels: Mapping[str, str] = field(default_factory=dict, hash=False)
    variables: str = ""  # the node's `rackvet_vars`, in words

    @property
    def cohort(self) -> str:
        """The nodes that should agree have the same one: a profile, split where the inventory sets variables."""
        return f"{self.profile} ({self.variables})" if self.variables else self.profile


@dataclass(frozen=True)
class SoFar:
    """What all other checks concluded. A fleet function with an argument `so_far` is called last, and gets it."""

    results: Sequence[Result] = ()
    findings: Sequence[Finding] = ()
    exhibits: Mapping[str, Sequence[Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class Round:
    """Yielded by a test of several rounds: a probe for each of some nodes, to run on all of them at once.

    The `yield` gives back, by node, the parsed output or the Blind that says why there is none.
    """

    probes: Mapping[str, Probe[Any]]
    shared: bool = False  # the probes keep their own keys, so each runs once a node however many checks ask for it


Rounds = Generator[Round | Result | Exhibit | Measure | Remember, Any, None]


class NotShown(Blind):
    """This form of the output, or this excerpt, does not show it. `rackvet inspect` lists the check as not settled."""

    code = "not-shown"


class NotCollected(Blind):
    """The probe was not part of this run."""

    code = "not-collected"


@dataclass(frozen=True)
class NodeView:
    """All that a check may know of one node. The times are None when files are judged with `rackvet inspect`."""

    name: str
    profile: Profile
    _evidence: Mapping[str, Evidence]
    now: float | None = None  # the controller's Unix time when the login began; LOGIN's evidence has its duration
    uptime: float | None = None
    boot_id: str | None = None
    remembered: Any = None
    cluster: ClusterState | None = None  # None with no scheduler, and with --local
    job: SchedulerJob | None = None  # the one named with --job
    _parsed: dict[object, Any] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)  # from the inventory, and from earlier checks
    variables: str = ""  # as a Peer's
    trends: Sequence[Trend] = ()  # of the fields that the check named

    @property
    def state(self) -> NodeState | None:
        """What the scheduler said of this node at the start of the run. If None, `cluster` tells why."""
        return self.cluster.nodes.get(self.name) if self.cluster else None

    def has(self, probe: Probe[Any]) -> bool:
        """Whether the probe applied to this node, whatever came of it."""
        return probe.key in self._evidence

    def hung(self, probe: Probe[Any]) -> bool:
        """Whether the probe timed out, or never had its turn because an earlier one of its lane did."""
        return self.has(probe) and self._evidence[probe.key].timed_out

    def outlasted_run(self, probe: Probe[Any]) -> bool:
        """Whether the run's deadline came before the probe's output."""
        evidence = self._evidence.get(probe.key)
        return bool(evidence and (evidence.outlasted_run or evidence.not_run == _DEADLINE_IN_OLD_RUNS))

    def evidence(self, probe: Probe[Any]) -> Evidence:
        """The raw record, for a check to which a hang or an exit status is the finding."""
        evidence = self._evidence.get(probe.key)
        if evidence is None:
            raise NotCollected(f"the {probe.key} probe was not collected")
        if evidence.not_run:
            raise Blind(evidence.not_run, code="not-run")
        return evidence

    def read(self, probe: Probe[T]) -> T:
        """The parsed output. Raises Blind unless the probe ran to its end and the parser recognised the output."""
        reading = probe.key, probe.parse, probe.partial  # a plugin may read the same output in its own way
        if reading not in self._parsed:
            try:
                self._parsed[reading] = _parse(probe, self.evidence(probe))
            except Blind as blind:
                self._parsed[reading] = blind
        parsed: T | Blind = self._parsed[reading]
        if isinstance(parsed, Blind):
            raise parsed
        return parsed

    def get(self, probe: Probe[T]) -> T | None:
        """As `read`, but None in place of Blind: for evidence that only adds detail."""
        try:
            return self.read(probe)
        except Blind:
            return None


def _parse(probe: Probe[T], evidence: Evidence) -> T:
    if evidence.timed_out and not probe.partial:
        raise Blind(f"the {probe.name} probe hung", "Look for a process stuck in state D on the node.", code="hung")
    if evidence.truncated and not probe.partial:
        raise Blind(
            f"the {probe.name} probe printed more than its limit of {probe.max_bytes:,} bytes", code="output-cut"
        )
    complaints = evidence.stderr.strip().splitlines()
    if evidence.exit_status == 127:
        missing = complaints[-1].removesuffix(": not found").removesuffix(": command not found") if complaints else ""
        raise ToolMissing(
            f"{missing.rpartition(': ')[2][:80] or probe.name} was not found",
            "Install it on the node, or put it on the PATH of the login.",
        )
    refused = [line.removeprefix(SUDO_REFUSED) for line in complaints if line.startswith(SUDO_REFUSED)]
    if refused and evidence.exit_status:
        raise Blind(
            f"the {probe.name} probe needs root, and sudo refused",
            f"Log in as root, or allow this in sudoers with NOPASSWD: {', '.join(refused[:16])}",
            code="sudo-refused",
        )
    wanted = f"It has to be the whole output of: {probe.command.strip()}"
    if "\n" in wanted:
        wanted = "`rackvet explain --full` shows the probe's script and all that it printed."
    try:
        return probe.parse(evidence)
    except Blind as blind:
        blind.advice = blind.advice or wanted
        raise
    except Exception as error:  # whatever a parser trips over, the output was not what it knows
        said = f": {complaints[-1][:120]}" if complaints else ""
        raise Blind(
            f"the output of the {probe.name} probe was not recognised{said}", wanted, code="not-recognised"
        ) from error


Outcome = Result | Fact | Remember | Measure | Label


@dataclass(frozen=True)
class Check:
    name: str
    judge: Callable[..., Iterable[Outcome]]
    probes: tuple[Probe[Any] | Callable[..., Probe[Any] | None], ...]
    fleet: Callable[..., Iterable[Result | Exhibit | Measure]] | None = None
    rounds: Callable[..., Rounds] | None = None
    passive: bool = False  # its rounds only read
    recalls: str | None = None  # the check whose memory it gets as `node.remembered`
    trends: tuple[str, ...] = ()  # globs of the measurements whose past it gets

    @property
    def has_loading_rounds(self) -> bool:
        return bool(self.rounds) and not self.passive

    @property
    def has_the_last_word(self) -> bool:
        return bool(self.fleet and "so_far" in inspect.signature(self.fleet).parameters)

    @property
    def doc(self) -> str:
        return inspect.getdoc(self.judge) or ""

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        signature = inspect.signature(self.judge, eval_str=True)
        return {name: p for name, p in signature.parameters.items() if p.kind is p.KEYWORD_ONLY}

    def probes_for(self, params: Mapping[str, Any]) -> tuple[Probe[Any], ...]:
        made = (probe if isinstance(probe, Probe) else probe(**wanted_by(probe, params)) for probe in self.probes)
        return tuple(probe for probe in made if probe)


def wanted_by(function: Callable[..., Any], params: Mapping[str, Any]) -> dict[str, Any]:
    """The check's parameters that a probe factory or fleet function names."""
    return {name: params[name] for name in inspect.signature(function).parameters if name in params}
