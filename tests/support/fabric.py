"""The fabric runbook on a modelled fabric, through the real engine with a function in place of the logins."""

from rackvet.config.inventory import Inventory
from rackvet.config.settings import Settings
from rackvet.engine.build_run import new_run
from rackvet.engine.plan import make_plan, open_runbook
from rackvet.engine.rounds import play_next
from rackvet.engine.waves import Walk
from rackvet.model.choices import Choices
from rackvet.model.node import Node
from rackvet.model.probe import Evidence, Request
from rackvet.model.recording import NodeRecord
from rackvet_sim.fabric import fat_tree
from tests.support.rdma import ACTIVE, DOWN, adapter, sysfs

RAILS = [f"mlx5_{number}" for number in (0, 3, 4, 5, 6, 9, 10, 11)]


def port(host, rail):
    return f"{host} {RAILS[rail]}", 1


class Site:
    """`answers` replaces what a probe gives, by its name or by (node, name). Each run remembers the last."""

    def __init__(self, count=8, per_unit=32):
        self.hosts = [f"dgx{number:02}" for number in range(1, count + 1)]
        self.fabric = fat_tree(self.hosts, RAILS, per_unit)
        self.answers, self.asked, self.records = {}, [], {}
        self.now, self.uptime = 1e9, 1e6
        self._memories, self._cluster = {}, {}

    def run(self, *only, nodes=None, runbook="fabric", after=7200, **variables):
        self.now += after
        self.asked = []
        choices = Choices(only=only or ("fabric.*",), skip=("node.reachable",), profile="dgx-h100")
        opened = open_runbook(runbook, Settings(), {name: str(value) for name, value in variables.items()})
        self.plan = plan = make_plan(
            opened, [Node(name) for name in nodes or self.hosts], Inventory(), choices, Settings()
        )
        self.records = {node.name: NodeRecord(self.now, self._memories.get(node.name, {})) for node in plan.nodes}
        moving = [Walk(plan, node, self.records[node.name], self._collector(node)) for node in plan.nodes]
        outcomes, waiting = {}, {}
        while moving:
            for walk in moving:
                waiting[walk.node.name] = walk
                if outcome := walk.advance():
                    outcomes[waiting.pop(walk.node.name).node.name] = outcome
            moving = waiting and play_next(plan, list(waiting.values()), self._round, self._cluster)
        for name, outcome in outcomes.items():
            self._memories[name] = self._memories.get(name, {}) | outcome.memories
            self._cluster |= {id_: j.cluster_memory for id_, j in outcome.judgements.items() if j.cluster_memory}
        return new_run(plan, outcomes, 0)

    def _collector(self, node):
        return lambda probes: {probe.key: self._answer(node, probe) for probe in probes}

    def _round(self, probes):
        self.asked += [(node.name, probe.name) for node, probe in probes.items()]
        return {node: self._answer(node, probe) for node, probe in probes.items()}

    def _answer(self, node, probe):
        if probe.fetch:
            return probe.fetch(Request(node, 0, None))
        usual = {
            "identity": f"product=DGXH100\nboot_id=1\nuptime={self.uptime}\n",
            "ib-diags": "/usr/sbin/ibnetdiscover\n",
            "ib-sysfs": lambda *_: self.sysfs(node.name),
            "ibnetdiscover": lambda *_: self.fabric.ibnetdiscover(),
            "ibqueryerrors": lambda *_: self.fabric.ibqueryerrors(),
        }
        answer = self.answers.get((node.name, probe.name), self.answers.get(probe.name, usual.get(probe.name, "")))
        answer = answer(node.name, probe) if callable(answer) else answer
        fields = {"stdout": answer} if isinstance(answer, str) else answer
        return Evidence(probe.recorded_command, **fields)

    def sysfs(self, host):
        def lines(rail):
            guid = self.fabric.guids[f"{host} {rail}"].to_bytes(8, "big").hex(":", 2)
            state = ACTIVE if (f"{host} {rail}", 1) in self.fabric.peers else DOWN
            return adapter(int(rail[5:]), state=state) + f"class/infiniband/{rail}/node_guid:{guid}\n"

        return sysfs(*map(lines, RAILS))


def told(run):
    """Each finding's code, status and summary."""
    return [(found.lead.short_code, found.status.value, found.lead.summary) for found in run.findings]


def codes(run):
    return sorted(found.lead.short_code for found in run.findings)
