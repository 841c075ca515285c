"""The power-cycle playbook's Redfish tasks, against BMCs that have to be refused. They touch no node."""

from contextlib import ExitStack
from dataclasses import asdict

from rackvet.collect.ansible import Ansible
from rackvet.collect.ssh_config import SshConfig
from rackvet.config.shipped import shipped
from rackvet.model.node import Node
from rackvet_sim.redfish import Reply
from tests.support.redfish import TreeServer

SYSTEMS = "/redfish/v1/Systems"
HOST = f"{SYSTEMS}/Host"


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
        nodes, said = {}, {}
        for way, (systems, power, _) in ways.items():
            server = stack.enter_context(TreeServer(tmp_path / way, {}))
            server.tree[SYSTEMS] = systems
            server.tree[HOST] = {"PowerState": power, "Actions": {"#ComputerSystem.Reset": {"target": away}}}
            bmc = asdict(server.bmc) | {"verify_tls": False, "password_file": str(tmp_path / f"{way}.password")}
            (tmp_path / f"{way}.password").write_text(bmc.pop("password"))
            nodes[Node(way, local=True)] = {"rackvet_bmc": bmc, "rackvet_only_if_off": True}

        def note(kind, event):
            if kind == "runner_on_failed":
                said[event["host"]] = event["res"]["msg"]

        tasks = [{"import_tasks": str(shipped("playbooks") / "tasks" / "power-cycle-redfish.yml")}]
        plays = [{"hosts": "all", "gather_facts": False, "tasks": tasks}]
        Ansible(None, SshConfig(None)).run_playbook(plays, nodes, note, lambda: False)
    assert all(words in said[way] for way, (_, _, words) in ways.items()), said
    assert not other.requests
