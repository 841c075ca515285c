"""Judges a 100 MB kernel log full of one Xid: whole, as `inspect` does, and after the node's filter.

Run it with `python benchmarks/kernel_log.py`. The ratios are to splitting the same text into words.
"""

import os
import subprocess
import tempfile
from pathlib import Path

from rackvet.api import Evidence, NodeView, Result
from rackvet.config.profiles import load_profiles
from rackvet_checks.gpu.xid import gpu_xid
from rackvet_checks.sources.kernel_log import KERNEL_LOG

XID_13 = "NVRM: Xid (PCI:0000:1b:00): 13, pid={}, name=python3, Graphics SM Warp Exception: Out Of Range Address"
XID_79 = "NVRM: Xid (PCI:0000:43:00): 79, GPU has fallen off the bus."
LINES = 830_000


def timed(work):
    """With the CPU seconds that it took, child processes included."""
    began = sum(os.times()[:4])
    return work(), sum(os.times()[:4]) - began


def judge(text):
    node = NodeView("node", load_profiles({})["generic"], {KERNEL_LOG.key: Evidence("", text)})
    return [found.observed for found in gpu_xid.judge(node) if isinstance(found, Result) and found.status.is_problem]


def filter_on_node(folder):
    environment = {"PATH": f"{folder}:{os.environ['PATH']}", "SYSROOT": str(folder), "LC_ALL": "C"}
    return subprocess.run(["sh", "-c", KERNEL_LOG.command], env=environment, capture_output=True, text=True).stdout


def main():
    messages = (XID_79 if number == LINES // 2 else XID_13.format(number // 50) for number in range(LINES))
    text = "".join(f"[{number / 10:13.6f}] {message}\n" for number, message in enumerate(messages))
    _, baseline = timed(lambda: sum(len(line.split()) for line in text.splitlines()))
    verdict, seconds = timed(lambda: judge(text))
    print(f"{len(text) / 1e6:.0f} MB judged whole in {seconds:.1f} CPU s ({seconds / baseline:.1f}x): {verdict}")

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "proc").mkdir()
        (folder / "proc/uptime").write_text(f"{LINES / 10} 0\n")
        (folder / "log").write_text(text)
        (folder / "dmesg").write_text('#!/bin/sh\nexec cat "$SYSROOT/log"\n')
        (folder / "dmesg").chmod(0o755)
        digest, seconds = timed(lambda: filter_on_node(folder))
    print(f"cut to {len(digest):,} bytes by awk in {seconds:.1f} CPU s ({seconds / baseline:.1f}x): {judge(digest)}")


if __name__ == "__main__":
    main()
