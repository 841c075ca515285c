"""Running probes and the command line against the sshd lab, and watching the processes that they start."""

import ctypes
import json
import math
import os
import random
import signal
import socket
import struct
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from rackvet.collect.collector import Collector
from rackvet.collect.routes import Routes
from rackvet.model.node import Node
from rackvet.model.probe import LOGIN, Probe
from rackvet.scheduler.slurm import Slurm
from tests.support.gateways import gateways_of
from tests.support.required import wait_until

REMOTE_TRANSPORTS = ["ssh", "openssh", "ansible", "clush"]  # a name added here takes the whole conformance suite
TRANSPORTS = ["local", *REMOTE_TRANSPORTS]
PATIENCE = 120  # seconds, for what takes a moment on an idle machine


def probe(name, command, **options):
    return Probe(name, command, lambda evidence: evidence, **{"timeout": PATIENCE, **options})


HELLO = probe("hello", "echo hello")


@contextmanager
def routes_to(lab, transport, deadline=math.inf, cancelled=None, inventory=None):
    """For srun, it uses the job that the tests seem to run in."""
    if transport == "clush":
        gateways_of(lab)
    job = Slurm().job(os.environ["SLURM_JOB_ID"]) if transport == "srun" else None
    with Routes(transport, lab.ssh_config, inventory, deadline, cancelled or threading.Event(), job) as routes:
        yield routes


def collect_all(lab, transport, nodes, probes, *, deadline=math.inf, cancelled=None, inventory=None):
    """Evidence by node name, from all the nodes at once. A node is a name or a Node."""
    nodes = [Node(node, local=transport == "local") if isinstance(node, str) else node for node in nodes]
    cancelled = cancelled or threading.Event()
    with routes_to(lab, transport, deadline, cancelled, inventory) as routes, ThreadPoolExecutor(len(nodes)) as pool:
        collector = Collector(routes, sudo=True, deadline=deadline, cancelled=cancelled)
        found = pool.map(lambda node: collector.collect(node, probes), nodes)
        return {node.name: evidence for node, evidence in zip(nodes, found, strict=True)}


def collect(lab, transport, probes, node="n1", **options):
    [evidence] = collect_all(lab, transport, [node], probes, **options).values()
    return evidence


def login_of(evidence):
    return LOGIN.parse(evidence[LOGIN.key])


def start_audit(lab, checks, *arguments, under=(), environment=None):
    """`rackvet run` on a runbook of node.reachable and these checks."""
    if "clush" in arguments:
        gateways_of(lab)
    runbook = lab.folder / f"runbook{random.getrandbits(40)}.yml"
    runbook.write_text(json.dumps({"checks": [{"use": "node.reachable"}, *checks]}))
    return start_cli("run", runbook, "--ssh-config", lab.ssh_config, *arguments, under=under, environment=environment)


def start_cli(*arguments, under=(), environment=None):
    return subprocess.Popen(
        [*under, sys.executable, "-m", "rackvet", *arguments, "--format", "json"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={**os.environ, **(environment or {})},
        text=True,
        # A shell's background job, as a test run may be, ignores Ctrl-C, and so would its children.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def report_of(audit, subject=None):
    """The exit code, and the results by node and check: of several, the one about `subject`."""
    stdout, stderr = audit.communicate(timeout=PATIENCE * 2)
    assert stdout and "Traceback" not in stderr, stderr
    results = sorted(json.loads(stdout)["results"], key=lambda result: bool(subject) and result["subject"] == subject)
    return audit.returncode, {(result["node"], result["check"]): result for result in results}


def processes(matches):
    """The ids of the processes whose arguments match."""
    found = []
    for folder in Path("/proc").iterdir():  # a glob would raise for a process that has just ended
        with suppress(OSError):
            if folder.name.isdecimal() and matches((folder / "cmdline").read_text(errors="replace").split("\0")[:-1]):
                found.append(int(folder.name))
    return found


class Sleeper:
    """A `sleep` whose length tells it from every other process. It formats as its command."""

    def __init__(self):
        self.seconds = f"600.{random.SystemRandom().getrandbits(60)}"

    def __str__(self):
        return f"sleep {self.seconds}"

    def pids(self):
        return processes(lambda arguments: arguments[1:] == [self.seconds])

    def wait_until_running(self):
        return wait_until(self.pids, "the probe runs", PATIENCE)[0]

    def wait_until_gone(self):
        """With every shell and `timeout` around it."""
        wait_until(lambda: not processes(lambda arguments: self.seconds in "".join(arguments)), "the probe is gone", 60)

    def kill(self):
        for pid in self.pids():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


@contextmanager
def unkillable(pid):
    """Holds a process at its exit with ptrace, so that it outlasts SIGKILL as one stuck in a driver does."""
    seize, stop_at_exit = 0x4206, 0x40
    released = threading.Event()
    with ThreadPoolExecutor(1) as tracer:  # the end of the tracing thread lets the process go
        refused = tracer.submit(ctypes.CDLL(None).ptrace, *map(ctypes.c_long, (seize, pid, 0, stop_at_exit))).result()
        if refused:
            pytest.skip("ptrace is not allowed here")
        tracer.submit(released.wait)
        try:
            yield
        finally:
            released.set()


@contextmanager
def resetting_port(address, port):
    def reset_all():
        with suppress(OSError):
            while True:
                with server.accept()[0] as link:
                    link.recv(1)
                    link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    with socket.create_server((address, port)) as server:
        threading.Thread(target=reset_all, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown(socket.SHUT_RDWR)


def private(*flags):
    """A command prefix for namespaces of the command's own, in which it is root."""
    prefix = ["unshare", *flags, *(["--map-root-user"] if os.getuid() else [])]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("private namespaces are not allowed here")
    return prefix
