"""NHC's lines, targets, match strings and sizes."""

import getopt
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from rackvet.model.errors import ConfigError
from rackvet.model.nodeset import expand

_CLASSES = {
    "space": r"\s",
    "blank": r" \t",
    "digit": r"\d",
    "alpha": "A-Za-z",
    "alnum": "A-Za-z0-9",
    "xdigit": "0-9A-Fa-f",
}


class NotCarried(Exception):
    """Why a line has no counterpart in the runbook."""


@dataclass
class Call:
    """One check function with its arguments. Translating it adds notes for the reviewer."""

    function: str
    arguments: list[str]
    notes: list[str] = field(default_factory=list)
    is_fatal: bool = True

    def options(self, known: str, side_effects: str = "") -> tuple[dict[str, list[str]], list[str]]:
        """By getopt's notation. -0 makes the check a warning, and the options in `side_effects` are dropped."""
        try:
            given, rest = getopt.getopt(self.arguments, known)
        except getopt.GetoptError as error:
            raise NotCarried(f"its option -{error.opt} has no counterpart, or lacks its value") from None
        options: dict[str, list[str]] = {}
        for flag, value in given:
            options.setdefault(flag[1], []).append(value)
            if flag[1] in side_effects:
                self.notes.append(f"dropped {f'{flag} {value}'.strip()}: a check changes nothing")
        self.is_fatal = "0" not in options
        return options, rest

    def positional(self, least: int, most: int) -> list[str]:
        """Padded with empty text up to `most`."""
        if not least <= len(self.arguments) <= most:
            raise NotCarried(f"{self.function} takes {least if least == most else f'{least} to {most}'} arguments")
        return [*self.arguments, *[""] * (most - len(self.arguments))]


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line that is not blank or a comment, with its number. A final backslash joins the next line."""
    pending, first = "", 0
    for number, line in enumerate([*text.splitlines(), ""], 1):
        first = first or number
        if line.endswith("\\"):
            pending += line[:-1]
            continue
        whole, start, pending, first = (pending + line).strip(), first, "", 0
        if whole and not whole.startswith("#"):
            yield start, whole


def parse_call(check: str) -> Call:
    tokens = re.findall(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|(?<!\S)#.*|.""", check)
    code = tokens[:-1] if tokens and tokens[-1].startswith("#") else tokens
    if re.match(r"(export|unset|declare)\s|\w+=", check):
        raise NotCarried("it sets a variable of NHC's own")
    for position, token in enumerate(code):
        expands = re.search(r"`|\$[\w{(]", token + "".join(code[position + 1 : position + 2]) * (token == "$"))
        if token in tuple(";|&<>()") or (expands and token[0] not in "'\\"):
            raise NotCarried("it uses the shell (a variable, a substitution or an operator), which is not evaluated")
    try:
        function, *arguments = shlex.split("".join(code))
    except ValueError:
        raise NotCarried("it has no check, or a quote is not closed") from None
    if any("{{" in argument for argument in arguments):
        raise NotCarried("it holds {{, which a runbook would take for a variable")
    call = Call(function.lower(), arguments)
    if "\\" in check:
        call.notes.append("NHC removes a lone backslash on reading; here it is kept")
    return call


def node_set(target: str, notes: list[str]) -> str | None:
    """None for every node."""
    if target in ("*", "/./", "/.*/"):
        return None
    if target.startswith("!"):
        inner = node_set(target[1:].strip(), notes)
        if inner is None:
            raise NotCarried("its target matches no node")
        return "*!" + re.sub(r",(?![^\[]*\])", "!", inner)
    if simple := re.fullmatch(r"/(\^?)([\w-]+)(\$?)/", target):
        target = f"{'' if simple[1] else '*'}{simple[2]}{'' if simple[3] else '*'}"
    elif braces := re.fullmatch(r"\{([\w.,\[\]-]+)\}", target):
        target = braces[1]
        if re.search(r"\[[^\]]*,", target):
            notes.append("NHC matches no node with a comma inside brackets; here the list counts")
        if re.search(r"\[\d-\d\d", target):
            notes.append("NHC pads this range with zeros; here it is as written, so pad it if your names are")
    elif "[" in target and not target.startswith("/"):
        raise NotCarried(
            "without braces NHC reads [...] as a glob and not as a range; if you meant a range, add braces"
        )
    elif not re.fullmatch(r"[\w.*?-]+", target):
        raise NotCarried("its target is a regular expression or an external matcher; give it `nodes:` by hand")
    try:
        expand(re.sub(r"[*?]", "x", target), {})
    except ConfigError as error:
        raise NotCarried(str(error)) from None
    return target


def pattern(matches: Sequence[tuple[str, str]]) -> str:
    """One regular expression for several match strings, each of which some line has to meet after its prefix."""
    parts = []
    for prefix, match in matches:
        negated, body = match.startswith("!"), match.removeprefix("!")
        if len(body) > 2 and body[0] == body[-1] == "/":
            line = re.sub(r"\[:(\w+):\]", lambda found: _CLASSES.get(found[1], found[0]), body[1:-1])
            line = re.sub(r"\\[<>]", r"\\b", line)
            if prefix:  # the value starts after it, so that is where ^ has to match
                line = f"^{prefix}.*?(?:" + re.sub(r"(?<![\[\\])\^", f"(?<={prefix})", line) + ")"
        elif body.startswith("{"):
            raise NotCarried("it matches against a range")
        elif re.search(r"[@+*?]\(|!\(", match):
            raise NotCarried("it matches against one of bash's extended globs")
        else:
            pieces = re.split(r"([*?]|\[[^\]]+\])", body)
            wild = {"*": ".*", "?": "."}
            line = "".join(wild.get(p, p.replace("[!", "[^")) if n % 2 else re.escape(p) for n, p in enumerate(pieces))
            line = f"^{prefix}{line}$"
        parts.append((negated, line))
    whole = r"\A" + "".join(rf"(?{'!' if negated else '='}[\s\S]*?(?:{line}))" for negated, line in parts)
    result = parts[0][1] if len(parts) == 1 and not parts[0][0] else whole
    try:
        if "[:" in result:
            raise re.error("character class")
        re.compile(result)
    except re.error:
        raise NotCarried("its regular expression does not carry over to Python's") from None
    return result


def amount(text: str, *, is_size: bool) -> int:
    """A size in kB, where a bare number is kB already; or a count."""
    found = re.fullmatch(r"(\d{1,20})([kmgtpe]?)b?", text.lower())
    if not found:
        raise NotCarried(f"{text!r} is not a {'size' if is_size else 'count'}")
    power = " kmgtpe".index(found[2] or " ")
    return int(int(found[1]) * (1024 ** max(0, power - 1) if is_size else 1000**power))
