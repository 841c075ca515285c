"""The simulated cluster's state. It lives in a folder, so any process can plant or mend a fault."""

import fcntl
import json
import pkgutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from rackvet_sim import parts
from rackvet_sim.node import Fault, SimNode


@cache
def _parts() -> list[ModuleType]:
    """By name, except that a part with `LAST = True` follows the others, to use what they added to the node."""
    everything = pkgutil.walk_packages(parts.__path__, f"{parts.__name__}.")
    modules = [import_module(found.name) for found in everything if not found.ispkg]
    return sorted(modules, key=lambda module: getattr(module, "LAST", False))


def known_faults() -> dict[str, Fault]:
    return {fault.name: fault for part in _parts() for fault in part.FAULTS}


def declared() -> dict[str, Any]:
    """The runbook variables in which the simulated site declares its mounts, interfaces and so on."""
    return {name: value for part in _parts() for name, value in getattr(part, "DECLARED", {}).items()}


class Cluster:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        state = self._state()
        self.profile: str = state["profile"]
        self.names: list[str] = list(state["faults"])

    @classmethod
    def create(cls, folder: Path, nodes: int, profile: str = "dgx-h100", *, workload: bool = False) -> "Cluster":
        names = [f"dgx{number:0{max(2, len(str(nodes)))}d}" for number in range(1, nodes + 1)]
        state = {"profile": profile, "created": time.time(), "workload": workload, "faults": {n: {} for n in names}}
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "cluster.json").write_text(json.dumps(state))
        return cls(folder)

    def plant(self, name: str, fault: str, ago: float = 0) -> None:
        with self._changing() as state:
            state["faults"][name].setdefault(known_faults()[fault].name, time.time() - ago)
            state["workload"] |= known_faults()[fault].needs_a_job

    def mend(self, name: str, fault: str) -> None:
        with self._changing() as state:
            state["faults"][name].pop(fault, None)

    def node(self, name: str) -> SimNode:
        """The node's model and faults as they are now. Cheap: nothing is written."""
        state = self._state()
        faults: dict[str, float] = {}
        pending = list(state["faults"][name].items())
        while pending:
            fault, planted = pending.pop()
            if fault not in faults:
                faults[fault] = planted
                pending += [(fallout, planted) for fallout in known_faults()[fault].implies]
        node = SimNode(self.folder / "nodes" / name, self.names.index(name) + 1, self.profile, faults, state["created"])
        node.everyones_faults = dict(enumerate(state["faults"].values(), 1))
        node.job = node.everyones_faults if state["workload"] else None
        return node

    def render(self, name: str) -> SimNode:
        """The node, with its files and stand-ins brought up to date."""
        with self._locked(name):
            node = self.node(name)
            for part in _parts():
                part.install(node)
            node.write()
        return node

    def when_changed(self, follow: Callable[[], None]) -> None:
        """For a server to call often: calls `follow` if a fault was planted or mended since it last did."""
        state = (self.folder / "cluster.json").read_bytes()
        if state != self._followed():
            follow()
            (self.folder / "followed.json").write_bytes(state)

    def wait_until_followed(self) -> None:
        deadline = time.monotonic() + 10
        while (self.folder / "cluster.json").read_bytes() != self._followed() and time.monotonic() < deadline:
            time.sleep(0.02)

    def _followed(self) -> bytes:
        path = self.folder / "followed.json"
        return path.read_bytes() if path.exists() else b""

    def _state(self) -> Any:
        return json.loads((self.folder / "cluster.json").read_bytes())

    @contextmanager
    def _changing(self) -> Iterator[Any]:
        with self._locked("cluster"):
            state = self._state()
            yield state
            draft = self.folder / "cluster.new"
            draft.write_text(json.dumps(state))
            draft.replace(self.folder / "cluster.json")

    @contextmanager
    def _locked(self, name: str) -> Iterator[None]:
        with (self.folder / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
