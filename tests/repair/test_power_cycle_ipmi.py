"""The power-cycle playbook's IPMI tasks against a real ipmi_sim. They run ipmitool, and touch no node."""

import pytest
import yaml

from rackvet.collect.ansible import Ansible
from rackvet.collect.ssh_config import SshConfig
from rackvet.config.shipped import shipped
from rackvet.model.node import Node
from rackvet.repair.run_playbook import run_playbook
from tests.support import ipmi

pytestmark = pytest.mark.slow


def test_a_node_that_is_off_is_switched_on(tmp_path, monkeypatch):
    """This BMC refuses suite 17, and the inventory names none."""
    monkeypatch.setattr(ipmi, "CONFIG", ipmi.CONFIG.replace('" user 10', '" operator 10'))
    monkeypatch.setattr(ipmi, "CHASSIS", ipmi.CHASSIS + '[ "$1 $2" != "set power" ] || echo "$3" >power\n')
    tasks = [{"import_tasks": str(shipped("playbooks") / "tasks" / "power-cycle-ipmi.yml")}]
    playbook = tmp_path / "ipmi.yml"
    playbook.write_text(yaml.safe_dump([{"hosts": "all", "gather_facts": False, "tasks": tasks}]))
    with ipmi.ipmi_lab(tmp_path / "bmc") as lab:
        lab.set_power(False)
        node, bmc = Node("here", local=True), lab.bmc
        run_playbook(Ansible(None, SshConfig(None)), playbook, node, {"rackvet_only_if_off": True}, bmc, print)
        assert "is on" in lab.ipmitool("chassis", "power", "status")
