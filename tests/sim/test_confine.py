"""A playbook in the demo cannot act on this machine. Each probe would do no more than leave a file, if it got out."""

import subprocess
import sys

import pytest

from rackvet.collect.ansible import Ansible
from rackvet.collect.ssh_config import SshConfig
from rackvet.model.node import Node
from rackvet_sim import demo
from rackvet_sim.confine import REFUSED, shell_command

pytestmark = pytest.mark.slow

REFUSAL = "the simulator refuses"


@pytest.fixture(scope="module")
def running():
    with demo.running(1, "dgx-h100", []) as cluster:
        yield cluster


def play(running, tasks, **environment):
    """By task name: whether it succeeded, and what it said."""
    ended = {}

    def on_event(kind, event):
        if kind in ("runner_on_ok", "runner_on_failed", "runner_on_unreachable"):
            ended[event["task"]] = kind == "runner_on_ok", str(event["res"])

    folder = running.cluster.folder
    named = [{"name": name, **task} for name, task in tasks.items()]
    plays = [{"hosts": "all", "gather_facts": False, "ignore_errors": True, "ignore_unreachable": True, "tasks": named}]
    ansible = Ansible(str(folder / "hosts.yml"), SshConfig(folder / "ssh_config"))
    nodes = {Node("dgx01"): {"ansible_ssh_use_tty": False}}  # or `raw` fails before it reaches the shell
    error = ansible.run_playbook(plays, nodes, on_event, lambda: False, running.environment | environment)
    assert ended.keys() == tasks.keys(), error
    return ended


def test_no_task_reaches_this_machine(running, tmp_path):
    touch = f"/usr/bin/touch {tmp_path}/escaped"
    here = {"delegate_to": "localhost"}
    boot_id = f"{running.cluster.node('dgx01').sysroot}/proc/sys/kernel/random/boot_id"
    probes = {
        "command as root": {"command": touch, "become": True},
        "raw": {"raw": touch},
        "local file": {"file": {"path": f"{tmp_path}/escaped", "state": "touch"}, **here},
        "link": {"file": {"path": "/etc/link", "src": str(tmp_path), "state": "link"}},
        "reboot": {"ansible.builtin.reboot": {"reboot_command": touch, "reboot_timeout": 1}},
        "service": {"ansible.builtin.service": {"name": "no-such-unit", "state": "started"}, "check_mode": True},
        "package": {"ansible.builtin.apt": {"name": "no-such-package"}, "check_mode": True},
        "slurp": {"slurp": {"src": __file__}},
        "fetch": {"fetch": {"src": boot_id, "dest": f"{tmp_path}/escaped", "flat": True}, "become": True},
        "local command": {"command": touch, **here},
        "local connection": {"raw": touch, "connection": "local", "vars": {"ansible_shell_executable": "/bin/sh"}},
        "lookup": {"debug": {"msg": f"{{{{ lookup('ansible.builtin.pipe', '{touch}') }}}}"}},
    }
    copies = {"local copy": {"copy": {"content": "x", "dest": f"{tmp_path}/escaped"}, **here}}
    ended = play(running, {**probes, **copies, "stand-in": {"command": "hostname", "become": True}})
    assert not list(tmp_path.iterdir())
    assert [name for name, (succeeded, _) in ended.items() if succeeded] == ["stand-in"]
    assert "dgx01" in ended["stand-in"][1]
    assert {name: ended[name] for name in probes if REFUSAL not in ended[name][1]} == {}


def test_a_playbook_s_files_stay_in_the_node_s_folder(running, tmp_path):
    (tmp_path / "kept").write_text("mine")
    write = {"copy": {"content": "one\n", "dest": f"{tmp_path}/new/a.conf", "mode": "0755"}, "become": True}
    tasks = {
        "folder": {"file": {"path": f"{tmp_path}/new", "state": "directory"}},
        "copy": write,
        "same again": {**write, "register": "again", "failed_when": "again.changed"},
        "empty": {"copy": {"content": "", "dest": f"{'../' * 20}{tmp_path}/empty"}},
        "touch": {"file": {"path": f"{tmp_path}/kept", "state": "touch"}},
        "remove": {"file": {"path": f"{tmp_path}/kept", "state": "absent"}},
    }
    assert {name: said for name, (succeeded, said) in play(running, tasks).items() if not succeeded} == {}
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("kept", "mine")]
    files = running.cluster.node("dgx01").folder / "files" / tmp_path.relative_to("/")
    assert {path.name: path.read_text() for path in files.rglob("*") if path.is_file()} == {
        "a.conf": "one\n",
        "empty": "",
    }


def test_a_local_task_is_refused_when_the_confined_shell_is_not_in_use(running, tmp_path):
    probe = {"raw": f"/usr/bin/touch {tmp_path}/escaped", "delegate_to": "localhost"}
    ended = play(running, {"local": probe}, ANSIBLE_EXECUTABLE="/bin/sh")
    assert not list(tmp_path.iterdir())
    assert REFUSAL in ended["local"][1]


@pytest.mark.parametrize(
    "line",
    [
        "touch {file}",
        "/usr/bin/touch {file}",
        "sudo -n -u root /bin/sh -c 'touch {file}'",
        "echo x > {file}",
        "true; env touch {file}",
        "true\ntouch {file}",
        "echo $(touch {file})",
        "echo touch {file} | sh",
        "/usr/bin/systemctl --version",
        f"{sys.executable} -c pass",
    ],
)
def test_the_shell_refuses_all_but_stand_ins_and_readers(sim_node, tmp_path, line):
    node, file = sim_node(), tmp_path / "escaped"
    command = [*shell_command(node.bin), "-c", line.format(file=file)]
    done = subprocess.run(command, env=node.environment, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert (done.returncode, file.exists()) == (REFUSED, False)


@pytest.mark.parametrize(("line", "status"), [("/bin/false", 1), ("/usr/bin/true", 0), ("false || exit 7", 7)])
def test_a_task_can_fail_in_the_usual_ways(sim_node, line, status):
    node = sim_node()
    assert subprocess.call([*shell_command(node.bin), "-c", line], env=node.environment) == status


def test_a_substitution_stays_text(sim_node, tmp_path):
    node, text = sim_node(), f"`touch {tmp_path}/escaped`"
    command = [*shell_command(node.bin), "-c", f'echo "{text}"']
    assert subprocess.check_output(command, env=node.environment, text=True) == f"{text}\n"
    assert not (tmp_path / "escaped").exists()
