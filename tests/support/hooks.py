"""Nodes for the Slurm hooks. Each has its own state folder, and its faults are files that shell checks look for."""

import yaml

ACTIONS = {"service": "restart-service", "cable": "check-fabric", "memory": "replace-hardware", "lost": "reboot"}


class HookSite:
    def __init__(self, folder, **health):
        self.folder = folder
        self.runbook = folder / "hook.yml"
        self.config = folder / "config.yml"
        mark = f'{folder}/"$(cat {folder}/here 2>/dev/null || echo $SLURMD_NODENAME)"'
        checks = [
            {"id": name, "run": f"test ! -e {mark}.{name}", "remedy": {"action": action}}
            for name, action in ACTIONS.items()
        ]
        checks.append({"id": "blind", "run": f"test ! -e {mark}.blind || no-such-tool"})
        self.runbook.write_text(yaml.safe_dump({"checks": checks}))
        self.configure(**health)

    def configure(self, cap=1, **health):
        repair = {"max_nodes": cap, "max_percent": 100, "runbook": str(self.runbook)}
        settings = {"scheduler": "slurm", "sudo": False, "repair": repair, "health": {"well_for": 0} | health}
        self.config.write_text(yaml.safe_dump(settings | {"host_vars": {"ansible_connection": "local"}}))

    def plant(self, node, fault="service"):
        (self.folder / f"{node}.{fault}").touch()

    def mend(self, node, fault="service"):
        (self.folder / f"{node}.{fault}").unlink()

    def environment(self, node):
        """`node` may also be the head node."""
        state = self.folder / f"state-{node}"
        return {"RACKVET_CONFIG": str(self.config), "RACKVET_STATE_DIR": str(state), "SLURMD_NODENAME": node}
