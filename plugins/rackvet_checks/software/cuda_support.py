"""Which drivers run which CUDA."""

from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from rackvet.api import Action, Blind, NodeView, Result, on_node, unknown
from rackvet_checks.common.reporter import Reporter
from rackvet_checks.sources.nvidia_module import KERNEL_MODULE
from rackvet_checks.sources.versions import version_key


class Support(Enum):
    FULL = "fully supported"
    MINOR = "runs through minor-version compatibility"
    COMPAT = "runs only through cuda-compat"
    TOO_NEW = "too new"
    UNLISTED = "not in the table"


@cache
def _table() -> Any:
    return yaml.safe_load(Path(__file__).with_name("cuda_drivers.yml").read_bytes())


def oldest_driver(cuda: str) -> str | None:
    floors: dict[str, str] = _table()["floors"]
    family = max(version_key(cuda)[0], min(map(int, floors)))  # whatever runs the oldest family runs those before it
    return floors.get(str(family))


def support(cuda: str, driver: str, compat: tuple[str, ...] = ()) -> Support:
    """`compat` has the driver versions that the installed cuda-compat packages stand in for."""
    major, minor, *_ = (*version_key(cuda), 0)
    full, floor = _table()["full_support"].get(f"{major}.{minor}"), oldest_driver(cuda)
    if floor is None:
        return Support.UNLISTED
    if full and version_key(driver) >= version_key(full):
        return Support.FULL
    if version_key(driver) >= version_key(floor):
        return Support.MINOR if str(major) in _table()["floors"] else Support.FULL
    return Support.COMPAT if any(version_key(one) >= version_key(floor) for one in compat) else Support.TOO_NEW


def loaded_driver(node: NodeView) -> str:
    if module := node.read(KERNEL_MODULE):
        return module.version
    raise Blind(
        "no NVIDIA driver is loaded, so there is none to compare with", "See what gpu.driver says of this node."
    )


def unserved(subject: str, cuda: str, driver: str, verdict: Support, *, fatal: bool) -> Result:
    if verdict is Support.UNLISTED:
        summary = f"{subject} is newer than any in rackvet's table"
        return unknown(summary, code="unlisted", subject=subject, advice="Update rackvet.")
    floor = oldest_driver(cuda)
    cure = f"Upgrade the driver and Fabric Manager to {floor} or newer, or go back to an older CUDA."
    report = Reporter(
        Action.FIX_CONFIG,
        subject=subject,
        observed=f"driver {driver}",
        expected=f"driver {floor} or newer",
        command=on_node("ls -ld /usr/local/cuda*; cat /proc/driver/nvidia/version"),
        explains=("fleet.versions",) if fatal else (),
    )
    if verdict is Support.COMPAT:
        advice = f"That works only where its compat folder is on the loader's path. {cure}"
        return report.warn("needs-compat", f"{subject} runs on driver {driver} only through cuda-compat", advice)
    advice = f'Programs built with it stop with "CUDA driver version is insufficient". {cure}'
    return (report.fail if fatal else report.warn)("too-new", f"{subject} is too new for driver {driver}", advice)
