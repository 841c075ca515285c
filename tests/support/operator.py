"""Turning a simulated node into one whose driver the GPU Operator installed."""


def move_driver_to_the_operator(node):
    """Only `chroot`, a stand-in, reaches nvidia-smi afterwards. Returns the driver's folder."""
    root = node.sysroot / "run/nvidia/driver"
    (root / "usr/bin").mkdir(parents=True)
    (node.bin / "nvidia-smi").rename(root / "usr/bin/nvidia-smi")
    (node.sysroot / "usr/lib").rename(root / "usr/lib")
    chroot = node.bin / "chroot"
    chroot.write_text('#!/bin/sh\nprogram=$1$2\nshift 2\nexec "$program" "$@"\n')
    chroot.chmod(0o755)
    return root
