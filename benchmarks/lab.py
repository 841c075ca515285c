"""Nodes to measure against: loopback addresses behind a real sshd."""

import json
import re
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
from rackvet.model.probe import IDENTITY
from rackvet.model.trends import DAY, MOST_POINTS
from rackvet.store.database import Database
from rackvet_sim.cluster import Cluster, declared
from tests.support.commands import PROGRAM
from tests.support.sshd import Sshd

NONCE = "0123456789abcdef01234567"
READ_NONCE = "nonce=$(sed -n 's/^nonce=//p')"
FREEZE = f"{READ_NONCE}; printf '\\n@@%s start\\n' $nonce; exec tail --pid=$PPID -f /dev/null"
# What stands before four digits that differ between nodes: of a GPU's UUID and serial, a drive's serial and a GUID.
_OWN_DIGITS = re.compile(rb"(GPU-[-0-9a-f]{19}|165000|S7SIM|guid:a088:c203:)[0-9a-f]{4}")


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

    @property
    def database(self):
        return Database(self.folder / "state")

    def write_inventory(self, host_vars=lambda name: {}):
        lines = ["[dgx]"]
        for name in self.sshd.addresses:
            variables = host_vars(name)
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
            # A HostName for each node. OpenSSH's own key exchange would cost the peers six times as much.
            sshd.ssh_config.write_text(sshd.client_config(KexAlgorithms="curve25519-sha256", ConnectTimeout=60))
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
        login = ["ssh", "-F", site.sshd.ssh_config, node.name, "exec /bin/sh -s"]
        return script, subprocess.run(login, input=script.text, capture_output=True, check=True).stdout


def blind_answer(script):
    """Of a node that says what it is, and refuses every other probe."""
    identity = "product=DGXH100\nboot_id=e5566667-1048-5b31-a1e8-3f4ae9fa5ead\nuptime=778200.27 0.00\n"
    sections = ["start\n"]
    for number, probe in enumerate(script.probes):
        stdout, stderr, status = (identity, "", 0) if probe is IDENTITY else ("", "Permission denied\n", 126)
        sections += [f"begin {number}\n{stdout}", f"stderr {number}\n{stderr}", f"end {number} exit {status} 1.0 1.1\n"]
    return "".join(f"\n@@{NONCE} {section}" for section in [*sections, "done\n"]).encode()


def with_own_parts(answer, number):
    """The history follows a part by its serial, so no two nodes may give the same."""
    return _OWN_DIGITS.sub(lambda found: found[1] + b"%04d" % number, answer)


@contextmanager
def recorded_site(size, answer):
    """Its nodes read the script, and send `answer` with the script's nonce in one write."""
    with empty_site(size) as site:
        for number, name in enumerate(site.cluster.names):
            (file := site.folder / f"answer.{name}").write_bytes(with_own_parts(answer, number))
            send = f'sed "s/^@@{NONCE}/@@$nonce/" {file} | dd bs=1M iflag=fullblock status=none'
            site.sshd.set_login(name, first=f"{READ_NONCE}; {send}; exit")
        yield site


def repeat_nightly(database):
    """Makes the history's one run the first of as many nightly ones as a trend looks at, with its measurements."""
    with database.writing() as store:
        store.execute("UPDATE runs SET started = started - ?", [MOST_POINTS * DAY])
        for night in range(1, MOST_POINTS):
            run = store.execute(
                "INSERT INTO runs (id, runbook, started, summary, plan, run)"
                " SELECT id || ?, runbook, started + ?, summary, plan, run FROM runs WHERE seq = 1",
                [night, night * DAY],
            ).lastrowid
            store.execute("INSERT INTO readings SELECT ?, series, readings FROM readings WHERE run = 1", [run])
        store.execute("UPDATE series SET last_run = ?", [run])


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
