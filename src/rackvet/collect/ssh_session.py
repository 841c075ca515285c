"""A paramiko session that costs little CPU. It has no timeouts: the caller ends it by shutting the socket."""

import io
import math
import socket
from contextlib import suppress

import paramiko
from paramiko.packet import Packetizer

_READ_AHEAD = 1 << 17


def new_session(link: socket.socket) -> paramiko.Transport:
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    session = _Session(link, packetizer_class=_Packetizer)
    link.settimeout(None)  # paramiko's own 0.1 s makes every idle connection cost CPU
    session.auth_timeout = math.inf
    offered = session.get_security_options()  # with any cipher but GCM, paramiko checks each packet in Python
    offered.ciphers = sorted(offered.ciphers, key=lambda cipher: "gcm" not in cipher)
    return session


def shut(link: socket.socket) -> None:
    """Ends other threads' waits on it, which closing it would not."""
    with suppress(OSError):
        link.shutdown(socket.SHUT_RDWR)


class _Session(paramiko.Transport):
    def _parse_debug(self, message: paramiko.Message) -> None:
        """paramiko would escape sshd's remarks letter by letter, for a log that nobody reads."""


class _Packetizer(Packetizer):
    def __init__(self, link: socket.socket) -> None:
        super().__init__(_ReadingAhead(link))  # type: ignore[arg-type]

    def start_handshake(self, timeout: float) -> None:
        """paramiko would start a thread to time it."""


class _ReadingAhead:
    """paramiko reads a packet in two pieces, and at each read of a socket the threads change turns."""

    def __init__(self, link: socket.socket) -> None:
        self.send = link.send
        self._link = link
        self._ahead = io.BytesIO()

    def recv(self, size: int) -> bytes:
        if piece := self._ahead.read(size):
            return piece
        self._ahead = io.BytesIO(self._link.recv(_READ_AHEAD))
        return self._ahead.read(size)

    def close(self) -> None:
        shut(self._link)
        self._link.close()
