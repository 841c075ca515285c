"""Real slurmctld, slurmd and munged on loopback, run as whoever runs the tests.

with running_slurm(nodes=3, prolog=script) as lab, lab.in_use():
    job = lab.start_job("dgx[01-02]", "--gres=gpu:2")
"""

import getpass
import os
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.required import SYSTEM_PATH, free_port, program, wait_until
from tests.support.slurm_accounting import start_accounting

_SETTINGS = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={port}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.sock
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
ReturnToService=1
MessageTimeout=5
KillWait=2
GresTypes=gpu
"""


class SlurmLab:
    """Partition gpu has every node, and partition debug the first. Each node has 4 CPUs and 8 make-believe GPUs."""

    def __init__(self, folder, nodes):
        self.folder = folder
        self.names = [f"dgx{number:02}" for number in range(1, nodes + 1)] if isinstance(nodes, int) else nodes
        self.conf = folder / "slurm.conf"
        self.environment = {"SLURM_CONF": str(self.conf)}
        self.processes = {}

    def start(self, settings, accounting=False):
        folder = self.folder
        lines = [_SETTINGS.format(folder=folder, user=getpass.getuser(), port=free_port()), *settings]
        for name in self.names:
            address = f"NodeHostname=localhost NodeAddr=127.0.0.1 Port={free_port()}"
            lines.append(f"NodeName={name} {address} CPUs=4 Gres=gpu:8")
        lines += ["PartitionName=gpu Nodes=ALL Default=YES", f"PartitionName=debug Nodes={self.names[0]}", ""]
        self.conf.write_text("\n".join(lines))
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-7]\n")
        for index in range(8):
            (folder / f"gpu{index}").symlink_to(os.devnull)
        (folder / "state").mkdir()
        self.run("mungekey", "-c", "-k", "munge.key")
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        self.spawn("munge", "munged", "-F", f"--socket={folder}/munge.sock", *files)
        wait_until((folder / "munge.sock").exists, "munged listens")
        if accounting:
            self.conf.write_text("\n".join([*start_accounting(self), *lines]))
        self.start_controller()
        for name in self.names:
            self.start_node(name)
        self._wait_until_registered()

    def start_node(self, name):
        self.spawn(name, "slurmd", "-D", "-N", name)

    def start_controller(self):
        self.spawn("controller", "slurmctld", "-D")
        wait_until(lambda: self.run("scontrol", "ping", check=False).returncode == 0, "slurmctld answers")

    def stop(self, name):
        """Stops "controller", or one node's slurmd."""
        process = self.processes.pop(name)
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
        process.kill()
        process.wait()

    @contextmanager
    def in_use(self):
        """Points Slurm's commands at this lab, in this process and its children."""
        with pytest.MonkeyPatch.context() as patch:
            for name in [name for name in os.environ if name.startswith("SLURM")]:
                patch.delenv(name)
            patch.setenv("SLURM_CONF", str(self.conf))
            yield self

    def run(self, name, *arguments, check=True):
        command = [program(name), *arguments]
        done = subprocess.run(command, cwd=self.folder, env=self._env(), capture_output=True, text=True, timeout=60)
        assert not (check and done.returncode), done.stderr
        return done

    def submit(self, *options, script="exec sleep 600"):
        output = f"--output={self.folder}/job-%j.out"
        return self.run("sbatch", "--parsable", output, f"--wrap={script}", *options).stdout.strip()

    def start_job(self, nodes, *options):
        """The id of a job that is running on those nodes."""
        job = self.submit(f"--nodelist={nodes}", *options)
        self.wait_for_job(job, "RUNNING")
        return job

    def job_state(self, job):
        return self.run("squeue", "-h", "-t", "all", "-j", job, "-o", "%T").stdout.partition("\n")[0]

    def wait_for_job(self, job, state):
        wait_until(lambda: self.job_state(job) == state, f"job {job} is {state}", 60)

    def drain(self, node, reason):
        """As an administrator would."""
        self.run("scontrol", "update", f"NodeName={node}", "State=DRAIN", f"Reason={reason}")

    def state(self, node):
        """As sinfo has it: ("drained", "bad fan") or ("idle", "none")."""
        row = self.run("sinfo", "-h", "-N", "-p", "gpu", "-n", node, "-o", "%T|%E").stdout.strip()
        return tuple(row.split("|", 1))

    def cancel_jobs(self):
        if jobs := self.run("squeue", "-h", "-o", "%A").stdout.split():
            self.run("scancel", "--quiet", *jobs, check=False)
            wait_until(lambda: not self.run("squeue", "-h").stdout, "the jobs have ended", 60)

    def reset(self):
        """No job and no drain, for the next test."""
        self.cancel_jobs()
        for name in set(self.run("sinfo", "-h", "-N", "-t", "drain,down", "-o", "%N").stdout.split()):
            self.run("scontrol", "update", f"NodeName={name}", "State=RESUME")

    def close(self):
        try:
            if "munge" in self.processes and "controller" in self.processes:
                self.cancel_jobs()
        finally:
            for name in self.processes.keys() - {"munge"}:
                self.processes[name].terminate()
            for name in reversed(list(self.processes)):
                self.stop(name)

    def _wait_until_registered(self):
        def registered():
            return self.run("scontrol", "show", "node").stdout.count(" Version=") == len(self.names)

        wait_until(registered, "every slurmd has registered", 60)

    def _env(self):
        return {"PATH": SYSTEM_PATH, **self.environment}

    def spawn(self, name, daemon, *arguments):
        with (self.folder / f"{name}.log").open("a") as log:
            self.processes[name] = subprocess.Popen(
                [program(daemon), *arguments],
                cwd=self.folder,
                env=self._env(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )


@contextmanager
def running_slurm(nodes=3, *, prolog=None, epilog=None, health_check=None, settings=(), accounting=False):
    """`nodes` is a number or names, the hooks are paths of programs, and `settings` further lines of slurm.conf.

    Logs are `folder/NAME.log`.
    """
    hooks = {"Prolog": prolog, "Epilog": epilog, "HealthCheckProgram": health_check}
    lines = [f"{key}={path}" for key, path in hooks.items() if path]
    if health_check:
        lines.append("HealthCheckInterval=2")
    # Not pytest's folder: munged wants every folder above its socket open to all, and a socket's path is short.
    with tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp", ignore_cleanup_errors=True) as scratch:
        Path(scratch).chmod(0o755)
        lab = SlurmLab(Path(scratch), nodes)
        try:
            lab.start([*lines, *settings], accounting)
            yield lab
        finally:
            lab.close()
