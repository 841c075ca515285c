"""Evidence that a triage brings along, from a job's files and from the history, and collects from no node."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pydantic import TypeAdapter

from rackvet.model.errors import ConfigError
from rackvet.model.node import Node
from rackvet.model.probe import Evidence, Probe

T_co = TypeVar("T_co", covariant=True)


class UnreadableFile(ConfigError):
    """The message names the file and the cause."""


@dataclass(frozen=True)
class GivenFile:
    name: str
    blocks: Iterator[bytes]  # unpacked; they have to be read before the next file is asked for


def _never(node: Node) -> bool:
    return False


@dataclass(frozen=True)
class GivenProbe(Probe[T_co]):
    when: Callable[[Node], bool] | None = _never


@dataclass(frozen=True)
class FileProbe(GivenProbe[T_co]):
    """`digest` reduces a job's files to the evidence, which the run's first node gets."""

    digest: Callable[[Iterable[GivenFile]], str] = lambda files: ""
    knows: Callable[[bytes], bool] = lambda sample: False
    guesses: Callable[[bytes], bool] = lambda sample: False  # asked only of a file that holds no other known output


@dataclass(frozen=True)
class JobProbe(Probe[T_co]):
    """One node's answer covers the whole job, so a triage asks only a few."""


@dataclass(frozen=True)
class EarlierLook:
    """What a stored run collected from the node."""

    run_id: str
    booted: float  # on the controller's clock
    taken: float
    boot_id: str | None
    stdout: str


@dataclass(frozen=True)
class RecallProbe(GivenProbe[list[EarlierLook]]):
    """The output of the probe with the key `recalls`, from the stored runs that best cover the job's time."""

    recalls: str = ""


def earlier(probe: Probe[Any]) -> RecallProbe:
    def parse(evidence: Evidence) -> list[EarlierLook]:
        return TypeAdapter(list[EarlierLook]).validate_json(evidence.stdout)

    return RecallProbe(f"earlier-{probe.name}", f"({probe.key} in the history)", parse, recalls=probe.key)


@dataclass(frozen=True)
class KnownProblem:
    node: str
    check: str
    status: str
    summary: str
    seen: float
    run_id: str


@dataclass(frozen=True)
class FailedJob:
    """As an earlier triage saw it."""

    id: str
    nodes: Sequence[str]  # those that it shares with this run
    suspects: Sequence[str]
    code: str = ""  # and the next two, of its ending
    host: str | None = None
    gpu: int | None = None


@dataclass(frozen=True)
class Past:
    problems: Sequence[KnownProblem] = field(default_factory=list)  # open in the job's time, the worst first
    jobs: Sequence[FailedJob] = field(default_factory=list)  # the newest first


def _parse_past(evidence: Evidence) -> Past:
    return TypeAdapter(Past).validate_json(evidence.stdout)


EARLIER_RUNS = GivenProbe("earlier-runs", "(these nodes' problems and failed jobs in the history)", _parse_past)

Given = Mapping[str, Mapping[str, Evidence]]  # by node and probe key
