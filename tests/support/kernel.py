"""Kernel logs for tests: written in place, or passed through the node's filter."""

import subprocess

from rackvet.api import Evidence
from rackvet_checks.sources.kernel_log import KERNEL_LOG
from tests.support.judging import view
from tests.support.required import program

DAY = 86400
UPTIME = 10 * DAY


def dmesg(*messages, age=60):
    return "".join(f"[{UPTIME - age:12.6f}] {message}\n" for message in messages)


def xid(code, text="pid=1, name=python3, text", slot="0000:1b:00"):
    return f"NVRM: Xid (PCI:{slot}): {code}, {text}"


def live(log, **context):
    """A node that is up, with this log."""
    return view({"kernel-log": log}, **{"now": 1.8e9, "uptime": UPTIME, "boot_id": "boot-1", **context})


def filtered(log, folder, awk="mawk"):
    """The evidence that a node would send for this log."""
    (folder / "proc").mkdir(exist_ok=True)
    (folder / "proc/uptime").write_text(f"{UPTIME} 0\n")
    (folder / "log").write_text(log)
    tools = (
        """dmesg() { cat "$SYSROOT/log"; }; journalctl() { :; }; as_root() { "$@"; }; """
        f"""awk() {{ {program(awk)} "$@"; }}"""
    )
    environment = {"PATH": "/usr/bin:/bin", "SYSROOT": str(folder), "LC_ALL": "C"}
    done = subprocess.run(
        ["sh", "-c", f"{tools}\n{KERNEL_LOG.command}"], env=environment, capture_output=True, text=True
    )
    return Evidence("", done.stdout, done.stderr, done.returncode)
