"""Mounted file systems: the shared ones answer, and the local ones have room."""

import hashlib
import posixpath
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

from pydantic import ConfigDict, Field

from rackvet.api import (
    Action,
    Blind,
    CommonCause,
    Component,
    Duration,
    Evidence,
    Measure,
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
    unknown,
    warn,
)

NETWORK_TYPES = "nfs|nfs4|lustre|gpfs|beegfs|wekafs|ceph|cifs|smb3|panfs|fuse.glusterfs|fuse.ceph-fuse"
DISK_TYPES = "ext2|ext3|ext4|xfs|btrfs|zfs"

MountPoint = Annotated[str, Field(pattern=r"^/[^\t\n\\\x00]*$")]
Percent = Annotated[float, Field(gt=0, le=100)]


@dataclass(frozen=True)
class DeclaredMount:
    __pydantic_config__ = ConfigDict(extra="forbid")

    path: MountPoint
    type: str | None = None
    source: str | None = None
    writable: bool = False


@dataclass(frozen=True)
class Mount:
    source: str
    type: str
    read_only: bool


@dataclass(frozen=True)
class Survey:
    mounts: dict[str, Mount]
    answers: dict[str, str | None]  # by path: what `stat -f` said, or None if it never came back


def parse_survey(evidence: Evidence) -> Survey:
    rows = [line.split("\t") for line in evidence.stdout.split("\n")[:-1]]
    if evidence.truncated or ["asked all"] not in rows or not (evidence.timed_out or ["end"] in rows):
        raise Blind("the mounted file systems could not be listed", "Check that /proc/mounts can be read.")
    survey = Survey({}, {})
    for row in rows:
        match row:
            case ["mount", path, source, type_, options]:
                survey.mounts[path] = Mount(source, type_, bool({"ro", "emergency_ro"} & set(options.split(","))))
            case ["ask", path]:
                survey.answers.setdefault(path, None)
            case ["answer", path, answer]:
                survey.answers[path] = answer.rpartition(": ")[2]
            case ["mount" | "ask" | "answer", *_]:
                raise ValueError(row)
    return survey


# Each path is asked in a process of its own, so a dead one is simply the one with no answer when the probe times out.
# The table is init's, because a container, a job or a hardened service has its own view of the mounts.
_SURVEY = r"""
table=$SYSROOT/proc/1/mounts
[ -r "$table" ] || table=$SYSROOT/proc/mounts
mounts() { awk -v OFS='\t' '{ gsub(/\\040/, " ", $2) } '"$1"' { print "mount", $2, $1, $3, $4 }' "$table"; }
answer() { printf 'answer\t%s\t%s\n' "$1" "$(stat -f -c 'blocks %b %f %a inodes %c %d' "$SYSROOT$1" 2>&1)"; }
tab=$(printf '\t')
found=$(mounts "$wanted") || exit
printf '%s\n' "$found" | {
  while IFS=$tab read -r _ path rest && [ -n "$path" ]; do
    printf 'mount\t%s\t%s\nask\t%s\n' "$path" "$rest" "$path"
    answer "$path" &
  done
  for path; do
    printf 'ask\t%s\n' "$path"
    { answer "$path"; export path; mounts '$2 == ENVIRON["path"]'; } & # in this order, to trigger an automount
  done
  echo 'asked all'
  wait
  echo end
}
"""


def _survey_command(wanted: str, paths: list[str]) -> str:
    """For the mounts that an awk condition picks, and for these paths whether mounted or not."""
    return f"wanted={shlex.quote(wanted)}\nset -- {shlex.join(paths)}{_SURVEY}"


def _declared(mounts: tuple[MountPoint | DeclaredMount, ...]) -> dict[str, DeclaredMount]:
    entries = (DeclaredMount(entry) if isinstance(entry, str) else entry for entry in mounts)
    return {posixpath.normpath(entry.path): entry for entry in entries}


def mounts_probe(mounts: tuple[MountPoint | DeclaredMount, ...], answer_within: float) -> Probe[Survey]:
    command = _survey_command(f"$3 ~ /^({NETWORK_TYPES})$/ && !seen[$1]++", list(_declared(mounts)))
    variant = hashlib.sha256(f"{command}{answer_within:.3f}".encode()).hexdigest()[:8]
    return Probe("mounts", command, parse_survey, variant=variant, timeout=answer_within, partial=True)


_LOCAL = f"$3 ~ /^({DISK_TYPES})$/ && !seen[$1]++ || $2 ~ /^.(tmp)?$/ && $3 ~ /^({DISK_TYPES}|tmpfs|overlay)$/"
DISKS = Probe("disks", _survey_command(_LOCAL, []), parse_survey, timeout=10, partial=True)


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
    expected: str | None
    if not mount or mount.type == "autofs":
        code, problem, observed, expected = "not-mounted", "is not mounted", None, None
    elif declared.type and declared.type not in (mount.type, mount.type.rstrip("4")):
        code, problem, observed, expected = "wrong-type", "has the wrong file system type", mount.type, declared.type
    elif declared.source and declared.source != mount.source:
        code, problem, observed, expected = (
            "wrong-source",
            "is mounted from the wrong source",
            mount.source,
            declared.source,
        )
    elif declared.writable and mount.read_only:
        code, problem, observed, expected = "read-only", "is read-only", "ro", "rw"
    else:
        return
    yield fail(
        f"{path} {problem}",
        code=code,
        action=Action.FIX_CONFIG,
        subject=path,
        observed=observed,
        expected=expected,
        advice="Compare its entry in /etc/fstab or the automounter's map with a healthy node's, and mount it again. "
        "`journalctl -b` shows why a mount failed at boot.",
        command=on_node(f"findmnt --mountpoint {shlex.quote(path)}"),
    )


@check("host.disk", probes=[DISKS])
def disk(
    node: NodeView,
    *,
    warn_percent: Percent = 90,
    fail_percent: Percent = 98,
    vital: tuple[MountPoint, ...] = ("/", "/tmp", "/var"),
) -> Outcomes:
    """The local file systems have free space and inodes, and the root can be written.

    One that is listed in `vital` warns when `warn_percent` of its space [low-space] or inodes [low-inodes] is used, and
    fails at `fail_percent` or when it is read-only [read-only], unless it is an overlay, as in a container. Any other,
    such as a data cache that is meant to be nearly full, only warns, at `fail_percent`. One that gives an I/O error
    fails [io-error], and one that does not answer is unknown [no-answer].
    """
    survey = node.read(DISKS)
    for path, mount in survey.mounts.items():
        answer, part = survey.answers[path], Component("filesystem", path)
        if answer is None:
            advice = "Look for a failing disk."
            yield unknown("a local file system did not answer", code="no-answer", component=part, advice=advice)
        elif mount.read_only and mount.type == "overlay":
            continue
        elif (mount.read_only and path in vital) or answer == "Input/output error":
            yield fail(
                f"{path} is read-only" if mount.read_only else f"{path} gives I/O errors",
                code="read-only" if mount.read_only else "io-error",
                action=Action.INSPECT_HARDWARE,
                component=part,
                advice="The kernel does this to a file system after a disk error or corruption. Read the kernel log "
                "and the drive's health before you reboot and run fsck.",
                command=on_node("sudo dmesg -T | grep -iE 'I/O error|EXT4-fs|XFS|nvme' | tail -n 40"),
            )
        elif answer.startswith("blocks ") and not mount.read_only:
            percent, resource = _fullest(answer)
            yield Measure(part, {"used_percent": round(percent, 1)})
            limit = min(warn_percent, fail_percent) if path in vital else fail_percent
            if percent >= limit:
                yield (fail if path in vital and percent >= fail_percent else warn)(
                    f"{path} is running out of {resource}",
                    code="low-inodes" if resource == "inodes" else "low-space",
                    action=Action.FIX_CONFIG,
                    component=part,
                    observed=f"{percent:.0f}% used",
                    expected=f"under {limit:g}%",
                    advice="Clear what has grown: usually container images, logs, core dumps or old job data.",
                    command=on_node(f"sudo du -xh{' --inodes' * (resource == 'inodes')} -d 2 {shlex.quote(path)}"),
                )
        elif path in vital:
            yield unknown(f"the free space of {path} could not be read", component=part, observed=answer)
    yield ok("the local file systems have room") if survey.mounts else skip("no local file system is mounted")


def _fullest(answer: str) -> tuple[float, str]:
    """As df counts: the blocks reserved for root are neither used nor available."""
    blocks, free, available, inodes, free_inodes = (int(word) for word in answer.split() if word.isdigit())
    space = 100 * (blocks - free) / (blocks - free + available or 1)
    return max((space, "space"), (100 * (inodes - free_inodes) / (inodes or 1), "inodes"))
