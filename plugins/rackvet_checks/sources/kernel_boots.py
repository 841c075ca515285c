"""Telling the boots in a saved kernel log apart, where several logs may also repeat each other."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

# A bug report indents the name of each log. `rackvet inspect` puts the command above each of several.
_HEAD = re.compile(r"^(?:\$ (.*)| +(/var/log/\S+|journalctl -b -\d+):)$", re.MULTILINE)
_OF_AN_EARLIER_BOOT = re.compile(r"journalctl.* (?:-k?b|--boot)[ =]?-[1-9]|/var/log/dmesg\.")
_OF_THIS_BOOT = re.compile(r"journalctl.* (?:-k?b|--boot)\b")
_NEW_BOOT = re.compile(r"^-- (?:Boot \w+|Reboot) --|(?:^|\] |kernel: )Linux version \d", re.MULTILINE)
_UPTIME = re.compile(r":\d\d\S{0,14} (\S{1,64}) kernel: \[ *(\d{1,10})\.")
_SLACK = 60  # seconds by which lines may be out of order


@dataclass(frozen=True)
class Boots:
    """One log."""

    earlier: str
    latest: str
    is_journal: bool  # which knows its boots, where a file only ends in some boot
    is_file: bool


def logs_in(text: str) -> Iterator[Boots]:
    first, *parts = _HEAD.split(text)
    heads = ["", *(command or name or "" for command, name in zip(parts[::3], parts[1::3], strict=True))]
    for head, log in zip(heads, [first, *parts[2::3]], strict=True):
        start = len(log) if _OF_AN_EARLIER_BOOT.search(head) else _start_of_last_boot(log)
        yield Boots(log[:start], log[start:], bool(_OF_THIS_BOOT.search(head)), head.startswith("/var/log/"))


def _start_of_last_boot(log: str) -> int:
    """Syslog has no mark between boots, but the kernel's own clock starts again."""
    start = max((found.start() for found in _NEW_BOOT.finditer(log)), default=0)
    hosts, before = set(), 0
    for line in _UPTIME.finditer(log):
        hosts.add(line[1])
        if int(line[2]) + _SLACK < before:
            start = max(start, line.start())
        before = int(line[2])
    return 0 if len(hosts) > 1 else log.rfind("\n", 0, start) + 1  # one host's boot says nothing of another's
