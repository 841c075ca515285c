"""Probes, and the evidence that they bring back."""

import hashlib
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import Generic, TypeVar

from rackvet.model.errors import ConfigError
from rackvet.model.forms import Form
from rackvet.model.node import Node
from rackvet.model.result import NO_EVIDENCE

T_co = TypeVar("T_co", covariant=True)

_FILES_NOTE = "\n# $RACKVET_FILES holds "


@dataclass(frozen=True)
class Evidence:
    """The raw outcome of one probe on one node."""

    command: str
    stdout: str = ""
    stderr: str = ""
    exit_status: int | None = 0  # None when the command did not finish
    duration: float = 0.0
    timed_out: bool = False  # with `not_run`: an earlier probe of its lane did
    truncated: bool = False
    not_run: str | None = None  # why there is no output to judge
    outlasted_run: bool = False  # with `not_run`: the run reached its deadline first


@dataclass(frozen=True)
class Request:
    """What a controller-side probe is given."""

    node: Node
    deadline: float  # on the time.monotonic() clock
    cancelled: threading.Event
    earlier: Evidence | None = None  # from the probe named in `after`


@dataclass(frozen=True)
class Payload:
    """A file on the controller, which its probe finds on the node as `"$RACKVET_FILES"/NAME`."""

    name: str
    path: Path | str

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w.+-]{0,99}", self.name, re.ASCII):
            raise ValueError(f"a payload's name has to be a plain file name, not {self.name!r}")

    @cached_property
    def content(self) -> bytes:
        """Read once, so that every node gets the same."""
        try:
            return Path(self.path).read_bytes()
        except OSError as error:
            raise ConfigError(f"the payload {self.path} cannot be read: {error.strerror}") from None

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.content).hexdigest()[:16]


@dataclass(frozen=True)
class Probe(Generic[T_co]):
    """A command and the parser of its output.

    On a node, `command` runs under /bin/sh with no input, LC_ALL=C, `$SYSROOT` set to the prefix for every file that
    it reads, and the shell function `as_root`. With `fetch`, it runs on the controller and `command` describes it.
    """

    name: str
    command: str
    parse: Callable[[Evidence], T_co]
    variant: str = ""  # tells apart probes of one name whose commands depend on parameters
    timeout: float = 20
    grace: float = 1  # between TERM and KILL
    max_bytes: int = 4 * 2**20
    partial: bool = False  # the parser also wants the output of a command that timed out or was cut
    root: tuple[str, ...] = ()  # the commands that it passes to `as_root`
    lane: str | None = None  # probes of one lane run in turn, and the rest are dropped once one hangs
    ping: str | None = None  # a quick command that hangs only if its lane does: the gate tells hung from slow by it
    busy_command: str | None = None  # marks it intrusive: it runs alone, and only if this succeeds and prints nothing
    when: Callable[[Node], bool] | None = None
    fetch: Callable[[Request], Evidence] | None = None
    after: "Probe[object] | None" = None  # a controller-side probe that has to exit 0 first
    files: tuple[Payload, ...] = ()  # carried to the node, and removed afterwards
    setup: str = ""  # shell lines that run before the command and the busy command, to find a tool; they print nothing
    tools: tuple[str, ...] = ()  # programs of which it needs one; doctor looks them up in place of running a load
    brief: bool = False  # its load ends with its connection, and so with its controller
    forms: tuple[Form, ...] = ()  # by which `rackvet inspect` knows its output; the one that tells most comes first

    @cached_property
    def key(self) -> str:
        return f"{self.name}:{self.variant}" if self.variant else self.name

    @cached_property
    def intrusive(self) -> bool:
        return self.busy_command is not None

    @cached_property
    def runs_alone(self) -> bool:
        return self.intrusive or isinstance(self, PlaybookProbe)

    @cached_property
    def recorded_command(self) -> str:
        """The command as evidence keeps it: with the digests of its files, but not the files."""
        notes = (f"{_FILES_NOTE}{file.name} (sha256 {file.digest})" for file in self.files)
        return "".join((self.command, *notes))


def without_digests(recorded_command: str) -> str:
    return recorded_command.partition(_FILES_NOTE)[0]


@dataclass(frozen=True)
class PlaybookProbe(Probe[T_co]):
    """Runs an Ansible playbook against the node; its evidence is a JSON account of the tasks."""

    playbook: str = ""


class Blind(Exception):
    """The evidence does not tell. The message says why and `advice` how to fix that; the check becomes `unknown`."""

    code = NO_EVIDENCE

    def __init__(self, message: str, advice: str = "", *, code: str | None = None) -> None:
        super().__init__(message)
        self.advice = advice
        self.code = code or self.code


class ToolMissing(Blind):
    """The probe exited 127. Checks of optional software catch this and skip."""

    code = "tool-missing"


class Trouble(str, Enum):
    """Why a login failed."""

    NAME = "name not found"
    REFUSED = "connection refused"
    NO_ROUTE = "no route to host"
    TIMEOUT = "timed out"
    DROPPED = "connection dropped"
    DENIED = "login refused"
    UNKNOWN_KEY = "unknown host key"
    CHANGED_KEY = "changed host key"
    JUMP_HOST = "jump host failed"
    NO_SCRIPT = "probes could not start"
    CONTROLLER = "trouble on the controller"


@dataclass(frozen=True)
class Login:
    trouble: Trouble | None
    detail: str


@dataclass(frozen=True)
class Identity:
    product: str
    boot_id: str | None
    uptime: float | None


def _parse_login(evidence: Evidence) -> Login:
    return Login(Trouble(evidence.stdout) if evidence.exit_status else None, evidence.stderr)


def _parse_identity(evidence: Evidence) -> Identity:
    fields = dict(line.partition("=")[::2] for line in evidence.stdout.splitlines())
    uptime = fields["uptime"].partition(" ")[0]
    return Identity(fields["product"].strip(), fields["boot_id"] or None, float(uptime) if uptime else None)


# The engine collects LOGIN and IDENTITY from every node. The login's evidence comes from the transport.
LOGIN = Probe("login", "(the login itself)", _parse_login)
# There is evidence of this one only if a node stopped accepting logins after a run's first intrusive probe.
LOST_LOGIN = Probe("login", LOGIN.command, _parse_login, "lost")
IDENTITY = Probe(
    "identity",
    """\
read -r product <"$SYSROOT/sys/class/dmi/id/product_name"
read -r boot_id <"$SYSROOT/proc/sys/kernel/random/boot_id"
read -r uptime <"$SYSROOT/proc/uptime"
printf '%s\\n' "product=$product" "boot_id=$boot_id" "uptime=$uptime"
""",
    _parse_identity,
)
