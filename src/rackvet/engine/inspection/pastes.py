"""What terminals, tickets and parallel shells put around a command's output."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from rackvet.model.errors import ConfigError
from rackvet.model.forms import CUT, FILTERED
from rackvet.model.nodeset import expand

_COLOUR = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]{0,500}(?:\x07|\x1b\\))")
_QUOTED = re.compile(r"^(?:> ?)+|^`(?!`)|(?<!`)`[ \t]{0,80}$", re.MULTILINE)
_LEFT_OUT = re.compile(
    r"^[ \t]{0,80}[\[(<]?(?:\.{3,12}|…{1,4}|\. \. \.|(?:\.\.\. ?|-+ ?)?(?:snip|truncated|omitted)\w*(?: ?\.\.\.| ?-+)?)"
    r"[\])>]?[ \t]{0,80}$",
    re.MULTILINE | re.IGNORECASE,
)
# `$ command`, `host:~ # command`, `user@host:~$ command`, `[user@host dir]# command`, any of them after a `(venv) `.
_PROMPT = re.compile(
    r" {0,8}(?:\([^()]+\) )?(?:\[?[\w.-]+@(?P<host>[\w.-]+)(?:[: ][^$#%>]{0,200}|\])?[$#%>]|(?:\w*sh-[\d.]+)?[$%❯]"  # noqa: RUF001
    r"|[a-z][\w.-]*(?::[~/]\S* ?)?[$#%])(?: |$)"
)
_FENCE = re.compile(r" {0,8}(?:```|~~~\w*$|\{(?:code|noformat)\b|</?(?:pre|code|details)>$)")
_WRAPPERS = re.compile(
    r"(?:sudo(?: -\w+)* +|time +|\w+=\S* +|ssh +(?:\S+@)?(?P<host>\w[\w.-]*) +['\"]?)*(?:[./]\S*/(?=[^/ ]+(?: |$)))?"
)
_LABEL = re.compile(r" {0,4}([A-Za-z0-9][\w.-]{0,62}):(?: |$)")
_NO_HOST = re.compile(r"[A-Z]+|kernel")
_GATHERED = re.compile(r"^-{15,16}\n(\w[\w.,\[\]-]{0,2000})(?: \(\d+\))?\n-{15,16}$\n?", re.MULTILINE)
_RULE = re.compile(r"^_{44}$", re.MULTILINE)
_REPORT_TITLE = re.compile(r"^(?:_{44}\n\s{0,80}(.*)|((?:/\w+){0,3}/s?bin/[\w.-]+(?: .*)?))$", re.MULTILINE)


@dataclass(frozen=True)
class Section:
    text: str
    command: str = ""  # as it was typed, without sudo or a path
    node: str | None = None
    prompt_host: str | None = None  # it may be a login node, so it counts only where a paste has several


def tidy(text: str) -> str:
    """Without colours, hard spaces and the marks of quoting, and with one spelling for a part that was left out."""
    text = _COLOUR.sub("", text).replace("\xa0", " ").replace("\ufeff", "")
    return _LEFT_OUT.sub(CUT, _QUOTED.sub("", text))


def _typed(words: str, host: str | None = None) -> Section:
    wrappers = _WRAPPERS.match(words.strip())
    assert wrappers
    return Section("", words.strip()[wrappers.end() :], prompt_host=wrappers["host"] or host)


def by_command(text: str, is_command: Callable[[str], bool]) -> Iterator[Section]:
    """Divides a paste at its prompts and fences. Tools start lines with # too, so that prompt needs a known command."""
    current, lines = Section(""), list[str]()
    for line in text.splitlines(keepends=True):
        start = line[:1000].rstrip()
        if prompt := _PROMPT.match(start):
            following = _typed(start[prompt.end() :], prompt["host"])
        elif start.startswith("# ") and is_command(_typed(start[2:]).command):
            following = _typed(start[2:])
        elif _FENCE.match(start):
            following = Section("") if any(map(str.strip, lines)) else current
        else:
            if not start.startswith("[sudo] "):
                lines.append(line)
            continue
        yield from _filled(current, lines)
        current, lines = following, []
    yield from _filled(current, lines)


def _filled(section: Section, lines: list[str]) -> Iterator[Section]:
    if (text := "".join(lines).lstrip("\n")).strip():
        yield replace(section, text=text)


def as_shortened(text: str, command: str) -> str:
    """Says so in the text, if the command's output went through a filter."""
    if re.search(r"\| *(?:head|tail)\b", command):
        return f"{text}{CUT}\n"
    return f"{text}{FILTERED}\n" if re.search(r"\| *(?:[ef]?grep|awk|sed)\b", command) else text


def by_node(section: Section, is_output: Callable[[str], bool]) -> list[Section]:
    """Divides what clush, pdsh or `srun -l` has labelled, or `clush -b` or dshbak has gathered under headings."""
    _, *gathered = _GATHERED.split(section.text)
    try:
        texts = {
            node: text for nodes, text in zip(gathered[::2], gathered[1::2], strict=True) for node in expand(nodes, {})
        }
    except ConfigError:
        texts = {}
    texts = texts or _labelled(section.text, is_output)
    return [replace(section, text=text, node=node) for node, text in texts.items()] or [section]


def _labelled(text: str, is_output: Callable[[str], bool]) -> dict[str, str]:
    """`Word: ` opens many a line. It is a label if known output follows it, or if it is named like such a label."""
    lines, unlabelled = defaultdict(list), []
    for line in text.splitlines(keepends=True):
        if label := _LABEL.match(line):
            lines[label[1]].append(line[label.end() :] or "\n")
        else:
            unlabelled.append(line)
    texts = {label: _LEFT_OUT.sub(CUT, "".join(own)) for label, own in lines.items() if not _NO_HOST.fullmatch(label)}
    patterns = {re.sub(r"\d+", "0", label) for label, own in texts.items() if is_output(own)}
    nodes = {label: own for label, own in texts.items() if re.sub(r"\d+", "0", label) in patterns}
    rest = "".join(unlabelled)
    if not nodes or (sum(len(lines[label]) for label in nodes) < len(unlabelled) and is_output(rest)):
        return {}
    cut = f"{CUT}\n" if CUT in rest.splitlines() else ""
    named = {
        f"task-{label}" if label.isdecimal() else label: own.rstrip("\n") + f"\n{cut}" for label, own in nodes.items()
    }
    return {**named, "": rest} if is_output(rest) else named


def is_report(text: str) -> bool:
    """Whether a script wrote it, with a rule of underscores above each command, as in a vendor's bug report."""
    return len(_RULE.findall(text[:200_000])) > 1


def by_title(report: str) -> Iterator[Section]:
    """A title is a command with its path, `*** FILE`, or a sentence."""
    uname = re.search(r"^uname: Linux (\w[\w.-]{0,62}) ", report[:4000], re.MULTILINE)
    _, *parts = _REPORT_TITLE.split(report)
    for ruled, inner, text in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        title = (ruled or inner or "").strip()
        if title.startswith("*** "):
            command = f"cat {title[4:]}"
        else:
            command, text = _typed(title.removesuffix(":")).command, text if title.startswith("/") else title + text
        yield Section(text.lstrip("\n"), command, uname[1] if uname else None)


def in_sosreport(path: str) -> Section | None:
    """The node and the command that a file's place in a sosreport tells."""
    named = re.search(r".*(?:^|/)sosreport-([^/]+?)(?:-\d{4}-?\d\d-?\d\d[^/]*)?/(.+)", path)
    if not (found := named or re.search(r"([^/]*)/(sos_commands/.+)", path)):
        return None
    node, inside = found.groups()
    command = inside.rpartition("/")[2].replace("_", " ") if "sos_commands/" in inside else f"cat /{inside}"
    return Section("", command, node)
