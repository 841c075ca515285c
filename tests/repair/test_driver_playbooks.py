"""The playbooks that run the driver's tools, on a node laid out as the GPU Operator leaves it.

Ansible runs them on this machine, without root and with nothing on PATH but stand-ins and a few tools that only read.
"""

import shutil

import pytest
import yaml

from rackvet.collect.ansible import Ansible
from rackvet.collect.ssh_config import SshConfig
from rackvet.config.shipped import shipped
from rackvet.model.node import Node
from rackvet.repair.journal_writer import Stopped
from rackvet.repair.run_playbook import run_playbook

pytestmark = pytest.mark.slow

GPU = "GPU-0a1b"
STAND_INS = {
    "systemctl": '[ "$1" != is-active ] || { [ "$3" = nvidia-imex ]; exit; }; echo "$1 $3" >>"$LOG"',
    "chroot": f"""\
root=$1; shift
case $* in
  *--query-gpu*) echo "{GPU}, Enabled"; exit ;;
  nvidia-bug-report.sh*) echo report >"$root$3.gz" ;;
esac
echo "$*" >>"$LOG"
[ "$2" != -r ] || {{ echo "In use by another client"; exit 255; }}
""",
}


def test_a_refused_reset_names_the_holder_and_restores_what_it_stopped(tmp_path):
    tools, root, log = tmp_path / "bin", tmp_path / "root", tmp_path / "log"
    for folder in (tools, root / "run/nvidia/driver/usr/bin", root / "run/nvidia/driver/var/log"):
        folder.mkdir(parents=True)
    (root / "run/nvidia/driver/usr/bin/nvidia-smi").touch()
    for name, script in STAND_INS.items():
        (tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (tools / name).chmod(0o755)
    for name in ("sh", "ls", "grep"):
        (tools / name).symlink_to(shutil.which(name))
    for pid, name, device in ((41, "sshd", "null"), (42, "dcgm-exporter", "nvidia3"), (43, "manager", "nvidiactl")):
        (root / f"proc/{pid}/fd").mkdir(parents=True)
        (root / f"proc/{pid}/fd/3").symlink_to(f"/dev/{device}")
        (root / f"proc/{pid}/comm").write_text(f"{name}\n")

    environment = {"PATH": str(tools), "LOG": str(log)}
    shutil.copytree(shipped("playbooks") / "tasks", tmp_path / "tasks")
    texts = [(shipped("playbooks") / f"{name}.yml").read_text() for name in ("collect-bug-report", "reset-gpu")]
    plays = [play | {"environment": environment, "become": False} for text in texts for play in yaml.safe_load(text)]
    (tmp_path / "both.yml").write_text(yaml.safe_dump(plays, sort_keys=False))
    variables = {"rackvet_parts": [GPU], "bug_report_folder": str(tmp_path)}
    node = Node("here", local=True, sysroot=str(root))
    with pytest.raises(Stopped, match=r"held by: 42:dcgm-exporter\. In use by another client"):
        run_playbook(Ansible(None, SshConfig(None)), tmp_path / "both.yml", node, variables, None, print)
    assert (tmp_path / "here-nvidia-bug-report.log.gz").read_text() == "report\n"
    assert log.read_text().splitlines()[1:] == [
        "stop nvidia-imex",
        f"nvidia-smi -pm 0 -i {GPU}",
        f"nvidia-smi -r -i {GPU}",
        f"nvidia-smi -pm 1 -i {GPU}",
        "start nvidia-imex",
    ]
