"""Telling the boots in a saved kernel log apart, where several logs may also repeat each other."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

# A bug report indents the name of each log. `rackvet inspect` puts the command above each of several.
_HEAD = re.compile(r"^(?:\$ (.*)| +(/var/log/\S+|journalctl -b -\d+):)$", re.MULTILINE)
_OF_AN_EARLIER_BOOT = re.compile(r"journalctl.* (?:-k?b|--boot)[ =]?-[1-9]|/var/log/dmesg\.")
_OF_THIS_BOOT = re.compile(r"journalctl.* (?:-k?b|--boot)\b")
_NEW_BOOT = re.compile(r"^-- (?:Boot \w+|Reboot) --|(?:\] |kernel: )Linux version \d", re.MULTILINE)
_FIRST_LINES = re.compile(r"Linux version \d|NVRM: loading NVIDIA")
_UPTIME = re.compile(r" kernel: \[ *(\d{1,10})\.")
_HOST = re.compile(r":\d\d\S{0,14} (\S{1,64}) kernel: ")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_DATE = re.compile(rf"(?m)^.{{0,80}}?(?:(\d{{4}})-(\d\d)-|({'|'.join(_MONTHS)}) +)(\d\d?)[T ](\d\d:\d\d:\d\d)")
_SLACK = 60  # seconds by which lines may be out of order


@dataclass(frozen=True)
class Boots:
    """One log."""

    earlier: str
    latest: str
    is_whole_boot: bool  # the journal of this boot, from its start; a file only ends in some boot
    is_file: bool


def logs_in(text: str) -> Iterator[Boots]:
    first, *parts = _HEAD.split(text)
    heads = ["", *(command or name or "" for command, name in zip(parts[::3], parts[1::3], strict=True))]
    for head, log in zip(heads, [first, *parts[2::3]], strict=True):
        start = len(log) if _OF_AN_EARLIER_BOOT.search(head) else _start_of_last_boot(log)
        is_whole_boot = bool(_OF_THIS_BOOT.search(head) and _FIRST_LINES.search(log, start))
        yield Boots(log[:start], log[start:], is_whole_boot, head.startswith("/var/log/"))


def _start_of_last_boot(log: str) -> int:
    """Syslog has no mark between boots, but the kernel's own clock starts again."""
    start = max((found.start() for found in _NEW_BOOT.finditer(log)), default=0)
    before = 0
    for line in _UPTIME.finditer(log):
        if int(line[1]) + _SLACK < before:
            start = max(start, line.start())
        before = int(line[1])
    start = log.rfind("\n", 0, start) + 1
    # One host's boot says nothing of another's, and excerpts are pasted in any order.
    return start if start and len(set(_HOST.findall(log))) < 2 and _is_later(log[start:], log[:start]) else 0


def _is_later(log: str, other: str) -> bool:
    """Only dates prove it. Syslog's have no year, so a January that follows a December is taken for the next one."""
    ours, theirs = (
        {
            (year, int(month) if month else _MONTHS.index(name) + 1, int(day), time)
            for year, month, name, day, time in _DATE.findall(text)
        }
        for text in (log, other)
    )
    if not (ours and theirs):
        return False
    if max(ours)[:2] == ("", 1):
        theirs = {date for date in theirs if date[:2] != ("", 12)}
    return max(theirs, default=()) <= max(ours)
