"""The `ssh` transport: paramiko, which costs a seventh of an `ssh` process. What it cannot serve goes to OpenSSH."""

import errno
import logging
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache

import paramiko

from rackvet.collect.known_hosts import KnownHosts, user_path
from rackvet.collect.openssh import OpenSshTransport
from rackvet.collect.process import script_failed
from rackvet.collect.ssh_config import HostConfig, SshConfig
from rackvet.collect.transport import POLL_SECONDS, REMOTE_SHELL, SILENCE_SECONDS, Intake, Job, Reply
from rackvet.model.node import Node
from rackvet.model.probe import Trouble

logging.getLogger("paramiko").addHandler(logging.NullHandler())  # or it prints a traceback for every sick node

_OPENSSH_ONLY = (
    "proxyjump",
    "proxycommand",
    "certificatefile",
    "pkcs11provider",
    "knownhostscommand",
    "revokedhostkeys",
    "bindaddress",
    "bindinterface",
    "setenv",
)
# OpenSSH may know another key of the host, or another way to log in. If not, it has the last word on what is wrong.
_SECOND_OPINION = (Trouble.UNKNOWN_KEY, Trouble.CHANGED_KEY, Trouble.DENIED, Trouble.CONTROLLER)
_ERRNOS = {errno.ECONNREFUSED: Trouble.REFUSED, errno.EHOSTUNREACH: Trouble.NO_ROUTE, errno.EHOSTDOWN: Trouble.NO_ROUTE}


class SshTransport:
    def __init__(self, config: SshConfig) -> None:
        self._config = config
        self._openssh = OpenSshTransport(config)
        self._loading = threading.Lock()  # so that a key or a known_hosts file is read once, not once a thread
        self._known_hosts = cache(KnownHosts)
        self._key = cache(_load_key)

    def run(self, node: Node, job: Job) -> Reply:
        host = self._config.resolve(node)
        files = f"{host.get('userknownhostsfile')} {host.get('globalknownhostsfile')}".split()
        with self._loading:
            known_hosts = self._known_hosts(tuple(files))
        if known_hosts.needs_openssh or any(host.get(option) for option in _OPENSSH_ONLY):
            return self._openssh.run(node, job)
        reply = self._connect(host, known_hosts, job)
        if reply.trouble in _SECOND_OPINION and self._config.program and not job.is_over:
            return self._openssh.run(node, job)
        return reply

    def _connect(self, host: HostConfig, known_hosts: KnownHosts, job: Job) -> Reply:
        seconds = max(0.1, min(host.connect_seconds, job.deadline - time.monotonic()))
        try:
            link = socket.create_connection((host.get("hostname"), int(host.get("port"))), seconds)
        except (socket.gaierror, UnicodeError) as error:
            return Reply(trouble=Trouble.NAME, detail=f"{host.get('hostname')}: {error.args[-1]}")
        except TimeoutError:
            return Reply(trouble=Trouble.TIMEOUT, detail=f"no connection in {seconds:.0f} s")
        except OSError as error:
            return Reply(trouble=_ERRNOS.get(error.errno or 0, Trouble.CONTROLLER), detail=str(error.strerror))
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        intake = Intake(job)
        with link, closing(paramiko.Transport(link)) as session, _Watchdog(link, job, seconds) as watchdog:
            session.banner_timeout = session.handshake_timeout = session.auth_timeout = SILENCE_SECONDS * 10
            link.settimeout(2)  # paramiko's own 0.1 s makes every idle connection cost CPU
            try:
                session.start_client()
                if refusal := _verify(host, known_hosts, session.get_remote_server_key()):
                    return refusal
                watchdog.allow(SILENCE_SECONDS)
                if not self._log_in(host, session):
                    return Reply(trouble=Trouble.DENIED, detail=f"no key of {host.get('user')} was accepted")
                return _execute(session, job, intake, watchdog)
            except paramiko.ssh_exception.IncompatiblePeer as error:
                return Reply(trouble=Trouble.CONTROLLER, detail=str(error))
            except (paramiko.SSHException, OSError, EOFError):
                if watchdog.fired:
                    return intake.reply(Trouble.TIMEOUT, "it accepted the connection, and then went silent")
                return intake.reply(Trouble.DROPPED, "the node closed the connection")

    def _log_in(self, host: HostConfig, session: paramiko.Transport) -> bool:
        with self._keys(host) as keys:
            for key in keys:
                try:
                    session.auth_publickey(host.get("user"), key)
                except paramiko.AuthenticationException:
                    if not session.is_active():
                        break
                if session.is_authenticated():
                    return True
        return False

    @contextmanager
    def _keys(self, host: HostConfig) -> Iterator[list[paramiko.PKey]]:
        with self._loading:
            keys = [key for file in host.options.get("identityfile", []) if (key := self._key(file))]
        own_agent = "identityagent" in host.options or host.get("identitiesonly") == "yes"
        if own_agent or not os.environ.get("SSH_AUTH_SOCK"):
            yield keys
            return
        with closing(paramiko.Agent()) as agent:  # one for each login, since threads cannot share its connection
            yield [*keys, *agent.get_keys()][:5]  # sshd hangs up after six


def _load_key(file: str) -> paramiko.PKey | None:
    try:
        return paramiko.PKey.from_path(user_path(file))
    except Exception:  # absent, encrypted, or of a kind that only the agent or OpenSSH can use
        return None


def _verify(host: HostConfig, known_hosts: KnownHosts, key: paramiko.PKey) -> Reply | None:
    address, port = host.get("hostname"), host.get("port")
    name = host.get("hostkeyalias") or (address if port == "22" else f"[{address}]:{port}")
    if known_hosts.vouches_for(name, key.get_base64()):
        return None
    trouble = Trouble.CHANGED_KEY if known_hosts.lists(name) else Trouble.UNKNOWN_KEY
    return Reply(trouble=trouble, detail=f"{name} offers {key.fingerprint}")


def _execute(session: paramiko.Transport, job: Job, intake: Intake, watchdog: "_Watchdog") -> Reply:
    channel = session.open_session()
    channel.exec_command(REMOTE_SHELL)
    with suppress(OSError):  # a login that ends at once still has something to say
        channel.sendall(job.script)
        channel.shutdown_write()
    watchdog.allow(float("inf"))
    channel.settimeout(POLL_SECONDS)
    while not (reply := intake.early_reply()):
        chunk = None
        with suppress(TimeoutError):
            chunk = channel.recv(1 << 20)
        if channel.recv_stderr_ready():
            intake.add_stderr(channel.recv_stderr(1 << 21))
        if chunk:
            intake.add(chunk)
        elif chunk is not None:
            if not channel.status_event.wait(2) or channel.exit_status == -1:
                raise EOFError
            return intake.reply(*script_failed(channel.exit_status, intake.stderr))
    return reply


class _Watchdog:
    """Shuts the socket when time is up. Nothing else ends paramiko's untimed waits on a frozen server."""

    def __init__(self, link: socket.socket, job: Job, seconds: float) -> None:
        self.fired = False
        self._link = link
        self._job = job
        self._finished = threading.Event()
        self.allow(seconds)

    def allow(self, seconds: float) -> None:
        self._limit = time.monotonic() + seconds

    def __enter__(self) -> "_Watchdog":
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._finished.set()
        self._shut()

    def _watch(self) -> None:
        while not self._finished.wait(POLL_SECONDS * 2):
            if self._job.is_over or time.monotonic() > self._limit:
                self.fired = True
                self._shut()

    def _shut(self) -> None:
        with suppress(OSError):
            self._link.shutdown(socket.SHUT_RDWR)
