"""The matrix of `nvidia-smi topo -m`."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from rackvet.api import Blind, Evidence, Form
from rackvet_checks.sources.alike import once_for_equal_output
from rackvet_checks.sources.nvidia_smi import require_success, smi_probe

_UNDERLINE = re.compile(r"\x1b?\[\d+m")
_PATH = re.compile(r"X|NV\d+|PIX|PXB|PHB|NODE|SYS|SOC|C2C")


@dataclass(frozen=True)
class Topology:
    paths: dict[str, dict[str, str]]  # paths["GPU 0"]["NIC 1"] is "PXB"
    gpus: tuple[str, ...]
    nics: tuple[str, ...]
    links: dict[tuple[str, str], int]  # the NVLinks between two GPUs

    def totals(self, gpus: Sequence[str]) -> dict[str, int]:
        """Each one's links to the others."""
        return {gpu: sum(self.links[gpu, peer] for peer in gpus) for gpu in gpus}

    def usual_links(self, gpus: Sequence[str]) -> int:
        """The commonest number between two of these."""
        counts = Counter(self.links[pair] for pair in combinations(gpus, 2))
        return max(counts, key=lambda links: (counts[links], links), default=0)


@once_for_equal_output
def parse_topology(evidence: Evidence) -> Topology:
    require_success(evidence)
    lines = _UNDERLINE.sub("", evidence.stdout).splitlines()
    header = next((line for line in lines if "CPU Affinity" in line), "")
    rows = {cells[0]: cells[1:] for cells in map(str.split, lines[::-1]) if "X" in cells}  # `-p2p` may follow
    names = header.partition("CPU Affinity")[0].split()  # older drivers write mlx5_0 for NIC0
    labels = [re.sub(r"^(GPU|NIC)", r"\1 ", name) for name in names]
    paths = {}
    for name, label in zip(names, labels, strict=True):
        cells = rows.get(name, [])[: len(names)]
        if len(cells) == len(names) and all(map(_PATH.fullmatch, set(cells))):
            paths[label] = dict(zip(labels, cells, strict=True))
    gpus = tuple(label for label in labels if label.startswith("GPU "))
    if not gpus or len(paths) < len(labels):
        raise Blind("the topology matrix is cut off or was not recognised")
    links = {(one, other): _links(paths[one][other]) for one in gpus for other in gpus}
    return Topology(paths, gpus, tuple(label for label in labels if label not in gpus), links)


def _links(path: str) -> int:
    return int(path[2:]) if path.startswith("NV") else 0


_MATRIX = Form("nvidia-smi topo -m", r"(?:\[4m)?GPU0\s.*CPU Affinity", typed=r"nvidia-smi topo (?:-m|--matrix)$")
TOPOLOGY = smi_probe("nvidia-topo", "topo -m", parse_topology, _MATRIX)
