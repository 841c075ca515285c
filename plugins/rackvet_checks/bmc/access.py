"""What both protocols share: why a BMC could not be asked, and how long one may wait for it."""

import errno
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

from rackvet.api import Bmc, Request

TIMED_OUT = "timed out"
STALLED = "it was too busy, or was stopped for a while"
HEARTBEAT = 0.2  # seconds
_OUR_OWN_TROUBLE = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS, errno.EACCES, errno.EPERM)


class Obstacle(str, Enum):
    SILENT = "the BMC does not answer"
    SLOW = "the BMC is too slow to answer in time"
    DENIED = "the BMC refused the login"
    UNTRUSTED = "the BMC's certificate is not trusted"
    NAME = "the BMC's name was not found"
    SETTINGS = "the BMC settings cannot be used"
    NO_PASSWORD = "the BMC's user or password is not set"
    NO_IPMITOOL = "ipmitool was not found on the controller"
    CIPHER = "the BMC refused the IPMI cipher suite"
    CONTROLLER = "the controller could not ask the BMC"
    BAD_ANSWER = "the BMC's answer was not understood"


class Obstructed(Exception):
    def __init__(self, obstacle: Obstacle, detail: str = "") -> None:
        super().__init__(f"{obstacle.value}: {detail}" if detail else obstacle.value)
        self.obstacle = obstacle
        self.detail = detail[:200]


@dataclass(frozen=True)
class Session:
    """What a login found out, which saves the later probes from finding it again."""

    power: str  # on, off, poweringon...
    cipher: int = 0  # IPMI: the cipher suite that worked
    pinned: bool = False  # Redfish: the certificate is trusted as an exact copy of one in the CA file
    log_services: str | None = None  # Redfish: the host system's links
    manager: str | None = None
    serial: str | None = None  # Redfish: the host system's
    bios: str | None = None


def bmc_of(request: Request) -> Bmc:
    bmc = request.node.bmc
    if not bmc:
        raise Obstructed(Obstacle.SETTINGS, "bmc_host is not set")
    if bmc.problem:
        raise Obstructed(Obstacle.SETTINGS, bmc.problem)
    if not (bmc.user and bmc.password):
        raise Obstructed(Obstacle.NO_PASSWORD)
    return bmc


def obstructed_by(error: OSError) -> Obstructed:
    if isinstance(error, socket.gaierror):
        return Obstructed(Obstacle.NAME, error.strerror or "")
    if isinstance(error, TimeoutError):
        return Obstructed(Obstacle.SILENT, TIMED_OUT)
    obstacle = Obstacle.CONTROLLER if error.errno in _OUR_OWN_TROUBLE else Obstacle.SILENT
    return Obstructed(obstacle, (error.strerror or str(error)).lower())


def time_left(request: Request) -> float:
    """Stops a little short of the deadline, so that what has been read still gets back."""
    if request.cancelled.is_set():
        raise Obstructed(Obstacle.CONTROLLER, "the run was cancelled")
    left = request.deadline - time.monotonic() - 0.25
    if left <= 0:
        raise Obstructed(Obstacle.SLOW)
    return left


def log_in_patiently(request: Request, log_in: Callable[[Request], Session]) -> Session:
    """Silence, in which no password was sent, gets a second try if there is time for one."""
    began = time.monotonic()
    with _Heartbeat() as heartbeat:
        try:
            try:
                return log_in(request)
            except Obstructed as first:
                now = time.monotonic()
                if first.obstacle is not Obstacle.SILENT or request.deadline - now < now - began + 1:
                    raise
                return log_in(request)
        except Obstructed as last:
            waited = time.monotonic() - began
            if last.obstacle in (Obstacle.SILENT, Obstacle.SLOW) and heartbeat.lost() > max(1, waited / 4):
                raise Obstructed(Obstacle.CONTROLLER, STALLED) from last
            raise


class _Heartbeat:
    """Counts the beats that this process missed: the time in which it could not have heard a BMC."""

    def __enter__(self) -> "_Heartbeat":
        self._began, self._beats = time.monotonic(), 0
        self._over = threading.Event()
        threading.Thread(target=self._beat, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()

    def _beat(self) -> None:
        while not self._over.wait(HEARTBEAT):
            self._beats += 1

    def lost(self) -> float:
        return time.monotonic() - self._began - self._beats * HEARTBEAT
