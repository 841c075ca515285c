"""The output of `nvidia-smi nvlink`, which has a part for each GPU."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, TypeVar

from rackvet.api import Blind, Component, Evidence, Form, Probe, is_shortened
from rackvet_checks.sources.nvidia_smi import require_success, smi_probe

T = TypeVar("T")

NO_LINKS = re.compile(r"all links are inactive|not supported for Devices in MIG mode|does not have or support", re.I)
_NOT_AVAILABLE = 3  # nvidia-smi's exit status for an operation that the device does not have
_HEADER = re.compile(r"GPU (\d+): (.{1,100}) \(UUID: ([^)\n]{0,100})\)")
_UUID = re.compile(r"\w[\w-]+")
_LINK_LINE = re.compile(r"Link \d.*")
_REMARK = re.compile(r"^\W*(\S+: )?(warn(ing)?|note|notice|info|ld\.so)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Listing:
    """One GPU's part."""

    index: int
    name: str
    uuid: str
    links: tuple[str, ...]  # the lines that begin with "Link N"
    instead: str  # what stands in their place, if there are none
    is_shortened: bool = False  # someone has left lines out

    @property
    def label(self) -> str:
        return f"GPU {self.index}"

    @property
    def component(self) -> Component:
        return Component("gpu", self.label, id=self.uuid if _UUID.fullmatch(self.uuid) else None, index=self.index)


def _without_remarks(text: str) -> str:
    return "\n".join(line for line in text.splitlines() if not _REMARK.search(line)).strip()


@lru_cache(maxsize=16)  # healthy GPUs all print the same
def _link_lines(text: str) -> tuple[str, ...]:
    return tuple(_LINK_LINE.findall(text))


def in_view(evidence: Evidence) -> list[Listing]:
    """The GPUs that have NVLinks, up or down. Of a GPU without any, older drivers print nothing."""
    if evidence.exit_status != _NOT_AVAILABLE:
        require_success(evidence)
    before, *fields = _HEADER.split(evidence.stdout)
    if _LINK_LINE.search(before) or not (fields or _has_none(_without_remarks(before))):
        raise Blind("the output of `nvidia-smi nvlink` was not recognised")
    listed = []
    for index, name, uuid, text in zip(fields[::4], fields[1::4], fields[2::4], fields[3::4], strict=True):
        links = _link_lines(text)
        listed.append(
            Listing(int(index), name, uuid, links, "" if links else _without_remarks(text), is_shortened(text))
        )
    linked_models = {gpu.name for gpu in listed if gpu.links or not _has_none(gpu.instead)}
    return [gpu for gpu in listed if gpu.name in linked_models]


def _has_none(said: str) -> bool:
    return not said or "does not have or support" in said


def split_by_gpu(evidence: Evidence) -> list[Listing]:
    """At least one. Ask `lacks_nvlink` first whether having none is healthy."""
    if listed := in_view(evidence):
        return listed
    advice = (
        "See what gpu.driver says, and whether NvLinkDisable is set in /proc/driver/nvidia/params. If the node is "
        "meant to have none, as a virtual machine may be, give it a profile without nvlinks_per_gpu."
    )
    raise Blind("nvidia-smi shows no NVLink", advice, code="none-in-view")


def reading(listing: Probe[Any], parse: Callable[[Evidence], T]) -> Probe[T]:
    """The same output, with the links' lines parsed."""
    return replace(listing, parse=parse)


_ABOVE = r"(?:GPU \d+: .*\n\s*(?:\.\.\.\n\s*)?)?"
_STATUS = Form(
    "nvidia-smi nvlink -s",
    _ABOVE + r"(?:Link \d+: (?:[\d.]+ GB/s|<inactive>)|NVML: Unable to retrieve N[Vv]|Nvlink queries are not)",
    typed=r"nvidia-smi nvlink (?:-s|--status)\b",
)
_ERRORS = Form(
    "nvidia-smi nvlink -e",
    _ABOVE + r"Link \d+: (?:Replay|Recovery|CRC|Malformed packet) Errors: |GPU \d+: .*\n\s*Link \d+: Tx packets",
)
STATUS_LISTING = smi_probe("nvlink-status", "nvlink -s", in_view, _STATUS)
ERROR_LISTING = smi_probe("nvlink-errors", "nvlink -e", in_view, _ERRORS)
