"""`nvidia-smi nvlink -s`, and what the NVLink checks share."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from rackvet.api import Action, Blind, Evidence, NodeView, Probe, Result, Status
from rackvet_checks.common.gpus import has_no_gpu
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI

BOOT_GRACE = 600.0
NO_LINKS = re.compile(r"all links are inactive|not supported for Devices in MIG mode", re.IGNORECASE)
_HEADER = re.compile(r"GPU (\d+): (.{1,100}) \(UUID: ([\w-]+)\)")
_LINK = re.compile(r"Link (\d+): (?:(\d+(?:\.\d+)?) GB/s|<inactive>)")


@dataclass(frozen=True)
class Listing:
    """One GPU's part of the output of `nvidia-smi nvlink`."""

    label: str  # GPU 3
    name: str
    uuid: str
    text: str


@dataclass(frozen=True)
class GpuLinks:
    gpu: Listing
    speeds: dict[int, float | None]  # GB/s by link; None where it is inactive

    @property
    def active(self) -> dict[int, float]:
        return {link: speed for link, speed in self.speeds.items() if speed is not None}


def require_success(evidence: Evidence) -> None:
    if evidence.exit_status:
        said = (evidence.stderr + evidence.stdout).strip().partition("\n")[0][:120]
        raise Blind(f"nvidia-smi exited with {evidence.exit_status}: {said}", f"Run `{evidence.command}` on the node.")


def split_by_gpu(evidence: Evidence) -> Iterator[Listing]:
    require_success(evidence)
    before, *fields = _HEADER.split(evidence.stdout)
    if before.strip() or not fields:
        raise Blind("the output of `nvidia-smi nvlink` was not recognised")
    for index, name, uuid, text in zip(fields[::4], fields[1::4], fields[2::4], fields[3::4], strict=True):
        yield Listing(f"GPU {index}", name, uuid, text.strip())


def parse_status(evidence: Evidence) -> list[GpuLinks]:
    return [GpuLinks(gpu, _speeds(gpu)) for gpu in split_by_gpu(evidence)]


def _speeds(gpu: Listing) -> dict[int, float | None]:
    lines = gpu.text.splitlines()
    if len(lines) == 1 and NO_LINKS.search(gpu.text):
        return {}
    links = [link for line in lines if (link := _LINK.fullmatch(line.strip()))]
    if not links or len(links) < len(lines):
        raise Blind(f"the NVLink status of {gpu.label} is cut off or was not recognised")
    return {int(link[1]): float(link[2]) if link[2] else None for link in links}


NVLINK_STATUS = Probe("nvlink-status", "nvidia-smi nvlink -s", parse_status, timeout=30, lane="gpu-driver")

# For the generic profile. These GPUs sit on a board with all their links wired; a PCIe card may have no bridge.
_LINKS_BY_MODEL = {r"V100-SXM": 6, r"A100-SXM": 12, r"H100 80GB HBM3|\bH200$|\bG?B[23]00\b": 18}


def wired_links(gpu_name: str) -> int | None:
    return next((links for model, links in _LINKS_BY_MODEL.items() if re.search(model, gpu_name)), None)


def lacks_nvlink(node: NodeView) -> bool:
    """Whether this machine has no GPU, or only cards whose NVLink status shows no link."""
    if has_no_gpu(node):
        return True
    smi = node.get(NVIDIA_SMI)
    if node.profile["nvlinks_per_gpu"] or not smi or any(wired_links(gpu.name or "") for gpu in smi.gpus):
        return False
    return not any(links.active for links in node.get(NVLINK_STATUS) or [])


def in_mig_mode(node: NodeView) -> set[str]:
    """The labels of the GPUs whose NVLinks are off for that reason."""
    smi = node.get(NVIDIA_SMI)
    told = {links.gpu.label for links in node.get(NVLINK_STATUS) or [] if "MIG mode" in links.gpu.text}
    return told | {gpu.label for gpu in (smi.gpus if smi else ()) if gpu.mig}


def require_all_gpus(node: NodeView, listed: int) -> None:
    if listed < (node.profile["gpus"] or 0):
        raise Blind(f"only {listed} of {node.profile['gpus']} GPUs are listed", "See what gpu.count says of this node.")


def allow_for_boot(node: NodeView, boot_grace: float, problem: Result) -> Result:
    """Links take minutes to train after a boot, and until then look dead."""
    if node.uptime is None or node.uptime >= boot_grace:
        return problem
    return replace(
        problem,
        status=Status.WARN,
        summary=f"{problem.summary}, but the node has just booted",
        action=Action.WATCH,
        advice="The NVLink fabric takes some minutes to come up after a boot. Check again before the node gets a job.",
    )
