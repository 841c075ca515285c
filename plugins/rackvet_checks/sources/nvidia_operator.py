"""The GPU Operator installs the driver in a container, whose files the host sees only under one folder."""

from dataclasses import replace
from typing import TypeVar

from rackvet.api import Probe

T = TypeVar("T")

DRIVER_ROOT = "/run/nvidia/driver"
_ONLY_THERE = f'! command -v nvidia-smi >/dev/null && [ -x "$SYSROOT{DRIVER_ROOT}/usr/bin/nvidia-smi" ]'
# It needs the libraries and device files beside it. An alias, since a function's name cannot have a hyphen.
_CHROOT = f"""alias nvidia-smi='as_root chroot "$SYSROOT{DRIVER_ROOT}" /usr/bin/nvidia-smi'"""


def running_nvidia_smi(probe: Probe[T]) -> Probe[T]:
    """The probe, made to run the Operator's nvidia-smi on a host that has none of its own.

    Each line of its command, ping or busy command that begins with nvidia-smi gets a sudoers rule, so write it in full.
    """
    lines = "\n".join((probe.command, probe.ping or "", probe.busy_command or "")).splitlines()
    calls = [line for line in map(str.strip, lines) if line.startswith("nvidia-smi ")]
    root = (*probe.root, *(f"chroot {DRIVER_ROOT} /usr/bin/{call}" for call in calls))
    return replace(probe, setup=f"if {_ONLY_THERE}; then {_CHROOT}; fi", root=root)


def reading_driver_files(probe: Probe[T]) -> Probe[T]:
    """The probe, made to read all its files from the Operator's folder on such a host."""
    return replace(probe, setup=f"if {_ONLY_THERE}; then SYSROOT=$SYSROOT{DRIVER_ROOT}; fi")
