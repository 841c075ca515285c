"""Redfish servers on loopback, and running a check's controller-side probes as the engine does."""

import json
import subprocess
import threading
import time
from contextlib import contextmanager
from urllib.parse import unquote

import bcrypt

from rackvet.model.node import Bmc, Node
from rackvet.model.probe import Evidence, Request
from rackvet_sim.cluster import Cluster
from rackvet_sim.redfish import RedfishServer, Reply, look_up, write_certificate
from tests.support.judging import step, view
from tests.support.required import capture, free_port, program, wait_until


def bmc_on(server, name="dgx01"):
    return Bmc(**{key.removeprefix("bmc_"): value for key, value in server.host_vars(name).items()})


def ask(bmc, *checks, profile="generic", name="node", seconds=None, cancelled=None):
    """A view of a node, from really running the controller-side probes of these checks."""
    node = Node(name, bmc=bmc)
    probes = {probe.key: probe for check in checks for probe in step(check).probes if probe.fetch and probe.when(node)}
    evidence = {}
    for probe in sorted(probes.values(), key=lambda probe: probe.after is not None):
        earlier = evidence[probe.after.key] if probe.after else None
        if earlier and earlier.exit_status:
            evidence[probe.key] = Evidence(probe.command, not_run="the login failed")
        else:
            deadline = time.monotonic() + (seconds or probe.timeout)
            evidence[probe.key] = probe.fetch(Request(node, deadline, cancelled or threading.Event(), earlier))
    return view(evidence, name=name, profile=profile, now=time.time())


def captured_tree(name):
    return {path.rstrip("/"): body for path, body in json.loads(capture(f"redfish/{name}.json")).items()}


class TreeServer(RedfishServer):
    """Serves resources by path. In place of one, the tree may hold a Reply, or a function that makes one."""

    def __init__(self, folder, tree, expands=True):
        super().__init__(Cluster.create(folder, 1))
        self.tree = tree
        self.expands = expands
        self.requests = []
        self.connections = set()

    @property
    def bmc(self):
        return bmc_on(self)

    def reply(self, name, target, authorization):
        self.requests.append(target)
        self.connections.add(threading.current_thread())
        return super().reply(name, unquote(target), authorization)

    def resource(self, name, target):
        if "$expand" in target and not self.expands:
            return Reply(501)
        special = self.tree.get(target) or self.tree.get(target.partition("?")[0])
        if callable(special):
            return special(target)
        if isinstance(special, Reply):
            return special
        return Reply(200, json.dumps(special).encode()) if "$skip" in target else look_up(self.tree, target)


@contextmanager
def sushy_emulator(folder):
    """OpenStack's Redfish emulator with TLS and a password. Yields the settings that reach it."""
    port, password = free_port(), "only-for-tests"
    write_certificate(folder / "tls.crt", folder / "tls.key")
    (folder / "users").write_bytes(b"admin:" + bcrypt.hashpw(password.encode(), bcrypt.gensalt(4)))
    system = {"uuid": "11111111-2222-4333-8444-555555555555", "name": "node", "power_state": "On", "nics": []}
    settings = {
        "LISTEN_IP": "127.0.0.1",
        "LISTEN_PORT": port,
        "SSL_CERT": str(folder / "tls.crt"),
        "SSL_KEY": str(folder / "tls.key"),
        "AUTH_FILE": str(folder / "users"),
        "STATE_DIR": str(folder / "state"),
        "FAKE_SYSTEMS": [{**system, "external_notifier": False}],
    }
    (folder / "emulator.conf").write_text("".join(f"SUSHY_EMULATOR_{k} = {v!r}\n" for k, v in settings.items()))
    command = [program("sushy-emulator"), "--fake", "--config", folder / "emulator.conf"]
    log = folder / "log"
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            wait_until(lambda: "Running on" in log.read_text(), "sushy-emulator listens", seconds=60)
            yield Bmc("127.0.0.1", port, "redfish", "admin", password, str(folder / "tls.crt"))
        finally:
            process.kill()
