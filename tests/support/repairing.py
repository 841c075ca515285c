"""A site whose nodes are files, for quick tests of the guards. No test that uses it starts Ansible or logs in."""

import json
from dataclasses import replace

import yaml

from rackvet.config import plugins
from rackvet.model.scheduling import NodeState
from rackvet.repair import operation, outage
from rackvet.repair.journal_writer import Stopped
from rackvet.scheduler import SchedulerError, reading
from tests.support.commands import rackvet

PLUGIN = '''
import json
import os
from pathlib import Path

from rackvet.api import Action, CommonCause, Evidence, Fact, Group, Probe, Result, Status, check, fail, ok

SHARED = CommonCause("the rack is unwell", Action.CHECK_FABRIC, "Look at the rack.", min_nodes=2)
FAULTS = Probe(
    "faults",
    "(a file)",
    lambda evidence: json.loads(evidence.stdout),
    fetch=lambda request: Evidence("(a file)", Path(os.environ["TOY_NODES"], request.node.name).read_text()),
)


def odd_ones(peers):
    if len(peers) > 2:
        odd = (peer.node for peer in peers if peer.fact == "odd")
        yield from (fail("it differs", action=Action.RESTART_SERVICE).on(node) for node in odd)
    if behind := tuple(peer.node for peer in peers if peer.fact == "switch"):
        dead = fail("the switch is dead", action=Action.CHECK_FABRIC, explains=("planted",))
        yield dead.within(Group("switch", "leaf1", behind))


@check("planted", probes=[FAULTS], fleet=odd_ones)
def planted(node, *, name: str):
    """Reports what the test has planted. The status odd fails only beside two other nodes, and switch a group."""
    status, action, summary = node.read(FAULTS).get(name, ["pass", None, None])
    yield Fact(status)
    if status in ("pass", "odd", "switch"):
        yield ok("fine")
    else:
        yield Result(Status(status), summary, action=Action(action), common_cause=SHARED if name == "rack" else None)
'''
PLAYBOOKS = {"service": "restart-dcgm", "power": "power-cycle", "boot": None, "cable": None, "rack": None}


class FakeScheduler:
    name = "slurm"

    def __init__(self, names):
        self.states = dict.fromkeys(names, NodeState("IDLE"))
        self.is_down = False
        self.is_deaf = False  # accepts a change, and ignores it

    def nodes(self, own_job=None):
        if self.is_down:
            raise SchedulerError("scontrol failed: Unable to contact slurm controller")
        return dict(self.states)

    def set(self, node, **changes):
        if not self.is_deaf:
            self.states[node] = replace(self.states[node], **changes)

    def drain(self, node, reason):
        self.set(node, drained=True, reason=reason, by="root")

    def resume(self, node):
        self.set(node, drained=False, reason=None, by=None)

    @property
    def drained(self):
        return {node: state.reason for node, state in self.states.items() if state.drained}


class ToySite:
    """Each key of PLAYBOOKS is a check. A playbook mends every fault of its node, unless `on_playbook` is replaced."""

    def __init__(self, folder, monkeypatch, nodes, scheduler):
        self.folder = folder
        self.names = [f"dgx{number:02}" for number in range(1, nodes + 1)]
        self.played = []
        self.on_playbook = self.mend
        self._monkeypatch = monkeypatch
        (folder / "plugins").mkdir()
        (folder / "plugins" / "planted.py").write_text(PLUGIN)
        (folder / "ssh_config").write_text("HostName 127.0.0.1\nPort 1\n")
        for name in self.names:
            self.mend(name)
        checks = [
            {"id": id_, "use": "planted", "with": {"name": id_}, "remedy": {"playbook": p}}
            for id_, p in PLAYBOOKS.items()
        ]
        self.runbook = folder / "toy.yml"
        self.runbook.write_text(yaml.safe_dump({"checks": checks}))
        self.configure(scheduler=scheduler)
        monkeypatch.setenv("TOY_NODES", str(folder / "plugins"))
        monkeypatch.setenv("RACKVET_CONFIG", str(folder / "config.yml"))
        monkeypatch.setenv("RACKVET_STATE_DIR", str(folder / "state"))
        monkeypatch.setattr(plugins, "entry_points", lambda group: ())  # finding the built-in checks is slow
        monkeypatch.setattr(outage, "run_playbook", self._play)
        monkeypatch.setattr(outage, "POLL_SECONDS", 0.05)

    def fake_scheduler(self):
        scheduler = FakeScheduler(self.names)
        for module in (operation, reading):
            self._monkeypatch.setattr(module, "open_scheduler", lambda settings, implied: scheduler)
        return scheduler

    def configure(self, **settings):
        usual = {"plugins": "plugins", "ssh_config": "ssh_config", "scheduler": "slurm"}
        settings["repair"] = {"runbook": self.runbook.name, **settings.get("repair", {})}
        (self.folder / "config.yml").write_text(yaml.safe_dump(usual | settings))

    def plant(self, node, check="service", status="fail", action="restart-service", summary="it has stopped"):
        file = self.folder / "plugins" / node
        file.write_text(json.dumps({**json.loads(file.read_text()), check: [status, action, summary]}))

    def mend(self, node):
        (self.folder / "plugins" / node).write_text("{}")

    def audit(self, *failing):
        for node in failing:
            self.plant(node)
        done = rackvet("run", self.runbook, "-w", ",".join(self.names))
        assert done.code != 2 and not done.err, done.err

    def journal(self):
        return [(e["node"], e["action"], e["ending"]) for e in rackvet("history", "--format", "json").json["journal"]]

    def _play(self, ansible, playbook, node, variables, bmc, on_task, site):
        self.played.append((node.name, playbook.stem))
        if playbook.stem != "require-idle":
            self.on_playbook(node.name)
        elif (self.folder / "at-work").exists():
            raise Stopped("the GPUs are in use")
