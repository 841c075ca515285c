"""The power-cycle playbook's Redfish tasks, against a BMC whose answers point at another server."""

from dataclasses import replace

import pytest
import yaml

from rackvet.collect.ansible import Ansible
from rackvet.collect.ssh_config import SshConfig
from rackvet.config.shipped import shipped
from rackvet.model.node import Node
from rackvet.repair.playbooks import Stopped, run_playbook
from rackvet_sim.redfish import Reply
from tests.support.redfish import TreeServer

SYSTEMS = "/redfish/v1/Systems"


@pytest.mark.parametrize(("way", "said"), [("redirect", "302"), ("member", "exactly one host"), ("action", "400")])
def test_nothing_leads_to_another_server(tmp_path, way, said):
    tasks = [{"import_tasks": str(shipped("playbooks") / "tasks" / "power-cycle-redfish.yml")}]
    playbook = tmp_path / "redfish.yml"
    playbook.write_text(yaml.safe_dump([{"hosts": "all", "gather_facts": False, "tasks": tasks}]))
    with TreeServer(tmp_path / "other", {}) as other, TreeServer(tmp_path / "bmc", {}) as server:
        other.act = lambda name, target, *_: other.reply(name, target, "")
        away = f"@127.0.0.1:{other.bmc.port}{SYSTEMS}/Host"  # after the BMC's address, this would name another
        server.tree[f"{SYSTEMS}/Host"] = {"PowerState": "Off", "Actions": {"#ComputerSystem.Reset": {"target": away}}}
        server.tree[SYSTEMS] = {
            "redirect": Reply(302, headers=(("Location", f"https://{away[1:]}"),)),
            "member": {"Members": [{"@odata.id": away}]},
            "action": {"Members": [{"@odata.id": f"{SYSTEMS}/Host"}]},
        }[way]
        node, bmc = Node("here", local=True), replace(server.bmc, verify_tls=False)
        with pytest.raises(Stopped, match=said):
            run_playbook(Ansible(None, SshConfig(None)), playbook, node, {"rackvet_only_if_off": True}, bmc, print)
    assert server.requests and not other.requests
