"""An SSH server for each simulated node, on loopback. A login runs among the node's stand-in tools."""

import logging
import os
import re
import selectors
import signal
import socket
import subprocess
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO

import paramiko
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from paramiko.common import AUTH_FAILED, AUTH_SUCCESSFUL, OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED, OPEN_SUCCEEDED

from rackvet_sim.cluster import Cluster
from rackvet_sim.confine import shell_command

logging.getLogger("paramiko").addHandler(logging.NullHandler())

# How rackvet's transports hand over the probes. Any other command, and so any playbook's, gets the confined shell.
_PROBES = re.compile(rb"exec /bin/sh -s|echo [\w+/=]+ \| base64 -d \| /bin/sh -s")


class SshServer:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._host_key = _new_key(cluster.folder / "host_key")
        self._user_key = _new_key(cluster.folder / "user_key")
        self._sockets = {name: _bound(0) for name in cluster.names}
        self._ports = {name: bound.getsockname()[1] for name, bound in self._sockets.items()}
        self._listening = selectors.DefaultSelector()
        self._shells: set[subprocess.Popen[bytes]] = set()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._accept, daemon=True)

    def __enter__(self) -> "SshServer":
        self._cluster.when_changed(self._follow_power)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()
        for shell in list(self._shells):
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(shell.pid, signal.SIGTERM)
                shell.wait(3)
        self._listening.close()
        for bound in self._sockets.values():
            bound.close()

    def write_client_config(self) -> Path:
        folder = self._cluster.folder
        (folder / "known_hosts").write_text(f"simulated {self._host_key.get_name()} {self._host_key.get_base64()}\n")
        lines = [f"Host {name}\n  HostName 127.0.0.1\n  Port {port}" for name, port in self._ports.items()]
        lines += ["Host *", "  User demo", "  HostKeyAlias simulated", "  IdentitiesOnly yes", "  RequestTTY no"]
        lines += [f'  IdentityFile "{folder}/user_key"', f'  UserKnownHostsFile "{folder}/known_hosts"']
        (folder / "ssh_config").write_text("\n".join(lines) + "\n")
        return folder / "ssh_config"

    def _follow_power(self) -> None:
        """A node that is down keeps its port, but does not listen on it."""
        for name, bound in self._sockets.items():
            is_up, was_up = not self._cluster.node(name).has("node-down"), bound in self._listening.get_map()
            if is_up and not was_up:
                bound.listen(16)
                self._listening.register(bound, selectors.EVENT_READ, name)
            elif was_up and not is_up:
                self._listening.unregister(bound)
                bound.close()
                self._sockets[name] = _bound(self._ports[name])

    def _accept(self) -> None:
        while not self._stopping.is_set():
            for key, _ in self._listening.select(0.05):
                with suppress(OSError, paramiko.SSHException):
                    link, _ = self._sockets[key.data].accept()
                    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    session = paramiko.Transport(link)
                    session.add_server_key(self._host_key)
                    session.start_server(threading.Event(), _Login(self, key.data, self._user_key))
            self._cluster.when_changed(self._follow_power)

    def run(self, name: str, command: bytes, channel: paramiko.Channel) -> None:
        with suppress(OSError, EOFError, paramiko.SSHException), channel:
            node = self._cluster.render(name)
            pipe = subprocess.PIPE
            with subprocess.Popen(
                [*(["/bin/sh"] if _PROBES.fullmatch(command) else shell_command(node.bin)), "-c", command],
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                bufsize=0,
                cwd=node.folder,
                env=node.environment,
                start_new_session=True,
            ) as shell:
                assert shell.stdin and shell.stdout and shell.stderr
                self._shells.add(shell)
                threading.Thread(target=_feed, args=(channel, shell.stdin), daemon=True).start()
                errors = threading.Thread(target=_drain, args=(shell.stderr, channel, True), daemon=True)
                errors.start()
                _drain(shell.stdout, channel, False)
                status = shell.wait()
                errors.join(1)
            self._shells.discard(shell)
            channel.send_exit_status(status if status >= 0 else 128 - status)


class _Login(paramiko.ServerInterface):
    def __init__(self, server: SshServer, name: str, key: paramiko.PKey) -> None:
        self._server = server
        self._name = name
        self._key = key

    def get_allowed_auths(self, username: str) -> str:
        return "publickey"

    def check_auth_publickey(self, username: str, key: paramiko.PKey) -> int:
        return AUTH_SUCCESSFUL if key == self._key else AUTH_FAILED

    def check_channel_request(self, kind: str, chanid: int) -> int:
        return OPEN_SUCCEEDED if kind == "session" else OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED

    def check_channel_exec_request(self, channel: paramiko.Channel, command: bytes) -> bool:
        threading.Thread(target=self._server.run, args=(self._name, command, channel), daemon=True).start()
        return True


def _feed(channel: paramiko.Channel, stdin: IO[bytes]) -> None:
    with suppress(OSError, ValueError), stdin:
        while chunk := channel.recv(65536):
            stdin.write(chunk)


def _drain(stream: IO[bytes], channel: paramiko.Channel, is_stderr: bool) -> None:
    """As with sshd, the pipe closes when the client has gone."""
    with suppress(OSError, EOFError, ValueError, paramiko.SSHException), stream:
        while chunk := stream.read(65536):
            (channel.sendall_stderr if is_stderr else channel.sendall)(chunk)


def _bound(port: int) -> socket.socket:
    bound = socket.socket()
    if port:
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    bound.bind(("127.0.0.1", port))
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return bound


def _new_key(path: Path) -> paramiko.PKey:
    encoding, layout = serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH
    path.touch(0o600)
    path.write_bytes(Ed25519PrivateKey.generate().private_bytes(encoding, layout, serialization.NoEncryption()))
    return paramiko.Ed25519Key(filename=str(path))
