"""What is kept of a job's output, however long it is."""

from dataclasses import dataclass, field

from rackvet_checks.joblog.signatures import Cause


@dataclass(frozen=True)
class Writer:
    """The process that a line is from or about, as far as the line tells."""

    host: str | None = None
    rank: int | None = None  # in the whole job
    task: int | None = None  # srun's number
    gpu: int | None = None

    def filled_from(self, other: "Writer") -> "Writer":
        return Writer(**{name: getattr(other, name) if own is None else own for name, own in vars(self).items()})


@dataclass(frozen=True)
class Clue:
    name: str  # its signature's
    cause: Cause
    says: str
    text: str
    file: str = ""
    line: int = 0
    writer: Writer = Writer()
    advice: str = ""
    spreads: bool = False
    time: str = ""  # as MM-DD HH:MM:SS, since PyTorch leaves out the year
    peer: str | None = None
    adapter: str | None = None
    ranks: tuple[int, ...] = ()  # that it names
    tasks: tuple[int, ...] = ()
    sequence: int | None = None  # the number of a collective
    status: str = ""  # with which a process ended
    outlived: bool = False  # training steps follow it, but so few that they may have waited in a buffer

    def precedes(self, other: "Clue") -> bool:
        """Only if that is sure."""
        if self.file == other.file:
            return self.line < other.line
        return bool(self.time and other.time and self.time < other.time)


@dataclass
class Attempt:
    """A requeued job can have several in one file."""

    clues: list[Clue] = field(default_factory=list)
    places: list[Writer] = field(default_factory=list)  # which of hosts, ranks and tasks were seen together
    addresses: dict[str, list[str]] = field(default_factory=dict)  # the hosts that said that they had each
    file_hosts: dict[str, list[str]] = field(default_factory=dict)  # the first two that wrote to each file
    ranks: int = 0  # of the largest communicator
    tasks: int = 0
    has_steps: bool = False


@dataclass
class Digest:
    attempts: list[Attempt] = field(default_factory=list)
    is_known: bool = False  # something in it is recognised as a job's output
    is_empty: bool = True
