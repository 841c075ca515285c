"""The other ways to run the audit's probes on the same nodes. None of them judges or stores anything."""

import json
import sys
from pathlib import Path

from benchmarks.measure import measure
from rackvet.config.programs import ansible_environment
from rackvet.config.settings import Settings
from tests.support.required import program

FANOUT = Settings().fanout


def _script_file(site, script):
    (path := site.folder / "script").write_bytes(script.text)
    return path


def floor(site, script):
    sshd, bare = site.sshd, Path(__file__).with_name("floor.py")
    return measure(
        sys.executable, bare, _script_file(site, script), sshd.key, sshd.port, FANOUT, *sshd.addresses.values()
    )


def clush(site, script):
    nodes = site.cluster.names
    options = ["-f", FANOUT, "-o", f"-F {site.sshd.ssh_config}", "-w", ",".join(nodes)]
    cost = measure(program("clush"), *options, "exec /bin/sh -s", stdin=_script_file(site, script))
    assert cost.output.count(script.last_line.decode().strip()) == len(nodes), cost.output[-3000:]
    return cost._replace(output="")


def playbook(site, script):
    """A task a probe, with pipelining and ControlPersist, and no facts gathered."""
    tasks = [
        {"name": probe.name, "shell": f'{{% raw %}}as_root() {{ "$@"; }}; {probe.command}{{% endraw %}}'}
        | {"register": f"probe_{number}", "changed_when": False}
        for number, probe in enumerate(script.probes)
    ]
    play = {"hosts": "all", "gather_facts": False, "environment": {"SYSROOT": "{{ rackvet_sysroot }}"}, "tasks": tasks}
    (site.folder / "audit.yml").write_text(json.dumps([play]))
    environment = {
        **ansible_environment(),
        "ANSIBLE_HOME": str(site.folder / "ansible"),
        "ANSIBLE_REMOTE_TMP": str(site.folder / "ansible/remote"),
        "ANSIBLE_PIPELINING": "1",
        "ANSIBLE_PYTHON_INTERPRETER": sys.executable,
        "ANSIBLE_TIMEOUT": "60",
        "ANSIBLE_SSH_COMMON_ARGS": f"-F {site.sshd.ssh_config}",
    }
    options = ["-f", FANOUT, "-i", site.folder / "hosts.ini"]
    cost = measure("ansible-playbook", *options, site.folder / "audit.yml", environment=environment)
    assert cost.output.count(f"ok={len(tasks)} ") == len(site.cluster.names), cost.output[-3000:]
    return cost
