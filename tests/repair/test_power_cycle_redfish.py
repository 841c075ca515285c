"""The power-cycle playbook's Redfish tasks, against BMCs of several kinds. They touch no node."""

import json
from contextlib import ExitStack
from dataclasses import asdict

import pytest

from rackvet.collect.ansible import Ansible
from rackvet.collect.ssh_config import SshConfig
from rackvet.config.shipped import shipped
from rackvet.model.node import Node
from rackvet_sim.redfish import Reply
from tests.support.redfish import TreeServer

pytestmark = pytest.mark.slow

SYSTEMS = "/redfish/v1/Systems"
HOST = f"{SYSTEMS}/Host"


def login(server):
    password_file = server.cluster.folder / "password"
    bmc = asdict(server.bmc) | {"verify_tls": False, "password_file": str(password_file)}
    password_file.write_text(bmc.pop("password"))
    return bmc


def power_cycle(nodes):
    """What was said of each node that failed."""
    said = {}

    def note(kind, event):
        if kind == "runner_on_failed":
            said[event["host"]] = event["res"]["msg"]

    tasks = [{"import_tasks": str(shipped("playbooks") / "tasks" / "power-cycle-redfish.yml")}]
    plays = [{"hosts": "all", "gather_facts": False, "tasks": tasks}]
    Ansible(None, SshConfig(None)).run_playbook(plays, nodes, note, lambda: False)
    return said


class Switch(TreeServer):
    """A powered host whose BMC lists `offered` in its ActionInfo, if it has one, and refuses some reset types."""

    def __init__(self, folder, offered, refused):
        reset = {"target": f"{HOST}/Reset", "@Redfish.ActionInfo": f"{HOST}/Info"}
        host = {"PowerState": "On", "Actions": {"#ComputerSystem.Reset": reset}}
        info = offered and {"Parameters": [{"Name": "ResetType", "AllowableValues": offered}]}
        super().__init__(folder, {SYSTEMS: {"Members": [{"@odata.id": HOST}]}, HOST: host, f"{HOST}/Info": info})
        self.refused, self.sent = refused, []

    def act(self, name, target, authorization, body):
        self.sent.append(json.loads(body)["ResetType"])
        if self.sent[-1] in self.refused:
            return Reply(400)
        self.tree[HOST]["PowerState"] = "Off" if self.sent[-1] == "ForceOff" else "On"
        return Reply(200)


def test_the_power_is_cut_in_a_way_that_the_bmc_offers(tmp_path):
    ways = {
        "cycles": (["On", "ForceOff", "PowerCycle"], [], ["PowerCycle"]),
        "switches": (["ForceOn", "ForceOff", "ForceRestart"], [], ["ForceOff", "ForceOn"]),
        "boasts": (["On", "ForceOff", "PowerCycle"], ["PowerCycle"], ["PowerCycle", "ForceOff", "On"]),
        "untold": (None, [], ["ForceOff", "On"]),
        "restarts": (["On", "ForceRestart"], [], []),
    }
    with ExitStack() as stack:
        servers = {way: stack.enter_context(Switch(tmp_path / way, *ways[way][:2])) for way in ways}
        said = power_cycle({Node(way, local=True): {"rackvet_bmc": login(servers[way])} for way in ways})
    assert said == {"restarts": "the BMC offers neither PowerCycle nor ForceOff"}
    assert {way: servers[way].sent for way in ways} == {way: ways[way][2] for way in ways}


def test_nothing_leads_to_another_server_and_a_node_that_may_be_at_work_keeps_its_power(tmp_path):
    """One host for each way, since Ansible is slow to start."""
    with ExitStack() as stack:
        other = stack.enter_context(TreeServer(tmp_path / "other", {}))
        other.act = lambda name, target, *_: other.reply(name, target, "")
        away = f"@127.0.0.1:{other.bmc.port}{HOST}"  # after the BMC's address, this would name another
        listed = {"Members": [{"@odata.id": HOST}]}
        ways = {
            "redirect": (Reply(302, headers=(("Location", f"https://{away[1:]}"),)), "Off", "302"),
            "member": ({"Members": [{"@odata.id": away}]}, "Off", "exactly one host"),
            "action": (listed, "Off", "400"),
            "powered": (listed, "On", "the node has power"),
        }
        nodes = {}
        for way, (systems, power, _) in ways.items():
            server = stack.enter_context(TreeServer(tmp_path / way, {}))
            server.tree[SYSTEMS] = systems
            server.tree[HOST] = {"PowerState": power, "Actions": {"#ComputerSystem.Reset": {"target": away}}}
            nodes[Node(way, local=True)] = {"rackvet_bmc": login(server), "rackvet_only_if_off": True}
        said = power_cycle(nodes)
    assert all(words in said[way] for way, (_, _, words) in ways.items()), said
    assert not other.requests
