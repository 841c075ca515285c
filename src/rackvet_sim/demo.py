"""A running simulated cluster, with the settings and inventory that point rackvet at it."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

import yaml

from rackvet_sim.cluster import Cluster, declared, known_faults
from rackvet_sim.confine import CONTROLLER, shell_command
from rackvet_sim.hardware import MODELS, racks_of
from rackvet_sim.node import Fault
from rackvet_sim.parts.sources.kernel import LASTS_UNTIL_REBOOT
from rackvet_sim.redfish import RedfishServer
from rackvet_sim.ssh_server import SshServer

_SHOWCASE = {3: "xid-79", 6: "ib-down", 9: "fabric-manager-down", 12: "driver-drift", 14: "node-down"}
_RACK_SHOWCASE = {3: "clique-split", 6: "ib-down", 9: "imex-down", 12: "xid-149-peer", 14: "leak"}
_TROUBLE_BEGAN = 300  # seconds before a demo with a job starts, so that the other nodes have noticed
_FOLDER_VARIABLE = "RACKVET_DEMO"
_STARTUP = Path(__file__).with_name("startup")


class DemoError(Exception):
    pass


@dataclass(frozen=True)
class Demo:
    cluster: Cluster
    environment: dict[str, str]
    introduction: str
    has_job: bool

    def run(self, command: Sequence[str]) -> int:
        """Ctrl-C reaches the command by itself, and the cluster stays up until the command has ended."""
        try:
            child = subprocess.Popen(command, env=self.environment)
        except OSError as error:
            raise DemoError(f"{command[0]}: {error.strerror}") from None
        signal.signal(signal.SIGINT, lambda *_: None)
        for ending in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(ending, lambda number, _: child.send_signal(number))
        status = child.wait()
        return status if status >= 0 else 128 - status


def list_faults() -> str:
    faults = sorted(known_faults().values(), key=lambda fault: (fault.check, fault.name))
    rows = [(f"all:{f.name}" if f.cluster_wide else f.name, f.check, f.status, _about(f)) for f in faults]
    return "\n".join(f"{name:<26}{check:<23}{status:<8}{about}" for name, check, status, about in rows)


def _about(fault: Fault) -> str:
    return f"{fault.description} ({fault.only_on} only)" if fault.only_on else fault.description


@contextmanager
def running(nodes: int, profile: str, faults: Sequence[str] | None, *, workload: bool = False) -> Iterator[Demo]:
    """With None for `faults`, a few telling ones are planted."""
    if profile not in MODELS:
        raise DemoError(f"the demo has no profile {profile!r}; choose from {', '.join(MODELS)}")
    with tempfile.TemporaryDirectory(prefix="rackvet-demo-", ignore_cleanup_errors=True) as scratch:
        cluster = Cluster.create(Path(scratch).resolve(), nodes, profile, workload=workload)
        if faults is None:
            showcase = _RACK_SHOWCASE if profile == "gb200" else _SHOWCASE
            faults = [f"{cluster.names[(number - 1) % nodes]}:{fault}" for number, fault in showcase.items()][:nodes]
        placed = _placed(cluster, faults)
        workload = workload or any(known_faults()[fault].needs_a_job for _, fault in placed)
        for name, fault in placed:
            cluster.plant(name, fault, ago=_TROUBLE_BEGAN * workload)
        for name in cluster.names if workload else ():
            cluster.render(name)  # or the first triage's logins would take their turns at it
        with SshServer(cluster) as ssh, RedfishServer(cluster) as redfish:
            _write_site(cluster, ssh.write_client_config(), redfish)
            planted = f"planted: {', '.join(faults)}" if faults else "no fault is planted"
            job = ", and a training job runs on it" * workload
            introduction = f"this cluster of {nodes} {profile} nodes is simulated, on this machine{job}; {planted}"
            yield Demo(cluster, _environment(cluster.folder, redfish.password), introduction, workload)


def change_running_demo(plant: Sequence[str], mend: Sequence[str]) -> None:
    folder = Path(os.environ.get(_FOLDER_VARIABLE, os.devnull))
    if not folder.is_dir():
        raise DemoError("--plant and --mend work inside a running demo: start one with `rackvet demo -- bash`")
    cluster = Cluster(folder)
    mended, planted = _placed(cluster, mend), _placed(cluster, plant)
    for name, fault in mended:
        if fault in LASTS_UNTIL_REBOOT and cluster.node(name).has(fault):
            cluster.mend(name, "rebooted")
            cluster.plant(name, "rebooted")
        cluster.mend(name, fault)
    for name, fault in planted:
        cluster.plant(name, fault)
    cluster.wait_until_followed()


def _placed(cluster: Cluster, written: Sequence[str]) -> list[tuple[str, str]]:
    placed = []
    for node, _, name in (fault.lower().rpartition(":") for fault in written):
        if name not in known_faults():
            close = "".join(f"; did you mean {match!r}?" for match in get_close_matches(name, known_faults(), n=1))
            raise DemoError(f"unknown fault {name!r}{close or '; --list-faults lists them'}")
        if (model := known_faults()[name].only_on) not in (None, cluster.profile):
            raise DemoError(f"{name} needs a demo with --profile {model}")
        if node != "all" and known_faults()[name].cluster_wide:
            raise DemoError(f"{name} strikes the whole cluster; write all:{name}")
        if node != "all" and node not in cluster.names:
            raise DemoError(
                f"write a fault as NODE:{name}, where NODE is {cluster.names[0]} to {cluster.names[-1]} or all"
            )
        placed += [(each, name) for each in (cluster.names if node == "all" else [node])]
    return placed


def _write_site(cluster: Cluster, ssh_config: Path, redfish: RedfishServer) -> None:
    hosts = {
        name: {"rackvet_sysroot": str(cluster.node(name).sysroot), **redfish.host_vars(name)} for name in cluster.names
    }
    ansible = {"ansible_python_interpreter": sys.executable, "ansible_pipelining": True}
    shared = {**ansible, "rackvet_labels": {"simulated": "yes"}}  # so that no report passes for a real one
    (cluster.folder / "hosts.yml").write_text(yaml.safe_dump({"dgx": {"hosts": hosts, "vars": shared}}))
    site_vars = declared()
    if cluster.profile == "gb200":
        site_vars["rack_trays"] = min(map(len, racks_of(len(cluster.names))))
    settings = {"inventory": "hosts.yml", "ssh_config": str(ssh_config), "scheduler": "none", "vars": site_vars}
    if any(cluster.node(name).has("smi-hang") for name in cluster.names):
        settings["timeouts"] = {"nvidia-smi": "8s"}  # a stand-in that has not answered by then never will
    (cluster.folder / "config.yml").write_text(yaml.safe_dump(settings))

    # For the tasks that a playbook runs on the controller.
    (cluster.folder / "sh").write_text(f'#!/bin/sh\nexec {shlex.join(shell_command(CONTROLLER))} "$@"\n')
    (cluster.folder / "sh").chmod(0o755)

    # So that the `ssh dgx03 ...` of a finding goes to the simulated node, and never to a real one of that name.
    if ssh := shutil.which("ssh", path=f"{os.environ.get('PATH', '')}:{os.defpath}"):
        wrapper = cluster.folder / "bin" / "ssh"
        wrapper.parent.mkdir()
        wrapper.write_text(f'#!/bin/sh\nexec {shlex.join([ssh, "-F", str(ssh_config)])} "$@"\n')
        wrapper.chmod(0o755)


def _environment(folder: Path, bmc_password: str) -> dict[str, str]:
    return {
        **os.environ,
        "PATH": os.pathsep.join(
            (str(folder / "bin"), sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath))
        ),
        "RACKVET_CONFIG": str(folder / "config.yml"),
        "RACKVET_BMC_PASSWORD": bmc_password,
        "RACKVET_STATE_DIR": str(folder / "state"),
        "PYTHONPATH": os.pathsep.join(filter(None, (str(_STARTUP), os.environ.get("PYTHONPATH")))),
        "ANSIBLE_EXECUTABLE": str(folder / "sh"),
        "ANSIBLE_PIPELINING": "1",
        "ANSIBLE_SSH_TRANSFER_METHOD": "piped",
        "ANSIBLE_HOME": str(folder / "ansible"),
        "ANSIBLE_REMOTE_TMP": str(folder / "ansible" / "remote"),
        _FOLDER_VARIABLE: str(folder),
    }
