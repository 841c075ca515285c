"""The `ssh` transport: paramiko, which costs a seventh of an `ssh` process. What it cannot serve goes to OpenSSH."""

import errno
import logging
import math
import os
import socket
import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import wait
from contextlib import closing, contextmanager, suppress
from functools import cache
from itertools import islice

import paramiko

from rackvet.collect.known_hosts import KnownHosts, user_path
from rackvet.collect.login_threads import on_login_thread
from rackvet.collect.openssh import OpenSshTransport
from rackvet.collect.process import script_failed
from rackvet.collect.ssh_config import HostConfig, SshConfig
from rackvet.collect.ssh_session import new_session, shut
from rackvet.collect.transport import POLL_SECONDS, REMOTE_SHELL, SILENCE_SECONDS, Intake, Job, Reply
from rackvet.collect.workers import in_background, wake_without_preempting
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
        has_master = os.path.exists(host.get("controlpath"))  # noqa: PTH110 - Path("") is the working directory
        if known_hosts.needs_openssh or has_master or any(host.get(option) for option in _OPENSSH_ONLY):
            return self._openssh.run(node, job)
        wake_without_preempting()
        watchdog = _Watchdog(job)
        reply = watchdog.watch(lambda: self._connect(host, known_hosts, job, watchdog))
        if reply.trouble in _SECOND_OPINION and self._config.program and not watchdog.fired:
            return self._openssh.run(node, job)
        return reply

    def _connect(self, host: HostConfig, known_hosts: KnownHosts, job: Job, watchdog: "_Watchdog") -> Reply:
        try:
            link = socket.create_connection((host.get("hostname"), int(host.get("port"))), host.connect_seconds)
        except (socket.gaierror, UnicodeError) as error:
            return Reply(trouble=Trouble.NAME, detail=f"{host.get('hostname')}: {error.args[-1]}")
        except TimeoutError:
            return Reply(trouble=Trouble.TIMEOUT, detail=f"no connection in {host.connect_seconds} s")
        except OSError as error:
            return Reply(trouble=_ERRNOS.get(error.errno or 0, Trouble.CONTROLLER), detail=str(error.strerror))

        intake = Intake(job)
        with link, closing(new_session(link)) as session, watchdog.guarding(link, host.connect_seconds):
            try:
                session.start_client()
                if refusal := _verify(host, known_hosts, session.get_remote_server_key()):
                    return refusal
                watchdog.allow(SILENCE_SECONDS)
                if self._log_in(host, session):
                    return _execute(session, job, intake, watchdog)
                if not watchdog.fired:
                    return Reply(trouble=Trouble.DENIED, detail=f"no key of {host.get('user')} was accepted")
            except paramiko.ssh_exception.IncompatiblePeer as error:
                return Reply(trouble=Trouble.CONTROLLER, detail=str(error))
            except (paramiko.SSHException, OSError, EOFError):
                if not watchdog.fired:
                    return intake.reply(Trouble.DROPPED, "the node closed the connection")
        return intake.reply(Trouble.TIMEOUT, "it accepted the connection, and then went silent")

    def _log_in(self, host: HostConfig, session: paramiko.Transport) -> bool:
        with closing(self._keys(host)) as keys:
            for key in islice(keys, 5):  # sshd hangs up after six
                with suppress(paramiko.AuthenticationException):
                    session.auth_publickey(host.get("user"), key)
                if session.is_authenticated() or not session.is_active():
                    break
        return session.is_authenticated()

    def _keys(self, host: HostConfig) -> Generator[paramiko.PKey, None, None]:
        with self._loading:
            keys = [key for file in host.options.get("identityfile", []) if (key := self._key(file))]
        yield from keys
        if "identityagent" not in host.options and host.get("identitiesonly") != "yes":
            with closing(paramiko.Agent()) as agent:  # one for each login, since threads cannot share its connection
                yield from agent.get_keys()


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
    watchdog.allow(math.inf)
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

    def __init__(self, job: Job) -> None:
        self.fired = False
        self._job = job
        self._link: socket.socket | None = None
        self._limit = math.inf

    def allow(self, seconds: float) -> None:
        self._limit = time.monotonic() + seconds

    def watch(self, login: Callable[[], Reply]) -> Reply:
        """The login has a thread of its own, since a resolver or an agent can hold it beyond our reach."""
        attempt = in_background(login, on_login_thread)
        while not (self._job.is_over or time.monotonic() > self._limit):
            if wait([attempt], POLL_SECONDS * 2).done:
                return attempt.result()
        self.fired = True
        if not self._link:
            return Reply(trouble=Trouble.TIMEOUT, detail="no connection by the deadline")
        self._shut()
        if wait([attempt], 3).done:
            return attempt.result()
        return Reply(trouble=Trouble.CONTROLLER, detail="the login is stuck on this machine; check the ssh-agent")

    @contextmanager
    def guarding(self, link: socket.socket, seconds: float) -> Iterator[None]:
        self._link = link
        self.allow(seconds)
        if self.fired:  # nobody waits for this login any more
            self._shut()
        try:
            yield
        finally:
            self._shut()

    def _shut(self) -> None:
        if self._link:
            shut(self._link)
