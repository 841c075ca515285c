"""Software and firmware versions across the fleet."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

from pydantic import StringConstraints

from rackvet.api import (
    Action,
    Blind,
    Evidence,
    Fact,
    Measure,
    NodeView,
    Outcomes,
    PeerValue,
    Probe,
    check,
    compare_with_peers,
    fail,
    ok,
    on_node,
)
from rackvet_checks.software.cuda import TOOLKITS
from rackvet_checks.sources.ib_sysfs import IB_SYSFS
from rackvet_checks.sources.nvidia_module import KERNEL_MODULE
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI
from rackvet_checks.sources.os_release import RELEASE
from rackvet_checks.sources.versions import Version

Lettered = Annotated[str, StringConstraints(pattern=r"^\S+$")]  # a version that may have letters in it


@dataclass(frozen=True)
class Pins:
    driver: Version | None = None
    cuda: Version | None = None
    vbios: Lettered | None = None
    hca_firmware: dict[str, Version] = field(default_factory=dict)  # by board id, such as MT_0000000838
    kernel: Lettered | None = None
    dgx_os: Version | None = None
    dcgm: Version | None = None


class Installed(NamedTuple):
    name: str
    versions: set[str]  # none if it is absent or unreadable; several if the node's own devices differ
    key: str  # in Pins
    command: str
    board: str | None = None

    def pin(self, pins: Pins) -> str | None:
        pinned: str | None = pins.hca_firmware.get(self.board) if self.board else getattr(pins, self.key)
        return pinned


def parse_dcgm_version(evidence: Evidence) -> str:
    found = re.search(r"dcgmi +version: *(\d+(?:\.\d+)+).*\n", evidence.stdout)
    if not found:
        raise Blind("dcgmi did not give its version")
    return found[1]


DCGM_VERSION = Probe("dcgm-version", "dcgmi --version", parse_dcgm_version)
VERSION_PROBES: list[Probe[object]] = [RELEASE, KERNEL_MODULE, TOOLKITS, DCGM_VERSION, NVIDIA_SMI, IB_SYSFS]


def installed_on(node: NodeView, pins: Pins) -> Iterator[Installed]:
    def known(*versions: str | None) -> set[str]:
        return {version for version in versions if version}

    module, toolkits, release = node.get(KERNEL_MODULE), node.get(TOOLKITS), node.get(RELEASE)
    yield Installed("driver", known(module.version if module else None), "driver", "cat /proc/driver/nvidia/version")
    yield Installed("CUDA", known(toolkits.default if toolkits else None), "cuda", "ls -ld /usr/local/cuda*")
    yield Installed("kernel", known(release.kernel if release else None), "kernel", "uname -r")
    yield Installed("DGX OS", known(release.dgx_os if release else None), "dgx_os", "cat /etc/dgx-release")
    yield Installed("DCGM", known(node.get(DCGM_VERSION)), "dcgm", "dcgmi --version")

    # Firmware is comparable only between devices of one type, and a profile can hold several.
    smi = node.get(NVIDIA_SMI)
    by_model: dict[str, set[str]] = defaultdict(set)
    for gpu in smi.present if smi else ():
        if gpu.name:
            by_model[f"VBIOS of {gpu.name}"] |= known(gpu.vbios)
    for name, versions in (by_model or {"VBIOS": set()}).items():
        yield Installed(name, versions, "vbios", "nvidia-smi -q | grep VBIOS")
    ports = node.get(IB_SYSFS)
    by_board: dict[str, set[str]] = defaultdict(set, {board: set() for board in pins.hca_firmware if ports is None})
    for port in ports or ():
        if port.board_id:
            by_board[port.board_id] |= known(port.firmware)
    for board, versions in by_board.items():
        command = "grep . /sys/class/infiniband/*/board_id /sys/class/infiniband/*/fw_ver"
        yield Installed(f"HCA firmware of {board}", versions, "hca_firmware", command, board)


def _matches(version: str, pin: str) -> bool:
    """A pin may stop at any dot or dash: 5.15 matches 5.15.0-1053-nvidia, and 5.1 does not."""
    version, pin = version.lower(), pin.lower()
    return version == pin or version.startswith((f"{pin}.", f"{pin}-"))


@check("fleet.versions", probes=VERSION_PROBES, fleet=compare_with_peers)
def versions(node: NodeView, *, pins: Pins | None = None) -> Outcomes:
    """Nodes of one profile have the same driver, CUDA, VBIOS, HCA firmware, kernel, DGX OS and DCGM.

    A node that differs from the majority warns; a tie blames nobody. A node is compared only on what it has and shows,
    and only with nodes that have the same `rackvet_vars`. `pins` catches a fleet that is wrong throughout: it maps any
    of driver, cuda, vbios, kernel, dgx_os and dcgm to a version or its first parts, and hca_firmware to such a version
    for each board id. A node off its pin fails [off-pin], and one whose pinned version cannot be read is unknown
    [pin-unread].
    """
    pins = pins or Pins()
    installed = list(installed_on(node, pins))
    for item in installed:
        name, found, pin, command = item.name, item.versions, item.pin(pins), item.command
        value = " and ".join(sorted(found))
        if item.key in ("driver", "cuda", "dcgm"):  # host.os records the system's, and each device has its own
            yield Measure(None, {item.key: value or None})
        advice = "Nodes that differ cause failures that depend on where a job lands. Drain the node and install "
        if pin and not all(_matches(version, pin) for version in found):
            yield fail(
                f"{name} is {value}, but is pinned to {pin}",
                code="off-pin",
                action=Action.FIX_CONFIG,
                subject=name,
                observed=value,
                expected=pin,
                advice=f"{advice}the pinned version, or change the pin.",
                command=on_node(command),
            )
        elif found:
            yield Fact(PeerValue(name, value, f"{advice}the version of the others.", command=on_node(command)))

    if unread := [item.name for item in installed if item.pin(pins) and not item.versions]:
        problem = f"pinned, but absent or unreadable: {', '.join(unread)}"
        raise Blind(problem, "Install it, or remove its pin.", code="pin-unread")
    read = [item.name for item in installed if item.versions]
    if not read:
        raise Blind("no version could be read", "Look at what the other checks say of this node.")
    yield ok("no version is off its pin or the majority", observed=f"compared: {', '.join(read)}")
