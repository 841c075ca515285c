"""Putting values into a shell command so that they stay data, inside quotes or out."""

import re
import shlex
from collections.abc import Iterator, Sequence

_HOLE = "\0"
_CODE = r"""\\[^\0]|\$?\(\(?|[)`'"\n\0]|(?<![^\s;&|(])#|<<-?\s*[\\'"]?(?P<end>\w+)['"]?"""
# For each thing that can be open: what closes it, and the tokens that matter inside it.
_OPEN = {
    "(": (")", re.compile(_CODE)),
    "'": ("'", re.compile(r"['\0]")),
    '"': ('"', re.compile(r'\\[^\0]|\$\(\(?|[`"\0]')),
    "#": ("", re.compile(r"(?=\n)|\0")),
    "`": ("`", re.compile(r"\\[^\0]|[`\0]")),
    "((": (")", re.compile(r"[()\0]")),
}
_REFERENCE = {"(": '"${%s}"', "#": '"${%s}"', '"': "${%s}", "'": "'\"${%s}\"'"}
_WORD = r"""(?!#|\d[<>])(?:[^\s;&|<>()`'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+"""
_AS_ROOT = re.compile(rf"(?m)^[ \t]*#.*|(?<![\w./-])as_root((?:(?:[ \t]|\\\n)+{_WORD})+)")


def root_commands(command: str) -> tuple[str, ...]:
    """What it passes to `as_root`. A word that the shell would expand or that needs its quotes stays as written."""

    def plain(word: str) -> str:
        (unquoted,) = shlex.split(word) or [""]
        return unquoted if shlex.quote(unquoted) == unquoted else word

    calls = (re.findall(_WORD, call.replace("\\\n", " ")) for call in _AS_ROOT.findall(command) if call)
    return tuple(dict.fromkeys(" ".join(map(plain, words)) for words in calls))


def fill_command(pieces: Sequence[str], values: Sequence[Sequence[str]]) -> str:
    """Between each two pieces of code go the words of one value. Raises ValueError.

    A word with special characters goes through a shell variable. So even where the quotes round it are misjudged,
    the shell does not read it as code.
    """
    if any(re.search(r"[\0\ud800-\udfff]", text) for texts in (pieces, *values) for text in texts):
        raise ValueError("a command cannot hold a NUL character, or bytes that are not UTF-8")
    names: dict[str, str] = {}

    def spell(word: str, inside: str) -> str:
        if shlex.quote(word) == word:
            return word
        if inside not in _REFERENCE:
            raise ValueError(
                "a value with spaces or special characters cannot go into backticks, $(( )) or a here-document; "
                'assign it first, as in v={{ name }}, and use "$v" there'
            )
        return _REFERENCE[inside] % names.setdefault(word, f"rackvet_{len(names) + 1}")

    parts = [pieces[0]]
    for words, inside, piece in zip(values, _surroundings(_HOLE.join(pieces)), pieces[1:], strict=True):
        parts += [" ".join(spell(word, inside) for word in words), piece]
    return "".join((*(f"{name}={shlex.quote(word)}; " for word, name in names.items()), *parts))


def _surroundings(code: str) -> Iterator[str]:
    """For each hole, the innermost thing that is open there."""
    stack, position = ["("], 0
    documents: list[str] = []  # the end words of the here-documents that start at the next line
    while token := _OPEN[stack[-1]][1].search(code, position):
        text, inside, position = token[0], stack[-1], token.end()
        if text == _HOLE:
            yield inside
        elif text == _OPEN[inside][0]:
            del stack[max(1, len(stack) - 1) :]  # a pattern of `case` closes more than was opened
        elif text == "\n":
            while documents:
                end = re.compile(rf"^\t*{documents.pop(0)}$", re.MULTILINE).search(code, position)
                start, position = position, end.end() if end else len(code)
                yield from ["<<"] * code.count(_HOLE, start, position)
        elif token.lastgroup:
            documents.append(token["end"])
        elif text == "$((" or inside == "((":
            stack += ["(("] * text.count("(")
        elif "(" in text and text[0] != "\\":
            stack += ["("] * text.count("(")
        elif text in _OPEN:
            stack.append(text)
