"""A real OpenSSH server for nodes on loopback addresses. It serves the account that runs it, root or not."""

import json
import os
import pwd
import shlex
import subprocess
import sys
from contextlib import ExitStack
from ipaddress import ip_address
from pathlib import Path

from rackvet_sim.cluster import declared
from tests.support.required import absent, free_port, program, wait_until

ADDRESSES_A_SERVER = 16  # the most that one sshd listens on


def make_key(path, kind="ed25519", passphrase=""):
    size = ["-b", "2048"] if kind == "rsa" else []  # the default takes seconds to make
    subprocess.run([program("ssh-keygen"), "-q", "-t", kind, *size, "-N", passphrase, "-f", path], check=True)
    return path


def public_key(path):
    return " ".join(Path(f"{path}.pub").read_text().split()[:2])


class Sshd(ExitStack):
    """`with Sshd(folder, names) as lab`, then `ssh -F lab.ssh_config NAME`. Nothing listens for the names in `down`.

    `options` are sshd_config lines that override the lab's own. `under` is a command prefix for the server.
    """

    def __init__(self, folder, names, *, down=(), options="", under=()):
        super().__init__()
        self.folder = Path(folder)
        self.port = free_port()
        self.user = pwd.getpwuid(os.getuid()).pw_name
        self.addresses = {name: str(ip_address("127.0.1.1") + n) for n, name in enumerate([*names, *down])}
        self.ssh_config = self.folder / "ssh_config"
        self.known_hosts = self.folder / "known_hosts"
        self.authorized_keys = self.folder / "authorized_keys"
        self.log = self.folder / "sshd.log"
        self.servers = []
        self._names, self._options, self._under = list(names), options, under

        (self.folder / "logins").mkdir(parents=True)
        self.host_key = make_key(self.folder / "host_key")
        self.key = make_key(self.folder / "user_key")
        self.authorized_keys.write_text(f"{public_key(self.key)}\n")
        self.known_hosts.write_text("".join(map(self.known_hosts_line, self.addresses)))
        self.ssh_config.write_text(self.client_config())
        # A node is told from the others by the address that the client called.
        (self.folder / "enter").write_text('set -- $SSH_CONNECTION\n. "${0%/*}/logins/$3"\n')
        for name in names:
            self.set_login(name)

    def __enter__(self):
        if pwd.getpwuid(os.getuid()).pw_shell.endswith(("nologin", "false")):
            absent(f"sshd needs a login shell for {self.user}")
        if os.getuid() == 0:
            Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)  # as the service does when it starts
        self.callback(self.stop)
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def start(self):
        self.log.touch()
        expected = self.log.read_text().count("Server listening") + len(self._names)
        for first in range(0, len(self._names), ADDRESSES_A_SERVER):
            config = self.folder / f"sshd_config.{first}"
            config.write_text(self._server_config(self._names[first : first + ADDRESSES_A_SERVER]))
            command = [*self._under, program("sshd"), "-D", "-f", config, "-E", self.log]
            self.servers.append(subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True))

        def listening():
            assert all(server.poll() is None for server in self.servers), self.log.read_text()
            return self.log.read_text().count("Server listening") == expected

        wait_until(listening, "sshd listens", 60)

    def stop(self):
        """Sessions that are open go on."""
        while self.servers:
            server = self.servers.pop()
            server.kill()
            server.wait()

    @property
    def logins(self):
        """How many there have been."""
        return self.log.read_text().count("Accepted publickey")

    def set_login(self, name, *, shell="/bin/sh", environment=None, first=""):
        """What a login to this node gets. `first` is sh code that runs before its shell."""
        exports = [f"export {key}={shlex.quote(str(value))}" for key, value in (environment or {}).items()]
        lines = [*exports, first, f'exec {shell} -c "$SSH_ORIGINAL_COMMAND"\n']
        (self.folder / "logins" / self.addresses[name]).write_text("\n".join(lines))

    def serve(self, cluster):
        """Puts a simulated cluster's nodes, as they are now, behind their names. Returns site settings for them."""
        hosts = {}
        for name in cluster.names:
            node = cluster.render(name)
            self.set_login(name, environment=node.environment)
            hosts[name] = {"rackvet_sysroot": str(node.sysroot)}
        ansible = {"ansible_python_interpreter": sys.executable, "ansible_pipelining": True}
        (self.folder / "hosts.json").write_text(json.dumps({"dgx": {"hosts": hosts, "vars": ansible}}))
        settings = self.folder / "config.yml"
        settings.write_text(json.dumps({"inventory": "hosts.json", "ssh_config": "ssh_config", "vars": declared()}))
        return settings

    def known_hosts_line(self, name, key=None):
        return f"[{self.addresses[name]}]:{self.port} {public_key(key or self.host_key)}\n"

    def client_config(self, **overrides):
        """The text of an ssh_config. A name that the lab does not have leads to a closed port, and never elsewhere."""
        options = {
            "HostName": "127.0.0.1",
            "Port": self.port,
            "IdentityFile": self.key,
            "IdentitiesOnly": "yes",
            "UserKnownHostsFile": self.known_hosts,
            "GlobalKnownHostsFile": "/dev/null",
            **overrides,
        }
        hosts = "".join(f"Host {name}\n  HostName {address}\n" for name, address in self.addresses.items())
        return hosts + "Host *\n" + "".join(f"  {key} {value}\n" for key, value in options.items())

    def _server_config(self, names):
        listen = "".join(f"ListenAddress {self.addresses[name]}:{self.port}\n" for name in names)
        return f"""\
{self._options}
{listen}HostKey {self.host_key}
AuthorizedKeysFile {self.authorized_keys}
AuthenticationMethods publickey
PidFile none
KexAlgorithms curve25519-sha256,curve25519-sha256@libssh.org
UsePAM no
StrictModes no
PermitUserRC no
PermitOpen {" ".join(f"{address}:*" for address in list(self.addresses.values())[:ADDRESSES_A_SERVER])}
{"" if "MaxStartups" in self._options else "MaxStartups 1000"}
SetEnv HOME={self.folder}
ForceCommand exec /bin/sh {self.folder}/enter
"""
