"""What earlier sweeps saw. A cable that has gone is kept for a while, so that both of its ends can still be named."""

from collections.abc import Collection
from typing import Any

from rackvet_checks.fabric.network import Network
from rackvet_checks.fabric.sweep import End


class Earlier:
    def __init__(self, remembered: Any, oldest: float) -> None:
        remembered = remembered or {"switches": {}, "cables": [], "misplaced": []}
        self.names = {int(guid): name for guid, name in remembered["switches"].items()}
        self.misplaced = {End(*end) for end in remembered["misplaced"]}
        self._rows = {End(*row[:2]): row for row in remembered["cables"] if row[4] >= oldest}
        self.cables = {near: End(*row[2:4]) for near, row in self._rows.items()}

    def lost(self, network: Network) -> dict[End, End]:
        """The cables of which neither port is in use now."""
        return {
            near: far for near, far in self.cables.items() if near not in network.links and far not in network.links
        }

    def updated(self, network: Network, misplaced: Collection[End], now: float) -> dict[str, Any]:
        rows = [self._rows[near] for near in self.lost(network)]
        rows += [[*cable.near, *cable.far, int(now)] for cable in network.cables]
        in_use = {guid for row in rows for guid in (row[0], row[2])}
        names = {str(guid): name for guid, name in (self.names | network.switch_names).items() if guid in in_use}
        return {"switches": names, "cables": rows, "misplaced": list(misplaced)}
