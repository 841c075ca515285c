"""The shared file systems are mounted as declared, and answer."""

import hashlib
import posixpath
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

from pydantic import ConfigDict, Field

from rackvet.api import (
    Action,
    CommonCause,
    Duration,
    NodeView,
    Outcomes,
    Probe,
    Remember,
    Result,
    check,
    fail,
    ok,
    on_node,
    skip,
)
from rackvet_checks.common.reporter import Reporter
from rackvet_checks.host.filesystems import Mount, MountPoint, Survey, parse_survey, survey_command

NETWORK_TYPES = "nfs|nfs4|lustre|gpfs|beegfs|wekafs|ceph|cifs|smb3|panfs|fuse.glusterfs|fuse.ceph-fuse"


@dataclass(frozen=True)
class DeclaredMount:
    __pydantic_config__ = ConfigDict(extra="forbid")

    path: MountPoint
    type: str | None = None
    source: str | None = None
    writable: bool = False


def _declared(mounts: tuple[MountPoint | DeclaredMount, ...]) -> dict[str, DeclaredMount]:
    entries = (DeclaredMount(entry) if isinstance(entry, str) else entry for entry in mounts)
    return {posixpath.normpath(entry.path): entry for entry in entries}


def mounts_probe(mounts: tuple[MountPoint | DeclaredMount, ...], answer_within: float) -> Probe[Survey]:
    command = survey_command(f"$3 ~ /^({NETWORK_TYPES})$/ && !seen[$1]++", list(_declared(mounts)))
    variant = hashlib.sha256(f"{command}{answer_within:.3f}".encode()).hexdigest()[:8]
    return Probe("mounts", command, parse_survey, variant=variant, timeout=answer_within, partial=True)


@check("host.mounts", probes=[mounts_probe])
def shared_mounts(
    node: NodeView,
    *,
    mounts: tuple[MountPoint | DeclaredMount, ...] = (),
    answer_within: Annotated[Duration, Field(ge=1)] = 10,
) -> Outcomes:
    """The declared file systems are mounted, and they and every mounted network file system answer.

    Each entry of `mounts` is a mount point, or a mapping with its `path` and any of `type`, `source` and `writable:
    true`. One that is not so fails [not-mounted] [wrong-type] [wrong-source] [read-only]. So does a file system that
    gives an error [gives-error], or no answer in `answer_within` [no-answer]. The same server failing on many nodes is
    one finding [server-down].
    """
    probe, declared = mounts_probe(mounts, answer_within), _declared(mounts)
    evidence = node.evidence(probe)
    if evidence.timed_out and not evidence.stdout and node.remembered:
        # The last run's question is still stuck in the kernel, so the probe was not started again.
        yield from (_dead(path, source, None) for path, source in node.remembered.items())
        return
    survey = node.read(probe)
    silent = {}
    for path, answer in survey.answers.items():
        mount = survey.mounts.get(path)
        source = mount.source if mount else path
        if answer is None:
            silent[path] = source
        # A refusal is an answer, and a path that has gone was unmounted a moment ago.
        if not (answer or "").startswith(("blocks ", "Permission denied", "No such file")):
            yield _dead(path, source, answer)
        elif path in declared:
            yield from _as_declared(path, mount, declared[path])
    yield Remember(silent)
    if survey.answers:
        yield ok("every declared or network file system answers", observed=len(survey.answers))
    else:
        yield skip("no network file system is mounted, and `mounts` declares none")


def _dead(path: str, source: str, error: str | None) -> Result:
    server = source.partition(":/")[0]
    return fail(
        f"a mounted file system gives an error: {error}" if error else "a mounted file system does not answer",
        code="gives-error" if error else "no-answer",
        action=Action.FIX_CONFIG if error else Action.CHECK_FABRIC,
        subject=path,
        observed=source,
        advice="A job that touches it will hang or fail. Check this node's route to the file server and its kernel "
        "log, then `umount -f -l` and mount it again; reboot if processes stay in state D.",
        command=on_node("sudo dmesg -T | grep -iE 'nfs|lustre|not responding' | tail"),
        common_cause=CommonCause(
            f"file systems from {server} fail on many nodes",
            Action.CHECK_FABRIC,
            "The likely cause is the file server or the storage network, not the nodes. Mend that first: hard mounts "
            "recover by themselves, and stale ones have to be mounted again.",
            min_nodes=3,
            min_share=0.25,
            usual=True,
            code="server-down",
        ),
    )


def _as_declared(path: str, mount: Mount | None, declared: DeclaredMount) -> Iterator[Result]:
    report = Reporter(Action.FIX_CONFIG, subject=path, command=on_node(f"findmnt --mountpoint {shlex.quote(path)}"))
    advice = "Compare its entry in /etc/fstab or the automounter's map with a healthy node's, and mount it again. "
    advice += "`journalctl -b` shows why a mount failed at boot."
    if not mount or mount.type == "autofs":
        yield report.fail("not-mounted", f"{path} is not mounted", advice)
    elif declared.type and declared.type not in (mount.type, mount.type.rstrip("4")):
        summary = f"{path} has the wrong file system type"
        yield report.fail("wrong-type", summary, advice, observed=mount.type, expected=declared.type)
    elif declared.source and declared.source != mount.source:
        summary = f"{path} is mounted from the wrong source"
        yield report.fail("wrong-source", summary, advice, observed=mount.source, expected=declared.source)
    elif declared.writable and mount.read_only:
        yield report.fail("read-only", f"{path} is read-only", advice, observed="ro", expected="rw")
