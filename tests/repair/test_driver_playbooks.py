"""The playbooks that run the driver's tools, on a node laid out as the GPU Operator leaves it.

Ansible runs them on this machine, without root and with nothing on PATH but stand-ins and a few tools that only read.
"""

import json
import shutil

import pytest
import yaml

from rackvet.collect.ansible import Ansible
from rackvet.collect.ssh_config import SshConfig
from rackvet.config.shipped import shipped
from rackvet.model.node import Node
from rackvet.repair.journal_writer import Stopped
from rackvet.repair.run_playbook import run_playbook
from tests.support.kubernetes import running_kubernetes
from tests.support.required import program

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


def play(tmp_path, names, stand_ins=STAND_INS, **variables):
    tools, root, log = tmp_path / "bin", tmp_path / "root", tmp_path / "log"
    for folder in (tools, root / "run/nvidia/driver/usr/bin", root / "run/nvidia/driver/var/log"):
        folder.mkdir(parents=True)
    (root / "run/nvidia/driver/usr/bin/nvidia-smi").touch()
    for name, script in stand_ins.items():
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
    texts = [(shipped("playbooks") / f"{name}.yml").read_text() for name in names]
    plays = [play | {"environment": environment, "become": False} for text in texts for play in yaml.safe_load(text)]
    (tmp_path / "both.yml").write_text(yaml.safe_dump(plays, sort_keys=False))
    variables = {"rackvet_parts": [GPU], "bug_report_folder": str(tmp_path), **variables}
    node = Node("dgx01", local=True, sysroot=str(root))
    with pytest.raises(Stopped, match=r"held by: 42:dcgm-exporter\. In use by another client"):
        run_playbook(Ansible(None, SshConfig(None)), tmp_path / "both.yml", node, variables, None, print)
    return log.read_text().splitlines()


def test_a_refused_reset_names_the_holder_and_restores_what_it_stopped(tmp_path):
    done = play(tmp_path, ["collect-bug-report", "reset-gpu"])
    assert (tmp_path / "dgx01-nvidia-bug-report.log.gz").read_text() == "report\n"
    assert done[1:] == [
        "stop nvidia-imex",
        f"nvidia-smi -pm 0 -i {GPU}",
        f"nvidia-smi -r -i {GPU}",
        f"nvidia-smi -pm 1 -i {GPU}",
        "start nvidia-imex",
    ]


def test_the_operators_pods_are_gone_during_the_reset_and_come_back_after_a_refusal(tmp_path):
    """The lab has no controllers, so the stand-in for kubectl removes the pod after it was first seen."""
    deploy, kubectl = "nvidia.com/gpu.deploy.", program("kubectl")
    before = {"dcgm-exporter": "true", "dcgm": "false", "device-plugin": "paused-for-gpu-reset", "driver": "true"}
    look = f"{kubectl} get node dgx01 --output=jsonpath={{.metadata.labels}}; echo; {kubectl} get pods --output=name"
    stand_ins = STAND_INS | {
        "kubectl": f'{kubectl} "$@" || exit; [ "$2" != pods ] || {kubectl} delete pod exporter --force >&2 || :',
        "chroot": f'[ "$3" != -r ] || {{ {look}; }} >{tmp_path}/seen\n{STAND_INS["chroot"]}',
    }

    def deployed(labels):
        return {key.removeprefix(deploy): value for key, value in json.loads(labels).items() if deploy in key}

    with running_kubernetes(nodes=1) as lab, lab.in_use():
        lab.kubectl("label", "node", "dgx01", *(f"{deploy}{name}={value}" for name, value in before.items()))
        for name, label in (("exporter", "dcgm-exporter"), ("driver", "driver")):
            lab.add_pod(name, "dgx01", selector={deploy + label: "true"})
        play(tmp_path, ["reset-gpu"], stand_ins, rackvet_scheduler="kubernetes")
        after = lab.kubectl("get", "node", "dgx01", "--output=jsonpath={.metadata.labels}").stdout
    during, *pods = (tmp_path / "seen").read_text().splitlines()
    assert (deployed(during), pods) == (before | {"dcgm-exporter": "paused-for-gpu-reset"}, ["pod/driver"])
    assert deployed(after) == before | {"device-plugin": "true"}
