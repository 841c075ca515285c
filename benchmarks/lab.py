"""Nodes to measure against: loopback addresses behind a real sshd."""

import json
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.measure import measure
from rackvet.collect.script import Script
from rackvet.config.selection import Selection
from rackvet.config.settings import load_settings
from rackvet.engine.plan import prepare
from rackvet.engine.waves import probes_of
from rackvet.model.choices import Choices
from rackvet_sim.cluster import Cluster, declared
from tests.support.commands import PROGRAM
from tests.support.sshd import Sshd

NONCE = "0123456789abcdef01234567"
READ_NONCE = "nonce=$(sed -n 's/^nonce=//p')"
FREEZE = f"{READ_NONCE}; printf '\\n@@%s start\\n' $nonce; exec tail --pid=$PPID -f /dev/null"


@dataclass
class Site:
    """Running nodes, with the inventory and settings that an operator would have for them."""

    cluster: Cluster
    sshd: Sshd

    @property
    def folder(self):
        return self.sshd.folder

    @property
    def environment(self):
        return {"RACKVET_CONFIG": str(self.folder / "config.yml"), "RACKVET_STATE_DIR": str(self.folder / "state")}

    def write_inventory(self, host_vars=lambda name: {}):
        lines = ["[dgx]"]
        for name, address in self.sshd.addresses.items():
            variables = {"ansible_host": address, **host_vars(name)}
            lines.append(" ".join([name, *(f"{key}={json.dumps(repr(value))}" for key, value in variables.items())]))
        (self.folder / "hosts.ini").write_text("\n".join(lines))

    def rackvet(self, *arguments, status=0):
        return measure(PROGRAM, *arguments, status=status, environment=self.environment)


@contextmanager
def empty_site(size):
    with tempfile.TemporaryDirectory(prefix="rackvet-bench-") as name:
        folder = Path(name)
        cluster = Cluster.create(folder / "cluster", size)
        with Sshd(folder, cluster.names) as sshd:
            # One block for all nodes, as sites have. OpenSSH's own key exchange would cost the peers six times as much.
            config = sshd.client_config(KexAlgorithms="curve25519-sha256")
            sshd.ssh_config.write_text("Host *" + config.rpartition("HostName 127.0.0.1")[2])
            settings = {"inventory": "hosts.ini", "ssh_config": "ssh_config", "scheduler": "none", "vars": declared()}
            (folder / "config.yml").write_text(json.dumps(settings))
            site = Site(cluster, sshd)
            site.write_inventory()
            yield site


@contextmanager
def simulated_site(size, faults=()):
    """Its nodes run what they are sent, against the simulator's stand-in tools."""
    with empty_site(size) as site:
        for name, fault in zip(site.cluster.names, faults, strict=False):
            site.cluster.plant(name, fault)
        nodes = {name: site.cluster.render(name) for name in site.cluster.names}
        for name, node in nodes.items():
            site.sshd.set_login(name, environment=node.environment)
        site.write_inventory(lambda name: {"rackvet_sysroot": str(nodes[name].sysroot)})
        yield site


def record_audit():
    """The audit's script without the BMC checks, and all that a simulated node prints when it runs that."""
    with simulated_site(1) as site:
        plan = prepare("audit", Selection(), Choices(skip=("bmc.*",)), load_settings(site.folder / "config.yml"))
        (node,) = plan.nodes
        script = Script(node, [probe for probe in probes_of(plan.steps, node) if not probe.fetch], nonce=NONCE)
        login = ["ssh", "-F", site.sshd.ssh_config, node.host, "exec /bin/sh -s"]
        return script, subprocess.run(login, input=script.text, capture_output=True, check=True).stdout


@contextmanager
def recorded_site(size, answer):
    """Its nodes read the script and send `answer` as the script would: a `printf` a marker, and a `cat` a probe."""
    with empty_site(size) as site:
        steps = [READ_NONCE]
        for number, section in enumerate(answer.split(f"\n@@{NONCE} ".encode())[1:]):
            marker, _, output = section.partition(b"\n")
            steps.append(f"printf '\\n@@%s {marker.decode()}\\n' $nonce")
            if output:
                (site.folder / f"output.{number}").write_bytes(output)
                steps.append(f"cat {site.folder}/output.{number}")
        for name in site.cluster.names:
            site.sshd.set_login(name, first="\n".join([*steps, "exit"]))
        yield site


@contextmanager
def every_tenth_hung(site):
    """In turn, one goes silent once the script has started, and one accepts the connection and never says a word."""
    hung = site.cluster.names[4::10]
    for name in hung[::2]:
        site.sshd.set_login(name, first=FREEZE)
    with socket.create_server(("127.0.0.1", 0), backlog=len(hung)) as mute:
        silent = {"ansible_host": "127.0.0.1", "ansible_port": mute.getsockname()[1]}
        site.write_inventory(lambda name: silent if name in hung[1::2] else {})
        yield hung
