"""Turning a simulated node into one whose driver the GPU Operator installed."""


def move_driver_to_the_operator(node):
    """Only `chroot`, a stand-in, reaches the driver's tools then, by name or by path. Returns their root."""
    root = node.sysroot / "run/nvidia/driver"
    (root / "usr/bin").mkdir(parents=True)
    for tool in ("nvidia-smi", "nvidia-bug-report.sh"):
        (node.bin / tool).rename(root / "usr/bin" / tool)
    (node.sysroot / "usr/lib").rename(root / "usr/lib")
    chroot = node.bin / "chroot"
    chroot.write_text('#!/bin/sh\nprogram=$1/usr/bin/${2##*/}\nshift 2\nexec "$program" "$@"\n')
    chroot.chmod(0o755)
    return root
