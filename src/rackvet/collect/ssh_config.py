"""The user's SSH configuration for a node, as OpenSSH itself resolves it."""

import getpass
import re
import subprocess
import threading
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from rackvet.collect.host_patterns import HostPatterns, read_host_patterns
from rackvet.collect.transport import CONNECT_SECONDS
from rackvet.config.programs import find_program
from rackvet.model.node import Node

# Whatever the configuration says: never prompt, forward nothing, leave no master behind, and say why a login failed.
_ENFORCED = {
    "BatchMode": "yes",
    "RequestTTY": "no",
    "RemoteCommand": "none",
    "ClearAllForwardings": "yes",
    "ForwardAgent": "no",
    "ForwardX11": "no",
    "ControlMaster": "no",
    "PermitLocalCommand": "no",
    "UpdateHostKeys": "no",
    "LogLevel": "INFO",
    "ServerAliveInterval": "15",
    "ServerAliveCountMax": "4",
}


class SshConfigError(Exception):
    pass


@dataclass(frozen=True)
class HostConfig:
    """Options by their lower-case names. Some have several values."""

    options: dict[str, list[str]]

    def get(self, name: str, default: str = "") -> str:
        value = self.options.get(name, [default])[0]
        return default if value == "none" else value

    @property
    def connect_seconds(self) -> int:
        return int(self.get("connecttimeout", "0")) or CONNECT_SECONDS

    @property
    def is_proxied(self) -> bool:
        return bool(self.get("proxyjump") or self.get("proxycommand"))


class SshConfig:
    def __init__(self, file: Path | None) -> None:
        self.program = find_program("ssh")
        self._file = file
        self._resolved: dict[str, HostConfig] = {}
        self._sharing = threading.Lock()
        self._has_read = False
        self._patterns: HostPatterns | None = None
        self._shared: dict[object, HostConfig | None] = {}

    def resolve(self, node: Node) -> HostConfig:
        if node.name not in self._resolved:
            self._resolved[node.name] = self._look_up(self.program, node) if self.program else self._parse(node)
        return self._resolved[node.name]

    def options(self, node: Node) -> list[str]:
        """What to put first on an `ssh` command line; of two values for an option, ssh takes the first."""
        config = self.resolve(node)
        # A site that has chosen to accept new keys keeps that. A changed key is always refused.
        accepts_new = config.get("stricthostkeychecking") in ("false", "no", "off", "accept-new")
        options = {
            **_ENFORCED,
            "StrictHostKeyChecking": "accept-new" if accepts_new else "yes",
            "ConnectTimeout": config.connect_seconds,
        }
        return [*self._file_option(), *(f"-o{name}={value}" for name, value in options.items())]

    def destination(self, node: Node) -> list[str]:
        flags = {"-p": node.port, "-l": node.user, "-i": node.key_file}
        given = [word for flag, value in flags.items() if value for word in (flag, str(value))]
        return [*given, *node.ssh_args, "--", node.host or node.name]

    def _file_option(self) -> list[str]:
        return ["-F", str(self._file.absolute())] if self._file else []

    def _look_up(self, program: str, node: Node) -> HostConfig:
        """`ssh -G` costs over half as much as the login, so nodes that are configured alike share one answer."""
        host = node.host or node.name
        if not node.ssh_args and host == host.lower():
            with self._sharing:
                if not self._has_read:
                    self._has_read = True
                    log = self._run(program, node, "-v").stderr.decode(errors="replace")
                    self._patterns = read_host_patterns(re.findall(r"Reading configuration data ([^\r\n]+)", log))
                if self._patterns and (hostname := self._patterns.hostname(host)):
                    lines = map(self._patterns.lines_for, (host, hostname))  # `Match final` goes by the second
                    kind = node.port, node.user, node.key_file, hostname == host, *lines
                    if kind not in self._shared:
                        said = self._ask_openssh(program, node)
                        # They differ where the HostName is in a file that only other hosts include.
                        self._shared[kind] = said if said.get("hostname") == hostname else None
                    if shared := self._shared[kind]:
                        return HostConfig({**shared.options, "host": [host], "hostname": [hostname]})
        return self._ask_openssh(program, node)

    def _ask_openssh(self, program: str, node: Node) -> HostConfig:
        """`ssh -G` knows Include and every kind of Match, which paramiko's parser gets wrong."""
        done = self._run(program, node)
        if done.returncode:
            raise SshConfigError(done.stderr.decode(errors="replace").strip().partition("\n")[0].strip())
        options = defaultdict(list)
        for line in done.stdout.decode(errors="replace").splitlines():
            name, _, value = line.partition(" ")
            options[name].append(value)
        return HostConfig(dict(options))

    def _run(self, program: str, node: Node, *flags: str) -> "subprocess.CompletedProcess[bytes]":
        command = [program, "-G", "-T", *flags, *self._file_option(), *self.destination(node)]
        try:
            return subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=30, start_new_session=True
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise SshConfigError(f"ssh -G did not run: {getattr(error, 'strerror', 'it hung')}") from None

    def _parse(self, node: Node) -> HostConfig:
        """For a controller with no OpenSSH client."""
        if node.ssh_args:
            raise SshConfigError("the inventory's ssh arguments need the OpenSSH client, which is not installed")
        options = {
            "port": 22,
            "identityfile": [f"~/.ssh/id_{kind}" for kind in ("ed25519", "ecdsa", "rsa")],
            "userknownhostsfile": "~/.ssh/known_hosts",
            "globalknownhostsfile": "/etc/ssh/ssh_known_hosts",
            **self._parsed_file.lookup(node.host or node.name),
        }
        options["user"] = node.user or options.get("user") or getpass.getuser()
        options["port"] = node.port or options["port"]
        options["identityfile"] = [*filter(None, [node.key_file]), *options["identityfile"]]
        return HostConfig({name: value if isinstance(value, list) else [str(value)] for name, value in options.items()})

    @cached_property
    def _parsed_file(self) -> Any:
        import paramiko

        path = self._file or Path("~/.ssh/config").expanduser()
        try:
            return paramiko.SSHConfig.from_path(str(path)) if path.exists() else paramiko.SSHConfig()
        except (OSError, paramiko.SSHException) as error:
            raise SshConfigError(f"{path}: {error}") from None
