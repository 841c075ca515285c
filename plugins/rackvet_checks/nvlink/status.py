"""`nvidia-smi nvlink -s`, and what the NVLink checks share."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, wraps
from typing import Any

from rackvet.api import Blind, Evidence, NodeView, Outcomes, Probe, check, skip
from rackvet_checks.common.gpus import has_no_gpu, naming_gpus, read_gpus
from rackvet_checks.nvlink.listing import ERROR_LISTING, NO_LINKS, STATUS_LISTING, Listing, reading, split_by_gpu
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI, Gpu
from rackvet_checks.sources.pci import PCI_DEVICES

WHOLE_BOARD = 8
_LINK = re.compile(r"Link (\d+): (?:(\d+(?:\.\d+)?) GB/s|<inactive>)")


@dataclass(frozen=True)
class GpuLinks:
    gpu: Listing
    speeds: dict[int, float | None]  # GB/s by link; None where it is inactive

    @cached_property
    def active(self) -> dict[int, float]:
        return {link: speed for link, speed in self.speeds.items() if speed is not None}

    @cached_property
    def fastest(self) -> float:
        return max(self.active.values(), default=0)


def parse_status(evidence: Evidence) -> list[GpuLinks]:
    return [GpuLinks(gpu, _speeds(gpu)) for gpu in split_by_gpu(evidence)]


def _speeds(gpu: Listing) -> dict[int, float | None]:
    if NO_LINKS.search(gpu.instead) or (gpu.is_shortened and not gpu.links):
        return {}
    if not (speeds := _speeds_in(gpu.links)):
        raise Blind(f"the NVLink status of {gpu.label} is cut off or was not recognised")
    return speeds


@lru_cache(maxsize=16)  # healthy GPUs all print the same
def _speeds_in(lines: tuple[str, ...]) -> dict[int, float | None]:
    """Empty unless every line is understood."""
    links = [link for line in lines if (link := _LINK.fullmatch(line.strip()))]
    return {int(link[1]): float(link[2]) if link[2] else None for link in links} if len(links) == len(lines) else {}


NVLINK_STATUS = reading(STATUS_LISTING, parse_status)

# For the generic profile. These GPUs sit on a board with all their links wired; a PCIe card may have no bridge.
_LINKS_BY_MODEL = {r"V100-SXM": 6, r"A100-SXM": 12, r"H100 80GB HBM3|\bH200$|\bG?B[23]00\b": 18}


def wired_links(gpu_name: str) -> int | None:
    return next((links for model, links in _LINKS_BY_MODEL.items() if re.search(model, gpu_name)), None)


def lacks_nvlink(node: NodeView) -> bool:
    """Whether it is healthy for this machine to have no NVLink in use, and it has none."""
    if has_no_gpu(node):
        return True
    smi = node.get(NVIDIA_SMI)
    if node.profile["nvlinks_per_gpu"] or not smi:
        return False
    listed = node.get(STATUS_LISTING if node.has(STATUS_LISTING) else ERROR_LISTING)
    if listed is None or any("<inactive>" not in line for gpu in listed for line in gpu.links):
        return False
    if not any(wired_links(gpu.name or "") for gpu in smi.gpus):
        return True
    if sum(gpu.fabric.state is not None for gpu in smi.gpus) > 1:  # a fabric is made of NVLinks
        return False
    return not listed or _is_part_of_a_board(smi.gpus)


def link_check(
    name: str, listing: Probe[Any], fleet: Callable[..., Any] | None = None
) -> Callable[[Callable[..., Outcomes]], Any]:
    """As `check`, for one that reads `nvidia-smi nvlink` and is skipped on a node that rightly has no NVLink."""

    def declare(judge: Callable[..., Outcomes]) -> Any:
        @wraps(judge)
        def where_it_applies(node: NodeView, **params: Any) -> Outcomes:
            yield from [skip("the node has no NVLink")] if lacks_nvlink(node) else judge(node, **params)

        return check(name, probes=[listing, NVIDIA_SMI, PCI_DEVICES], fleet=fleet)(naming_gpus(where_it_applies))

    return declare


def _is_part_of_a_board(gpus: Sequence[Gpu]) -> bool:
    """A guest that has only some of a board's GPUs may be given none of their links."""
    return len(gpus) < WHOLE_BOARD and all(gpu.virtualization in ("Pass-Through", "VGPU") for gpu in gpus)


def unbridged(links: Mapping[str, int], models: Mapping[str, str]) -> set[str]:
    """The labels of the cards with no link by design: all of their model have none, or the others are in pairs."""
    spare = set()
    for model in {models.get(gpu, "") for gpu in links}:
        same = [gpu for gpu in links if models.get(gpu, "") == model]
        bare = [gpu for gpu in same if not links[gpu]]
        if not wired_links(model) and (bare == same or (len(bare) == 1 and len(same) % 2)):
            spare.update(bare)
    return spare


def in_mig_mode(node: NodeView) -> set[str]:
    """The labels of the GPUs whose NVLinks are off for that reason."""
    smi = node.get(NVIDIA_SMI)
    told = {links.gpu.label for links in node.get(NVLINK_STATUS) or [] if "MIG mode" in links.gpu.instead}
    return told | {gpu.label for gpu in (smi.gpus if smi else ()) if gpu.mig}


def require_all_gpus(node: NodeView, listed: int) -> None:
    if node.profile["nvlinks_per_gpu"] and listed < (node.profile["gpus"] or 0):
        raise Blind(f"only {listed} of {node.profile['gpus']} GPUs are listed", "See what gpu.count says of this node.")


def why_no_rack(node: NodeView) -> str:
    """For a node that shows no tray. Raises Blind if it could be one, and nvidia-smi did not say."""
    if not (node.profile["fabric_manager"] or has_no_gpu(node)):
        read_gpus(node)
    return "the node is not a tray of an NVLink rack"
