"""Running the controller's ipmitool against a BMC. The password travels in its environment only."""

import math
import os
import shutil
import socket
import subprocess
import time
from contextlib import suppress

from rackvet.api import Evidence, Request
from rackvet_checks.bmc.access import TIMED_OUT, Obstacle, Obstructed, Session, bmc_of, obstructed_by, time_left
from rackvet_checks.bmc.records import NEWEST_EVENTS

LIST_SENSORS = "sdr elist"
LIST_EVENTS = f"sel elist last {NEWEST_EVENTS}"
TELL_TIME = "sel time get"
DESCRIBE = ("sel info", "mc info")  # the log is judged without these if they fail

# Naming a suite saves ten seconds on a BMC that cannot list its own. One is refused before the password is used.
CIPHER_SUITES = (17, 3)
# Without -v, ipmitool says the same for all of these.
COMPLAINTS = {
    "Error in open session response": Obstacle.CIPHER,
    "Unsupported cipher suite": Obstacle.CIPHER,
    "RAKP 2 HMAC is invalid": Obstacle.DENIED,
    "unauthorized": Obstacle.DENIED,
    "Address lookup for": Obstacle.NAME,
    "Get Auth Capabilities error": Obstacle.SLOW,  # last: any of the others shows that it answered in time
}
# Get Channel Authentication Capabilities, which is ipmitool's own first packet and holds no user or password.
HELLO = bytes.fromhex("0600ff07 00 00000000 00000000 09 2018c8 810038 8e02 b7")
FAIR_WAIT = 5  # seconds; a shorter silence shows nothing


def log_in(request: Request) -> Session:
    chosen = bmc_of(request).ipmi_cipher
    # For a packet. One that is sent again while its answer is on the way looks like a wrong password.
    patience = max(1, int(time_left(request) / 15), math.ceil(2 * _round_trip(request)))
    *preferred, last = CIPHER_SUITES if chosen is None else (chosen,)
    for cipher in preferred:
        try:
            return _log_in(request, cipher, patience)
        except Obstructed as obstructed:
            if obstructed.obstacle is not Obstacle.CIPHER:
                raise
    return _log_in(request, last, patience)


def _round_trip(request: Request) -> float:
    """The seconds to the BMC's first answer. ipmitool cannot tell one that is late from none."""
    bmc, began = bmc_of(request), time.monotonic()
    try:
        family, kind, _, _, address = socket.getaddrinfo(bmc.host, bmc.port or 623, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as channel:
            channel.connect(address)
            channel.settimeout(1)
            while True:
                with suppress(TimeoutError):
                    channel.send(HELLO)
                    channel.recv(1)
                    return time.monotonic() - began
                if time_left(request) < 2:
                    break
    except UnicodeError as error:
        raise Obstructed(Obstacle.NAME, str(error)) from error
    except OSError as error:
        raise obstructed_by(error) from error
    raise Obstructed(Obstacle.SILENT, TIMED_OUT) if time.monotonic() - began > FAIR_WAIT else Obstructed(Obstacle.SLOW)


def _log_in(request: Request, cipher: int, patience: int) -> Session:
    answer = _ipmitool(request, cipher, f"-v -N {patience} -R 2 chassis power status")
    for power in ("on", "off"):
        if f"Chassis Power is {power}" in answer.stdout.splitlines():
            return Session(power, cipher)
    complaints = answer.stderr.strip().splitlines() or [""]
    for words, obstacle in COMPLAINTS.items():
        for line in complaints:
            if words in line and "insufficient resources" not in line:  # that is a BMC out of sessions
                raise Obstructed(obstacle, line.strip("> "))
    raise Obstructed(Obstacle.BAD_ANSWER, "; ".join(complaints[-2:]))


def read_sensors(request: Request, session: Session) -> Evidence:
    """Framed as the in-band probes frame their output."""
    table = _ipmitool(request, session.cipher, LIST_SENSORS)
    end = "" if table.exit_status else "end\n"
    return Evidence(table.command, f"begin\n{table.stdout}{end}", table.stderr, table.exit_status)


def read_events(request: Request, session: Session) -> Evidence:
    about = "".join(_ipmitool(request, session.cipher, words).stdout for words in DESCRIBE)
    log = _ipmitool(request, session.cipher, LIST_EVENTS)
    clock = log if log.exit_status else _ipmitool(request, session.cipher, TELL_TIME)
    end = "" if clock.exit_status else f"{clock.stdout}read at {time.time():.1f}\nend\n"
    return Evidence(log.command, f"begin\n{about}{log.stdout}{end}", log.stderr + clock.stderr, clock.exit_status)


def _ipmitool(request: Request, cipher: int, arguments: str) -> Evidence:
    bmc = bmc_of(request)
    program = shutil.which("ipmitool", path=f"{os.environ.get('PATH', os.defpath)}:/usr/local/bin:/usr/bin:/usr/sbin")
    if not program:
        raise Obstructed(Obstacle.NO_IPMITOOL)
    # The USER level can read everything that is needed, and can change nothing.
    session = ["-I", "lanplus", "-H", bmc.host, "-p", str(bmc.port or 623), "-C", str(cipher), "-L", "USER"]
    time_left(request)
    try:
        process = subprocess.Popen(
            [program, *session, "-U", bmc.user or "", "-E", *arguments.split()],
            env={"IPMI_PASSWORD": bmc.password or "", "LC_ALL": "C", "TZ": "UTC"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="replace",
        )
    except (OSError, ValueError) as error:
        raise Obstructed(Obstacle.CONTROLLER, str(error)) from error
    with process:
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    stdout, stderr = process.communicate(timeout=min(time_left(request), 0.2))
                    return Evidence(f"ipmitool {arguments}", stdout, stderr, process.returncode)
        finally:
            process.kill()
