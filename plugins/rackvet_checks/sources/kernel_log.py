"""The kernel log of the current boot, as counted events."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

from rackvet.api import Blind, Evidence, Form, NodeView, Probe, Remember
from rackvet_checks.sources import kernel_patterns as patterns
from rackvet_checks.sources.kernel_boots import logs_in
from rackvet_checks.sources.kernel_patterns import Kind
from rackvet_checks.sources.kernel_text import find_messages, is_kernel_log

_DIGEST = "rackvet kernel log digest"
_WANTED = "It has to be the output of `dmesg` or `journalctl -k`, run by root or a member of the group adm."


@dataclass(frozen=True)
class Moment:
    stamp: str  # all that the log printed before the message

    @property
    def since_boot(self) -> float | None:
        if seconds := re.search(r"\[ *(\d+\.\d+)", self.stamp):
            return float(seconds[1])
        kmsg = re.match(r"\d+,\d+,(\d+),", self.stamp)
        return int(kmsg[1]) / 1e6 if kmsg else None

    @property
    def unix_time(self) -> float | None:
        """By the node's clock, and only from a stamp that names its time zone."""
        iso = re.search(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:[.,](\d+))?(Z|[-+]\d\d:?\d\d)", self.stamp)
        if not iso:
            return None
        try:
            return datetime.strptime(f"{iso[1]}.{iso[2] or 0}{iso[3]}", "%Y-%m-%dT%H:%M:%S.%f%z").timestamp()
        except ValueError:
            return None

    def age(self, node: NodeView) -> float | None:
        for now, then in ((node.uptime, self.since_boot), (node.now, self.unix_time)):
            if now is not None and then is not None:
                return max(now - then, 0)
        return None


@dataclass(frozen=True)
class Event:
    """Repeats of one message."""

    kind: Kind
    device: str  # a PCI address as sysfs writes it, a DIMM's label, or nothing
    code: str
    detail: str
    count: int
    first: Moment
    last: Moment
    message: str  # the last one
    is_of_earlier_boot: bool = False  # only a saved log has such

    @property
    def key(self) -> tuple[str, ...]:
        return self.kind, self.device, self.code, self.detail

    def within(self, window: float, node: NodeView) -> bool:
        """An event of unknown age counts as recent, as do all those of a file's last boot."""
        return not self.is_of_earlier_boot and (self.last.age(node) or 0) <= window


def folded(events: Iterable[Event]) -> list[Event]:
    """One event for each key, still in the order of their last lines."""
    by_key: dict[tuple[str, ...], Event] = {}
    for event in events:
        before = by_key.pop(event.key, None)
        by_key[event.key] = replace(event, count=before.count + event.count, first=before.first) if before else event
    return list(by_key.values())


def this_boot(node: NodeView, *kinds: Kind) -> list[Event]:
    """The events of these kinds that the log shows, if it can be read, after those that only `keep` has saved."""
    logged = [event for event in node.get(KERNEL_LOG) or () if event.kind in kinds and not event.is_of_earlier_boot]
    memory = node.remembered
    if not (memory and node.boot_id and memory["boot_id"] == node.boot_id):
        return logged
    saved = [
        Event(Kind(kind), device, code, detail, count, Moment(first), Moment(last), message)
        for kind, device, code, detail, count, first, last, message in memory["events"]
    ]
    saved.sort(key=lambda event: event.last.since_boot or 0)  # the memories of several runs may have been joined
    still_logged = {event.key for event in logged}
    return [event for event in saved if event.kind in kinds and event.key not in still_logged] + logged


def earlier_boots(node: NodeView, *kinds: Kind) -> list[Event]:
    return [event for event in node.get(KERNEL_LOG) or () if event.kind in kinds and event.is_of_earlier_boot]


def keep(node: NodeView, events: Iterable[Event]) -> Iterator[Remember]:
    """Saves events until the node reboots, because the kernel's ring buffer drops its oldest lines.

    All runbooks share the memory, so what is saved must not depend on the check's parameters.
    """
    rows = [[*e.key, e.count, e.first.stamp, e.last.stamp, e.message] for e in folded(events)]
    if node.boot_id:
        yield Remember({"boot_id": node.boot_id, "events": rows})


class _Repeats(NamedTuple):
    last_line: int
    lines: int
    first_stamp: str
    last_stamp: str
    message: str


def parse_kernel_log(evidence: Evidence) -> list[Event]:
    """In the order of their last lines. From a node, a key has one event for each doubling of age: see `folded`."""
    text = evidence.stdout
    if evidence.exit_status or not text.strip():
        raise Blind("the kernel log is empty or could not be read", _WANTED)
    _, is_digest, digest = text.partition(f"{_DIGEST}\n")  # a warning may stand before it
    return [_event(repeats) for repeats in sorted(_read_digest(digest))] if is_digest else _read_saved(text)


def _read_saved(text: str) -> list[Event]:
    """Logs repeat each other, so a message counts as often as in the log that has it most."""
    logs = list(logs_in(text))
    if not any(is_kernel_log(log.latest) for log in logs):  # nothing shows that the node is well now
        logs = [replace(log, earlier="", latest=log.earlier + log.latest) for log in logs]
    has_journal = any(log.is_whole_boot for log in logs)
    earlier: dict[str, _Repeats] = {}
    latest: dict[str, _Repeats] = {}
    for log in sorted(logs, key=lambda log: log.is_file):
        _take_most(earlier, _tally(log.earlier))
        last_boot = _tally(log.latest)
        if log.is_file and has_journal:  # its last boot need not be this one
            _take_most(earlier, {key: repeats for key, repeats in last_boot.items() if key not in latest})
        else:
            _take_most(latest, last_boot)
    if not (earlier or latest or is_kernel_log(text)):
        raise Blind("this is not a kernel log", _WANTED, code="not-recognised")
    before = [replace(_event(repeats), is_of_earlier_boot=True) for repeats in sorted(earlier.values())]
    return before + [_event(repeats) for repeats in sorted(latest.values())]


def _take_most(kept: dict[str, _Repeats], found: dict[str, _Repeats]) -> None:
    kept |= {key: repeats for key, repeats in found.items() if key not in kept or repeats.lines > kept[key].lines}


def _read_digest(digest: str) -> list[_Repeats]:
    lines = digest.split("\n")[:-1]
    if "end" not in lines:
        raise Blind("the kernel log was cut off", _WANTED)
    rows = (line.split("\t", 4) for line in lines if "\t" in line)
    return [_Repeats(int(number), int(count), first, last, message) for number, count, first, last, message in rows]


def _tally(text: str) -> dict[str, _Repeats]:
    """What the node's awk does, for a whole log."""
    tally: dict[str, list[Any]] = {}
    for number, (key, stamp, message) in enumerate(find_messages(text)):
        before = tally.get(key)
        tally[key] = [number, before[1] + 1 if before else 1, before[2] if before else stamp, stamp, message]
    return {key: _Repeats(*row) for key, row in tally.items()}


@cache
def _messages() -> list[tuple[Kind, re.Pattern[str]]]:
    return [(kind, re.compile(pattern)) for kind, pattern in patterns.MESSAGES]


def _event(repeats: _Repeats) -> Event:
    matches = ((kind, pattern.match(repeats.message)) for kind, pattern in _messages())
    kind, fields = next((kind, match.groupdict("")) for kind, match in matches if match)
    device = fields.get("device", "").strip()
    if device and kind is not Kind.EDAC:
        device = device.lower() if "." in device else f"{device.lower()}.0"
    count = repeats.lines * int(fields.get("times", 1))
    first, last = Moment(repeats.first_stamp), Moment(repeats.last_stamp)
    return Event(kind, device, fields.get("code", ""), fields.get("detail", ""), count, first, last, repeats.message)


_QUOTING, _ANY_MESSAGE, _FIRST_WORDS = (
    pattern.replace("/", r"\/") for pattern in (patterns.QUOTING, patterns.ANY_MESSAGE, patterns.FIRST_WORDS)
)

# Repeats fold into one row for each doubling of their age, so the digest stays small and a time window still works.
# It prints nothing unless it saw kernel lines: journalctl without permission prints none, yet exits 0. Behind a time
# stamp that opens the line, the message has to follow at once, so that no job can forge one on a live node.
_DIGEST_PROGRAM = f"""
{{
  last_line = $0
  if (index($0, "\\033")) gsub(/\\033\\[[0-9;]*[mK]/, "")
  if (match($0, /^{patterns.STAMP}/)) {{ recognised = 1; start = RLENGTH + 1 }}
  else {{
    if (!recognised) recognised = /{patterns.KERNELS_OWN}/
    if (!match($0, /{_FIRST_WORDS}|{patterns.PCIE_WORDS}/)) next
    if (substr($0, RSTART, 1) == ":" && !match($0, /{_ANY_MESSAGE}/)) next
    start = RSTART
    if (substr($0, 1, start - 1) ~ /{_QUOTING}/) next
  }}
  message = substr($0, start)
  if (index(message, "{patterns.LOST_GPU_OPENING}") == 1) opening = message " "
  else if (index(message, "{patterns.LOST_GPU_CLOSING}") == 1) message = opening message
  if (!match(message, /^({patterns.ANY_XID})/))  # first and apart, since these come in storms
    if (message !~ /^({_FIRST_WORDS})|{patterns.PCIE_WORDS}/ || !match(message, /^({_ANY_MESSAGE})/)) next
  recognised = 1
  key = substr(message, 1, RLENGTH)
  message = substr(message, 1, RLENGTH + 200)
  gsub(/{patterns.VARYING}/, "", key)
  stamp = substr($0, 1, start - 1)
  gsub(/\\t/, " ", stamp)
  age = uptime - substr(stamp, 2)
  key = key " " (age > 1 ? int(log(age) / log(2)) : 0)
  if (!count[key]++) first[key] = stamp
  number[key] = NR
  last[key] = stamp "\\t" message
}}
END {{
  if (!recognised || last_line != "exit 0") exit 1
  print "{_DIGEST}"
  for (key in count) printf "%d\\t%d\\t%s\\t%s\\n", number[key], count[key], first[key], last[key]
  print "end"
}}
"""

_SAVED = Form(
    "dmesg",
    r"(?:\w+ *:\w+ *: |<\d+>)?(?:\[ *\d+\.\d{6}\] |\[\w{3} \w{3} +\d+ [\d:]{8} \d{4}\] |[-\d]{10}T[\d:]{8},\d{6}[-+])"
    r"|\d+,\d+,\d+,[-c+][,;]|.*(?:\d (?:[\w.-]{1,64} )?kernel: |NVRM: |Xid \(PCI|EDAC MC\d|\[Hardware Error\]"
    r"|mlx5_core \w{4}:|PCIe Bus Error|: AER: |[Oo]ut of memory: Kill|INFO: task \S+ blocked for"
    r"|: DPC: |Memory failure: 0x|nvidia-modeset: ERROR|(?:nvidia|mlx5_core): probe of |: probe with driver "
    rf"|nvidia-nvswitch\d*: |{patterns.KERNEL_BUG}|{patterns.DISK_ERROR})",
    typed=r"dmesg\b|journalctl(?!.* (?:-u|--unit|-o verbose|--list-boots|--disk-usage)).* (?:-k|--dmesg|--boot|-k?b)\b"
    r"|Scanning kernel log files",
    scattered=True,
)
KERNEL_LOG = Probe(
    "kernel-log",
    f"""\
read -r uptime _ <"$SYSROOT/proc/uptime"
digest() {{ {{ "$@"; printf '\\nexit %s\\n' $?; }} | awk -v uptime="$uptime" '{_DIGEST_PROGRAM}'; }}
digest dmesg || digest journalctl -k -q --no-pager -o short-monotonic || digest as_root dmesg
""",
    parse_kernel_log,
    root=("dmesg",),
    forms=(_SAVED,),
)
