"""Real OpenSM on a fabric that ibsim simulates: two leaf switches with two nodes each, joined by one cable."""

import shlex
import subprocess
import uuid
from contextlib import contextmanager

from tests.support.required import SYSTEM_PATH, program, wait_until

LEAVES = {"leaf1": ("dgx01", "dgx02"), "leaf2": ("dgx03", "dgx04")}
TRUNK = '"leaf1"[7]'
FAST_FAILOVER = "sweep_interval 2\nsminfo_polling_timeout 1000\npolling_retry_number 2\n"


def _topology():
    blocks = []
    for (leaf, hosts), other in zip(LEAVES.items(), reversed(LEAVES), strict=True):
        downlinks = "".join(f'[{port}] "{host}"[1]\n' for port, host in enumerate(hosts, 1))
        blocks.append(f'Switch 8 "{leaf}"\n{downlinks}[7] "{other}"[7]\n')
        blocks += [f'Hca 1 "{host}"\n[1] "{leaf}"[{port}]\n' for port, host in enumerate(hosts, 1)]
    return "\n".join(blocks)


class Fabric:
    def __init__(self, folder):
        self.folder = folder
        self.processes = []
        self.socket_name = f"rackvet-{uuid.uuid4().hex[:12]}"

    def start(self, topology=None):
        (self.folder / "fabric.net").write_text(topology or _topology())
        (self.folder / "opensm.conf").write_text(FAST_FAILOVER)
        self.simulator = self._spawn("ibsim", [program("ibsim"), "-s", "fabric.net"], {})
        wait_until(lambda: "simulator ready" in (self.folder / "ibsim.out").read_text(), "ibsim is ready")

    def start_manager(self, host, priority):
        """Returns its process, for a test to kill."""
        home = self.folder / host
        home.mkdir()
        options = ["-F", "opensm.conf", "-f", str(home / "log"), "-p", str(priority)]
        settings = {"SIM_HOST": host, "OSM_CACHE_DIR": str(home), "OSM_TMP_DIR": str(home)}
        return self._spawn(host, [program("ibsim-run"), program("opensm"), *options], settings)

    def unlink(self, port):
        self.simulator.stdin.write(f"Unlink {port}\n".encode())
        self.simulator.stdin.flush()

    def console(self, *commands):
        """Returns once ibsim has taken them all."""
        mark = f"done-{uuid.uuid4().hex}"
        self.simulator.stdin.write("".join(f"{line}\n" for line in (*commands, f"# {mark}", "Verbose")).encode())
        self.simulator.stdin.flush()
        wait_until(lambda: mark in (self.folder / "ibsim.out").read_text(), "ibsim takes the commands")

    def ask(self, host, *command):
        line = ["sh", "-c", f'{self._prefix(host)} "$@"', "sh", program(command[0]), *command[1:]]
        return subprocess.run(line, capture_output=True, text=True, timeout=30).stdout

    def wait_for(self, host, command, text):
        wait_until(lambda: text in self.ask(host, *command.split()), f"{command} on {host} prints {text}", 60)

    def wrapper(self, host, tool):
        """A script that runs the real tool from that host. Every adapter stands for its one simulated port."""
        return f'[ "$1" != -C ] || shift 2\n{self._prefix(host)} {program(tool)} -C ibsim0 "$@"'

    def stop(self):
        for process in reversed(self.processes):
            process.kill()
            process.communicate()

    def _prefix(self, host):
        # A client writes to its working folder, and ibsim takes only ten at a time.
        settings = f"IBSIM_SOCKNAME={self.socket_name} SIM_HOST={host}"
        return f"cd {shlex.quote(str(self.folder))} && {settings} exec flock clients.lock {program('ibsim-run')}"

    def _spawn(self, name, command, settings):
        environment = {"PATH": SYSTEM_PATH, "IBSIM_SOCKNAME": self.socket_name, **settings}
        with (self.folder / f"{name}.out").open("w") as log:
            process = subprocess.Popen(
                command, cwd=self.folder, env=environment, stdin=subprocess.PIPE, stdout=log, stderr=log
            )
        self.processes.append(process)
        return process


@contextmanager
def running_fabric(folder, topology=None):
    folder.mkdir(parents=True, exist_ok=True)
    fabric = Fabric(folder)
    try:
        fabric.start(topology)
        yield fabric
    finally:
        fabric.stop()
