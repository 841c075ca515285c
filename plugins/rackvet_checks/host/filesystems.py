"""Listing mounted file systems and asking each for its free space, without waiting for a dead one."""

import shlex
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from rackvet.api import Blind, Evidence

MountPoint = Annotated[str, Field(pattern=r"^/[^\t\n\\\x00]*$")]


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
answer() {
  said=$(stat -f -c 'blocks %b %f %a inodes %c %d' "$SYSROOT$1" 2>&1)
  printf 'answer\t%s\t%s\n' "$1" "${said##*[[:cntrl:]]}" # the last line, since the loader may warn first
}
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


def survey_command(wanted: str, paths: list[str]) -> str:
    """For the mounts that an awk condition picks, and for these paths whether mounted or not."""
    return f"wanted={shlex.quote(wanted)}\nset -- {shlex.join(paths)}{_SURVEY}"
